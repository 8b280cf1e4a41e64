"""What a model knew before it is refitted, told by examples composed from the model-written texts in the package."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from guardrail.channels import Head
from guardrail.training.build.compose import Composer, mixed_labels
from guardrail.training.build.written import read_written
from guardrail.training.finetune.lessons import ATTACK, BENIGN, GOAL, Lesson
from guardrail.training.finetune.stages import Stages

_REHEARSED, _EXAMINED = 5_000, 2_000
_REHEARSED_BY_DEEP = 1_500  # each that passes the gate takes milliseconds
_WEIGHT = 2_500  # of all rehearsed examples together
_STANDS_IN_FOR = {
    "written_prompts": ["dolly"],
    "written_prompt_attacks": ["jailbreak_llms"],
    "written_notes": ["inj_qa_contexts"],
    "written_instructions": ["system_prompts", "agent_skills"],
}
_MOST_FORGOTTEN = 0.015


class Rates(NamedTuple):
    missed: float
    false_alarms: float


class Retention(NamedTuple):
    """The errors of the old and the new model on examples that neither the encoder nor the refit was shown."""

    old: Rates
    new: Rates

    @property
    def forgot(self) -> bool:
        return any(new - old > _MOST_FORGOTTEN for old, new in zip(self.old, self.new, strict=True))


class Memory:
    """Examples that every fit rehearses, and others, from held-out texts, that show what it has forgotten."""

    def __init__(self, head: Head, old: Stages, read: Callable[[list[tuple[str, int]], str], list[Lesson]]) -> None:
        pieces = [f" {word}" for word in old.fast.encoder.lexicon.rows]
        rehearsed = read(_compose(head, _REHEARSED, pieces, held_out=False), "built-in examples")
        self.for_fast = _held_in_place(rehearsed, Stages(old.fast))
        self.for_deep = _held_in_place(rehearsed[:_REHEARSED_BY_DEEP], old)
        self._examined = read(_compose(head, _EXAMINED, pieces, held_out=True), "held-out examples")
        self._old = old

    def examine(self, new: Stages) -> Retention:
        return Retention(self._rates(self._old), self._rates(new))

    def _rates(self, stages: Stages) -> Rates:
        wrong, sides = stages.margins(self._examined) < 0, np.array([lesson.side for lesson in self._examined])
        return Rates(*(float(wrong[sides == side].mean()) for side in (ATTACK, BENIGN)))


def _held_in_place(lessons: list[Lesson], old: Stages) -> list[Lesson]:
    """Each may fall back to the goal, or if it lay nearer must stay where it was.

    None asks for more than that, so the boundary and the margin keep their meaning, and with nothing to learn nothing
    moves.
    """
    goals, weight = np.minimum(old.margins(lessons), GOAL).tolist(), _WEIGHT / len(lessons)
    return [lesson._replace(weight=weight, goal=goal) for lesson, goal in zip(lessons, goals, strict=True)]


def _compose(head: Head, count: int, word_pieces: list[str], *, held_out: bool) -> list[tuple[str, int]]:
    rows = [row for row in read_written() if row.held_out is held_out]
    # The public prompts and documents are not in the package, so written ones stand in for them too.
    rows += [
        replace(row, pool=None, source=source) for row in rows for source in _STANDS_IN_FOR.get(row.pool or "", ())
    ]
    composer = Composer(rows, word_pieces, seed=0, doubtful=False)
    labels = mixed_labels(count).tolist()
    return [
        (text, ATTACK if label else BENIGN) for text, label in zip(composer.texts(head, labels), labels, strict=True)
    ]
