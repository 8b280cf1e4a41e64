"""Texts as a fit sees them: encoded once, each with the side that it belongs on."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from guardrail._utils.arrays import Floats, Integers
from guardrail.detectors.cascade import Cascade
from guardrail.detectors.ldt.encoder import Passage
from guardrail.detectors.ldt.scorer import Hyperplane
from guardrail.detectors.ldt.zones import MARGIN

ATTACK, BENIGN, NO_SIDE = 1, -1, 0
# Well past the margin, as most of the text that a model knows is. Nearer, one token would flip it.
GOAL = 3 * MARGIN
_MOST_PASSAGES = 32
_USUAL_LABELS, _HEAVIEST = 400, 4


class Lesson(NamedTuple):
    text: str
    words: str
    """Its tokens, joined by spaces."""
    vectors: Floats
    """(passages, size). Of a long text, only those that score highest: the others could hardly come to decide it."""
    side: int
    weight: float = 1.0
    goal: float = GOAL
    """How far on its side the text should lie."""
    deep_vector: Callable[[int], Floats] = lambda _: np.empty(0, np.float32)
    """From a row of `vectors` to the deep encoder's vector of that passage, which is worked out on first need."""


def read_lesson(detector: Cascade, text: str, side: int) -> Lesson:
    tokens = detector.tokens(text, strict=False)  # one text that is encoded too deeply must not end the training
    bounds, vectors, _ = detector.fast.encoder.encode(tokens)
    highest = detector.fast.distances(vectors).argsort()[-_MOST_PASSAGES:]
    deep_vector = deep_vectors(detector, text, [bounds[index] for index in highest])
    return Lesson(text, " ".join(tokens.words), vectors[highest], side, deep_vector=deep_vector)


def deep_vectors(
    detector: Cascade, text: str, passages: list[Passage], without: int | None = None
) -> Callable[[int], Floats]:
    """A lesson's `deep_vector`. It splits the text again, as to keep the tokens of every lesson takes much memory."""

    @cache
    def deep_vector(row: int) -> Floats:
        assert detector.deep  # only a deep stage asks
        vector: Floats = detector.deep.encoder.embed(detector.tokens(text, strict=False), passages[row], [without])[0]
        return vector

    return deep_vector


def weighted(labelled: Sequence[Lesson]) -> list[Lesson]:
    """Labels weigh as the root of their number: a few are heard, and thousands do not drown what the model knew."""
    weight = min((_USUAL_LABELS / len(labelled)) ** 0.5, _HEAVIEST)
    return [lesson._replace(weight=weight) for lesson in labelled]


class Stack:
    """Many lessons as arrays, to be scored at once."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        self.vectors = np.concatenate([lesson.vectors for lesson in lessons])
        self.sides = np.array([lesson.side for lesson in lessons], np.float32)
        self._sizes = np.array([len(lesson.vectors) for lesson in lessons])
        self._starts = self._sizes.cumsum() - self._sizes

    def deciding(self, hyperplane: Hyperplane) -> tuple[Floats, Integers]:
        """Each text's distance, and the row in `vectors` of the passage that has it."""
        distances = hyperplane.distances(self.vectors)
        highest = np.maximum.reduceat(distances, self._starts)
        rows = np.flatnonzero(distances == highest.repeat(self._sizes))
        return highest, rows[rows.searchsorted(self._starts)]

    def margins(self, hyperplane: Hyperplane) -> Floats:
        """How far each text lies on its own side. Negative is an error."""
        return self.sides * self.deciding(hyperplane)[0]
