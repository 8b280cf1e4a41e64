"""This process's copy of the reviewers' decisions, so that a check never queries the store."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from guardrail.channels import Channel
from guardrail.verdict import Label

# These limits apply to each scope and channel.
MAX_RECENT_EXAMPLES = 500  # each is scored by the detector when a process first needs it
MAX_EXAMPLE_BYTES = 20_000  # a larger attack is not scored, but texts are still searched for its wording
MAX_ATTACK_TEXTS = 10_000  # older attacks are loaded without their text


class LabelChange(NamedTuple):
    """The current label of a case, which is None after its only decision was undone."""

    scope: str | None
    label: Label | None
    is_call: bool = False
    """A decision on a tool call says nothing about any text, so it gives no example."""


@dataclass(frozen=True, eq=False)
class ReviewedExample:
    """A decided case."""

    case_id: str
    label: Label
    text: str = ""
    """Empty if the store has no text for it, as after a report by digest."""
    passages: Sequence[Sequence[int]] = ()
    """The start and end of each flagged passage."""


@dataclass(frozen=True, eq=False)
class ReviewedExamples:
    """The reviewed examples of one scope and channel, oldest first.

    Each change makes a new object, so indexes can be cached by its identity.
    """

    scope: str | None
    channel: Channel
    recent: list[ReviewedExample]
    """The latest stored cases, of both labels."""
    attacks: list[ReviewedExample]
    """Every attack, however old."""


class DecisionCache:
    """The label of every decided text, and the reviewed examples of each scope and channel."""

    def __init__(self, store_id: str | None = None) -> None:
        self.store_id = store_id
        self.last_number = 0
        self.labels: dict[str, Label] = {}
        self.examples: dict[tuple[str | None, Channel], ReviewedExamples] = {}

    def update(
        self, changed: Mapping[str, LabelChange], stored: Iterable[tuple[str | None, Channel, ReviewedExample]]
    ) -> None:
        """Apply new decisions.

        Args:
            changed: By case id, the labels that have changed.
            stored: The scope, channel and example of those cases whose text was loaded, oldest first.
        """
        recent: dict[tuple[str | None, Channel], list[ReviewedExample]] = defaultdict(list)
        textless: dict[tuple[str | None, Channel], list[ReviewedExample]] = defaultdict(list)
        loaded = set()
        for scope, channel, example in stored:
            recent[scope, channel].append(example)
            loaded.add(example.case_id)
        for case_id, (scope, label, is_call) in changed.items():
            if label is Label.ATTACK and case_id not in loaded and not is_call:
                for channel in Channel:  # a decision does not name its channel, but its id matches only in that one
                    textless[scope, channel].append(ReviewedExample(case_id, label))

        for key in self.examples.keys() | recent.keys() | textless.keys():
            old = self.examples.get(key) or ReviewedExamples(*key, [], [])
            latest = [each for each in old.recent if each.case_id not in changed] + recent[key]
            attacks = [each for each in old.attacks if each.case_id not in changed] + textless[key]
            attacks += [each for each in recent[key] if each.label is Label.ATTACK]
            if not (latest or attacks):
                del self.examples[key]
            elif (latest, attacks) != (old.recent, old.attacks):
                self.examples[key] = ReviewedExamples(*key, latest[-MAX_RECENT_EXAMPLES:], attacks)
        for case_id, (_, label, _) in changed.items():
            if label:
                self.labels[case_id] = label
            else:
                self.labels.pop(case_id, None)

    def reuse(self, earlier: "DecisionCache") -> None:
        """Keep the examples that a purge did not change, so that they need not be indexed again."""
        for key in self.examples.keys() & earlier.examples.keys():
            if _contents(self.examples[key]) == _contents(earlier.examples[key]):
                self.examples[key] = earlier.examples[key]


def _contents(examples: ReviewedExamples) -> object:
    return list(map(vars, examples.recent)), {each.case_id: each.text for each in examples.attacks}
