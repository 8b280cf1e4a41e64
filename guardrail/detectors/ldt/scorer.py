"""Score a text with a fitted LDT, in plain numpy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from guardrail._utils.arrays import Floats
from guardrail._utils.lazy import lazy_property
from guardrail.detectors.ldt.convolution.encoder import ConvolutionEncoder
from guardrail.detectors.ldt.encoder import Encoder, Passage, first_paragraph
from guardrail.detectors.ldt.zones import Zone, zone_of
from guardrail.text import Tokens

_NEGLIGIBLE = 1e-6  # of the strongest unit's effect, which is as small as the rounding of float32 sums


class Diagnosis(NamedTuple):
    distance: float
    """D(x), where x is the highest-scoring passage. Positive is the attack side."""
    zone: Zone
    passage: Passage
    """x's first token and the one after its last."""
    occluded: list[float]
    """D(z,x) for each token z of x."""
    flagged: list[Passage]
    """Every passage on the attack side, from left to right."""


@dataclass(frozen=True)
class Hyperplane:
    """PCA and the SVM are both linear, so they are stored as one."""

    weights: Floats
    bias: float

    def distances(self, vectors: Floats) -> Floats:
        # Not `@`, which rounds a row by its place among the others.
        distances: Floats = np.vecdot(vectors, self.weights) + self.bias
        return distances


@dataclass(frozen=True)
class LDTScorer(Hyperplane):
    encoder: Encoder

    def diagnose(self, tokens: Tokens, gate: float = -math.inf) -> Diagnosis:
        """A paragraph decides only above `gate`. Lower down, it would keep the highest passage from CoCoTen."""
        bounds, vectors, occlude = self.encoder.encode(tokens)
        distances = self.distances(vectors)
        highest = int(distances.argmax())
        if distances[highest] <= gate:
            highest = int(distances[: first_paragraph(bounds)].argmax())
        distance = float(distances[highest])
        occluded = self.distances(occlude(highest)).tolist()
        flagged = sorted(bounds[index] for index in (distances > 0).nonzero()[0]) if distance > 0 else []
        return Diagnosis(distance, zone_of(distance, *occluded), bounds[highest], occluded, flagged)


@dataclass(frozen=True)
class ConvolutionScorer(LDTScorer):
    """The same diagnoses in less time: the convolution encodes and occludes a text of one passage in one pass."""

    encoder: ConvolutionEncoder

    def diagnose(self, tokens: Tokens, gate: float = -math.inf) -> Diagnosis:
        pruned, words = self._pruned, tokens.words
        if pruned.encoder.is_short(words):
            return _of_one_passage(len(words), pruned.distances(pruned.encoder.encode_short(words)).tolist())
        return LDTScorer.diagnose(pruned, tokens, gate)

    def diagnose_many(
        self, texts: Sequence[Tokens], gate_for: Callable[[Tokens], float] = lambda _: -math.inf
    ) -> list[Diagnosis]:
        """Texts of one passage are encoded in batches."""
        found: dict[int, Diagnosis] = {}
        for indices, vectors in self._pruned.encoder.encode_batch([tokens.words for tokens in texts]):
            for index, distances in zip(indices, self._pruned.distances(vectors).tolist(), strict=True):
                found[index] = _of_one_passage(len(texts[index].words), distances)
        return [found.get(index) or self.diagnose(tokens, gate_for(tokens)) for index, tokens in enumerate(texts)]

    @lazy_property
    def _pruned(self) -> "ConvolutionScorer":
        """This scorer without the dense units that have no effect. About 70% of the shipped model's have none."""
        encoder = self.encoder
        effects = np.abs(self.weights) * (np.linalg.norm(encoder.dense, axis=0) + np.abs(encoder.dense_bias))
        kept = effects >= _NEGLIGIBLE * effects.max()
        encoder = replace(encoder, dense=encoder.dense.compress(kept, axis=1), dense_bias=encoder.dense_bias[kept])
        return ConvolutionScorer(self.weights[kept], self.bias, encoder)


def _of_one_passage(count: int, distances: list[float]) -> Diagnosis:
    whole, distance, occluded = (0, count), distances[count], distances[:count]
    return Diagnosis(distance, zone_of(distance, *occluded), whole, occluded, [whole] if distance > 0 else [])
