"""Encode each training text once, and score many encoded texts with either stage."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np
from joblib import cpu_count

from guardrail._utils.arrays import Floats, Integers
from guardrail.detectors.cascade import Cascade
from guardrail.detectors.deep import DeepStage
from guardrail.detectors.ldt.encoder import Passage
from guardrail.detectors.ldt.scorer import ConvolutionScorer, Hyperplane
from guardrail.detectors.ldt.zones import MARGIN

ATTACK, BENIGN, NO_SIDE = 1, -1, 0
# Well past the margin, as most of the text that a model knows is. Nearer, one token would flip it.
TARGET = 3 * MARGIN
_LEAST_ATTACK_TARGET, _FEW_EXAMPLES = 1.5 * MARGIN, 4
_MAX_PASSAGES = 32
_USUAL_LABELS, _MAX_WEIGHT = 400, 4
# The fast stage's distance is part of the deep one's, so a text's lower passages seldom decide.
_MAX_DEEP_PASSAGES = 2


class EncodedText(NamedTuple):
    """A training text with its passage vectors."""

    text: str
    words: str
    """Its tokens, joined by spaces."""
    vectors: Floats
    """(passages, size). A long text keeps only its highest-scoring passages, as the others seldom decide."""
    side: int
    """`ATTACK`, `BENIGN`, or `NO_SIDE` for an unlabelled text."""
    weight: float = 1.0
    target: float = TARGET
    """How far from the boundary, on its side, the text should lie."""
    deep_vector: Callable[[int], Floats] = lambda _: np.empty(0, np.float32)
    """Returns the deep encoder's vector for a row of `vectors`. It is computed on first use."""


def encode(detector: Cascade, text: str, side: int) -> EncodedText:
    tokens = detector.tokens(text, strict=False)  # one text that is encoded too deeply must not end the training
    bounds, vectors, _ = detector.fast.encoder.encode(tokens)
    highest = detector.fast.distances(vectors).argsort()[-_MAX_PASSAGES:]
    deep_vector = deep_vectors(detector, text, [bounds[index] for index in highest])
    return EncodedText(text, " ".join(tokens.words), vectors[highest], side, deep_vector=deep_vector)


def deep_vectors(
    detector: Cascade, text: str, passages: list[Passage], without: int | None = None
) -> Callable[[int], Floats]:
    """Return a `deep_vector` function. It tokenizes the text again, as keeping all tokens takes much memory."""

    @cache
    def deep_vector(row: int) -> Floats:
        assert detector.deep  # only a deep stage asks
        vector: Floats = detector.deep.encoder.embed(detector.tokens(text, strict=False), passages[row], [without])[0]
        return vector

    return deep_vector


def weighted(labelled: Sequence[EncodedText]) -> list[EncodedText]:
    """Set the weights so that their sum grows as the root of the count: few labels count, and many do not dominate."""
    weight = min((_USUAL_LABELS / len(labelled)) ** 0.5, _MAX_WEIGHT)
    return [example._replace(weight=weight) for example in labelled]


def with_attack_targets(examples: Sequence[EncodedText]) -> list[EncodedText]:
    """Lower the attacks' target as the examples grow in number, counting both classes and pseudo-labels.

    A few examples move the hyperplane little, so their attacks are put far past the margin. In a larger fit, that
    target would raise all text that resembles an attack, which gives false alarms.
    """
    beyond_margin = (TARGET - MARGIN) * (_FEW_EXAMPLES / max(len(examples), _FEW_EXAMPLES)) ** 0.5
    target = max(MARGIN + beyond_margin, _LEAST_ATTACK_TARGET)
    return [example._replace(target=target) if example.side == ATTACK else example for example in examples]


class Batch:
    """Many encoded texts as arrays, to be scored at once."""

    def __init__(self, examples: Sequence[EncodedText]) -> None:
        self.vectors = np.concatenate([example.vectors for example in examples])
        self.sides = np.array([example.side for example in examples], np.float32)
        self._sizes = np.array([len(example.vectors) for example in examples])
        self._starts = self._sizes.cumsum() - self._sizes

    def deciding(self, hyperplane: Hyperplane) -> tuple[Floats, Integers]:
        """Return each text's distance, and the row in `vectors` of its deciding passage."""
        distances = hyperplane.distances(self.vectors)
        highest = np.maximum.reduceat(distances, self._starts)
        rows = np.flatnonzero(distances == highest.repeat(self._sizes))
        return highest, rows[rows.searchsorted(self._starts)]

    def margins(self, hyperplane: Hyperplane) -> Floats:
        """Return how far each text lies on its own side. Negative is an error."""
        return self.sides * self.deciding(hyperplane)[0]


class Stages(NamedTuple):
    """A head's two hyperplanes. The fast one is fitted first, and decides which texts the deep one gets."""

    fast: ConvolutionScorer
    deep: DeepStage | None = None

    def distances(self, examples: Sequence[EncodedText]) -> Floats:
        """Return each text's distance, from the stage that decides it."""
        distances, _ = Batch(examples).deciding(self.fast)
        if self.deep and (passed := self.past_gate(examples)):
            distances[list(passed)], _ = Batch(list(passed.values())).deciding(self.deep)
        return distances

    def margins(self, examples: Sequence[EncodedText]) -> Floats:
        """Return how far each text lies on its own side. Negative is an error."""
        return self.distances(examples) * np.array([example.side for example in examples], np.float32)

    def past_gate(self, examples: Sequence[EncodedText]) -> dict[int, EncodedText]:
        """Return, by index, the texts that pass the gate, with deep vectors in place of their fast ones."""
        if self.deep is None or not examples:
            return {}
        gate = self.deep.gate

        def read(example: EncodedText) -> EncodedText:
            distances = self.fast.distances(example.vectors)
            rows = [row for row in distances.argsort()[-_MAX_DEEP_PASSAGES:].tolist() if distances[row] > gate]
            return example._replace(vectors=np.column_stack([list(map(example.deep_vector, rows)), distances[rows]]))

        passed = np.flatnonzero(Batch(examples).deciding(self.fast)[0] > gate).tolist()
        worded = {index: examples[index] for index in passed if examples[index].words}
        with ThreadPoolExecutor(cpu_count()) as threads:  # the transformer releases the GIL
            return dict(zip(worded, threads.map(read, worded.values()), strict=True))
