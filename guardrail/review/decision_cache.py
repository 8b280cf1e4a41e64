"""This process's copy of the decisions, so that a check never has to ask the store."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from guardrail._utils.lazy import lazy_property
from guardrail.channels import Channel
from guardrail.verdict import Label

MOST_LESSONS = 500  # for each scope and channel; each costs a check's time when a process first needs them
LARGEST_LESSON = 20_000  # bytes. A larger attack is not scored, but its copies are still looked for.


@dataclass(frozen=True, eq=False)
class Lesson:
    """A decision that has its case's text."""

    case_id: str
    label: Label
    text: str
    passages: Sequence[Sequence[int]]
    """The start and end of each that was flagged."""


@dataclass(frozen=True, eq=False)
class Lessons:
    """Those of one scope and channel, oldest first. A change makes a new one, so what is learned can be tied to it."""

    each: list[Lesson]

    @lazy_property
    def has_attacks(self) -> bool:
        return any(lesson.label is Label.ATTACK for lesson in self.each)


class Mirror:
    def __init__(self, store_id: str | None = None) -> None:
        self.store_id = store_id
        self.last_number = 0
        self.labels: dict[str, Label] = {}
        self.lessons: dict[tuple[str | None, Channel], Lessons] = {}

    def update(self, labels: Mapping[str, Label | None], lessons: Iterable[tuple[str | None, Channel, Lesson]]) -> None:
        """Take in the labels that have changed, and the lessons of those that stand."""
        new: dict[tuple[str | None, Channel], list[Lesson]] = defaultdict(list)
        for scope, channel, lesson in lessons:
            new[scope, channel].append(lesson)
        for key in self.lessons.keys() | new.keys():
            old = self.lessons[key].each if key in self.lessons else []
            current = ([lesson for lesson in old if lesson.case_id not in labels] + new[key])[-MOST_LESSONS:]
            if not current:
                del self.lessons[key]
            elif current != old:
                self.lessons[key] = Lessons(current)
        for case_id, standing in labels.items():
            if standing:
                self.labels[case_id] = standing
            else:
                self.labels.pop(case_id, None)

    def reuse(self, earlier: "Mirror") -> None:
        """Take over the lessons that a purge has left as they were, so that they need not be studied again."""
        for key in self.lessons.keys() & earlier.lessons.keys():
            if list(map(vars, self.lessons[key].each)) == list(map(vars, earlier.lessons[key].each)):
                self.lessons[key] = earlier.lessons[key]
