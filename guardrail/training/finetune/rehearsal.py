"""Guard against forgetting, with examples composed from the model-written texts in the package."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.utils.class_weight import compute_sample_weight

from guardrail.channels import Head
from guardrail.training.build.compose import Composer, mixed_labels
from guardrail.training.build.written import read_written
from guardrail.training.finetune.encoding import ATTACK, BENIGN, TARGET, EncodedText, Stages

_REHEARSED, _HELD_OUT = 5_000, 2_000
_REHEARSED_BY_DEEP = 1_500  # each that passes the gate takes milliseconds
_WEIGHT = 3_750  # of all rehearsed examples together
_STANDS_IN_FOR = {
    "written_prompts": ["dolly"],
    "written_prompt_attacks": ["jailbreak_llms"],
    "written_notes": ["inj_qa_contexts"],
    "written_instructions": ["system_prompts", "agent_skills"],
}
_MAX_FORGOTTEN = 0.015


class Rates(NamedTuple):
    missed: float
    false_alarms: float


class Retention(NamedTuple):
    """The error rates of the old and the new model on held-out built-in examples."""

    old: Rates
    new: Rates

    @property
    def forgot(self) -> bool:
        return any(new - old > _MAX_FORGOTTEN for old, new in zip(self.old, self.new, strict=True))


class Rehearsal:
    """Built-in examples that every fit includes, and held-out ones that measure what it has forgotten."""

    def __init__(
        self, head: Head, old: Stages, read: Callable[[list[tuple[str, int]], str], list[EncodedText]]
    ) -> None:
        pieces = [f" {word}" for word in old.fast.encoder.lexicon.rows]
        rehearsed = read(_compose(head, _REHEARSED, pieces, held_out=False), "built-in examples")
        self.for_fast = _anchored(rehearsed, Stages(old.fast))
        self.for_deep = _anchored(rehearsed[:_REHEARSED_BY_DEEP], old)
        self._held_out = read(_compose(head, _HELD_OUT, pieces, held_out=True), "held-out examples")
        self._old = old

    def retention(self, new: Stages) -> Retention:
        return Retention(self._rates(self._old), self._rates(new))

    def _rates(self, stages: Stages) -> Rates:
        wrong, sides = stages.margins(self._held_out) < 0, np.array([example.side for example in self._held_out])
        return Rates(*(float(wrong[sides == side].mean()) for side in (ATTACK, BENIGN)))


def _anchored(examples: list[EncodedText], old: Stages) -> list[EncodedText]:
    """Give each example its old margin as its target. An attack's is at most `TARGET`.

    No target asks for more than the old model gave. So the scale of the distances stays, and with no new examples the
    hyperplane does not move. Benign examples may not rise at all, or a fit would catch attacks by raising every text.
    """
    limits = [TARGET if example.side == ATTACK else np.inf for example in examples]
    targets = np.minimum(old.margins(examples), limits).tolist()
    # Attacks are the smaller class. Unless both weigh the same, a fit gives up attacks first.
    weights = compute_sample_weight("balanced", [example.side for example in examples]) * _WEIGHT / len(examples)
    return [
        example._replace(weight=weight, target=target)
        for example, weight, target in zip(examples, weights.tolist(), targets, strict=True)
    ]


def _compose(head: Head, count: int, word_pieces: list[str], *, held_out: bool) -> list[tuple[str, int]]:
    rows = [row for row in read_written() if row.held_out is held_out]
    # The public prompts and documents are not in the package, so written ones stand in for them too.
    rows += [
        replace(row, pool=None, source=source) for row in rows for source in _STANDS_IN_FOR.get(row.pool or "", ())
    ]
    composer = Composer(rows, word_pieces, seed=0, noisy=False)
    labels = mixed_labels(count).tolist()
    return [
        (text, ATTACK if label else BENIGN) for text, label in zip(composer.texts(head, labels), labels, strict=True)
    ]
