"""Score a text with a fitted LDT, in plain numpy."""

from dataclasses import dataclass
from typing import NamedTuple

from guardrail.arrays import Floats
from guardrail.ldt.encoder import Encoder
from guardrail.ldt.zones import Zone, zone_of
from guardrail.text import Tokens


class Diagnosis(NamedTuple):
    distance: float
    """D(x), where x is the highest-scoring passage. Positive is the attack side."""
    zone: Zone
    passage: tuple[int, int]
    """x's first token and the one after its last."""
    occluded: list[float]
    """D(z,x) for each token z of x."""
    flagged: list[tuple[int, int]]
    """Every passage on the attack side."""


@dataclass(frozen=True)
class LDTScorer:
    """An encoder and a hyperplane. PCA and the SVM are both linear, so they are stored as one."""

    encoder: Encoder
    weights: Floats
    bias: float

    def distances(self, vectors: Floats) -> Floats:
        return vectors @ self.weights + self.bias

    def diagnose(self, tokens: Tokens) -> Diagnosis:
        bounds, vectors, occlude = self.encoder.encode(tokens)
        distances = self.distances(vectors)
        highest = int(distances.argmax())
        distance = float(distances[highest])
        occluded = self.distances(occlude(highest)).tolist()
        flagged = [bounds[index] for index in (distances > 0).nonzero()[0]] if distance > 0 else []
        return Diagnosis(distance, zone_of(distance, *occluded), bounds[highest], occluded, flagged)
