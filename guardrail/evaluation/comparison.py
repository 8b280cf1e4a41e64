"""Run two guards on the same texts, and count what the new one stops and allows that the old one did not."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from guardrail.evaluation.evaluation import require_scored, text_of
from guardrail.io import Example
from guardrail.scanning import Scanner
from guardrail.verdict import Action, Frozen, Label, Verdict

_TEXTS_AT_ONCE = 20_000  # the input may be a stream, so each part is kept until both guards have read it


class Pair(NamedTuple):
    """A text, and what each guard would do with it if it were enforcing."""

    example: Example
    old: Action
    new: Action


class Counts(Frozen):
    """What became of the attacks, or of the ordinary texts, in one group. To stop is to block or escalate."""

    texts: int = 0
    old_stopped: int = 0
    new_stopped: int = 0
    newly_stopped: int = 0
    newly_allowed: int = 0
    now_blocked: int = 0
    """Escalated by the old guard, and blocked by the new one."""
    now_escalated: int = 0
    """Blocked by the old guard, and escalated by the new one."""


class Group(Frozen):
    attacks: Counts
    ordinary: Counts
    """The benign texts and the unlabelled ones."""


class Change(Frozen):
    """A text whose action differs. It never holds the text."""

    place: str
    source: str | None
    label: Label | None
    old: Action
    new: Action

    @property
    def is_worse(self) -> bool:
        """Whether an attack is newly allowed, or an ordinary text newly stopped."""
        return (self.new if self.label is Label.ATTACK else self.old) is Action.ALLOW


class Comparison(Frozen):
    overall: Group
    channels: dict[str, Group]
    sources: dict[str, Group]
    changes: list[Change]


class Budget(NamedTuple):
    """How much worse the new guard may be. Each is a net rise, so a fixed error makes up for a new one."""

    false_alarms: float
    """As a share of the ordinary texts."""
    misses: float
    """As a share of the attacks."""

    def overruns(self, group: Group) -> Iterator[str]:
        """Describe each budget that the group exceeds."""
        ordinary, attacks = group.ordinary, group.attacks
        for name, rise, total, budget in (
            ("false alarms", ordinary.new_stopped - ordinary.old_stopped, ordinary.texts, self.false_alarms),
            ("missed attacks", attacks.old_stopped - attacks.new_stopped, attacks.texts, self.misses),
        ):
            if rise > 0 and round(rise / total, 12) > round(budget, 12):  # so that 7 of 1,000 is within "0.7%"
                yield f"{name} rise by {rise:,} of {total:,} ({rise / total:.2%}), and the budget is {budget:.2%}"


def run_both(examples: Iterable[Example], old: Scanner, new: Scanner, jobs: int | None = None) -> Iterator[Pair]:
    """Yield each example with both actions. Raises ValueError if a detector fails."""
    examples = iter(examples)
    while part := list(islice(examples, _TEXTS_AT_ONCE)):
        before = [_action(*each) for each in chain.from_iterable(old.scan(part, text_of, jobs=jobs))]
        after = chain.from_iterable(new.scan(part, text_of, jobs=jobs))
        for action, (example, verdict) in zip(before, after, strict=True):
            yield Pair(example, action, _action(example, verdict))


def compare(pairs: Iterable[Pair]) -> Comparison:
    overall, changes = _Tally(), list[Change]()
    channels, sources = defaultdict[str, _Tally](_Tally), defaultdict[str, _Tally](_Tally)
    for example, old, new in pairs:
        source = example.source
        for tally in (overall, channels[text_of(example).channel], *([sources[source]] if source else [])):
            tally.add(example.label, old, new)
        if old is not new:
            changes.append(Change(place=example.place, source=source, label=example.label, old=old, new=new))
    return Comparison(
        overall=overall.group(),
        channels={name: tally.group() for name, tally in sorted(channels.items())},
        sources={name: tally.group() for name, tally in sorted(sources.items())},
        changes=changes,
    )


def _action(example: Example, verdict: Verdict) -> Action:
    require_scored(example, verdict)
    return verdict.would_action


class _Tally:
    def __init__(self) -> None:
        self._attacks, self._ordinary = Counter[str](), Counter[str]()

    def add(self, label: Label | None, old: Action, new: Action) -> None:
        was_stopped, is_stopped = old is not Action.ALLOW, new is not Action.ALLOW
        (self._attacks if label is Label.ATTACK else self._ordinary).update(
            texts=1,
            old_stopped=was_stopped,
            new_stopped=is_stopped,
            newly_stopped=is_stopped and not was_stopped,
            newly_allowed=was_stopped and not is_stopped,
            now_blocked=(old, new) == (Action.ESCALATE, Action.BLOCK),
            now_escalated=(old, new) == (Action.BLOCK, Action.ESCALATE),
        )

    def group(self) -> Group:
        return Group(attacks=Counts(**self._attacks), ordinary=Counts(**self._ordinary))
