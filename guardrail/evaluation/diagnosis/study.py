"""The paper's steps: fit, sample the support vectors, occlude each of their tokens, and sort them into zones."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binomtest

from guardrail.detectors.ldt.scorer import LDTScorer
from guardrail.detectors.ldt.zones import FLIP_ZONES, MARGIN, Zone, zone_of
from guardrail.evaluation.diagnosis.corpus import Corpus
from guardrail.io import Example
from guardrail.training.estimators.ldt import LDT, deobfuscated
from guardrail.training.estimators.svm import ON_MARGIN
from guardrail.verdict import Label

PAPER_SUPPORT_SHARE, PAPER_FLIP_SHARE = 0.29, 0.77
_TOKENS_FOR_A_ZONE = 5


class Occlusion(NamedTuple):
    """One token z of a text x."""

    word: str
    """The folded token, so that its different spellings count as one."""
    start: int
    end: int
    distance: float
    """D(z,x)."""
    magnitude: float
    """A(z,x)."""
    zone: Zone


@dataclass(frozen=True)
class SupportVector:
    example: Example
    distance: float
    """D(x)."""
    occlusions: list[Occlusion]

    @cached_property
    def zone(self) -> Zone:
        return zone_of(self.distance, *(token.distance for token in self.occlusions))

    @property
    def is_wrong(self) -> bool:
        return (self.distance > 0) != (self.example.label is Label.ATTACK)

    @cached_property
    def strongest(self) -> Occlusion:
        """The token that moves the distance most. Where some flip the decision, it is one of those."""
        return max(self.occlusions, key=lambda token: (token.zone in FLIP_ZONES, abs(token.magnitude)))


@dataclass(frozen=True)
class Study:
    corpus: Corpus
    ldt: LDT
    sample: list[SupportVector]

    @property
    def support_share(self) -> float:
        return len(self.ldt.support_) / len(self.corpus.examples)

    @property
    def flipped(self) -> int:
        """How many of the sample have a token whose removal flips the decision."""
        return sum(vector.zone in FLIP_ZONES for vector in self.sample)

    @property
    def flip_share(self) -> float:
        return self.flipped / len(self.sample)

    @property
    def flip_interval(self) -> tuple[float, float] | None:
        """Wilson's 95% interval, or None where every support vector was occluded."""
        if len(self.sample) == len(self.ldt.support_):
            return None
        low, high = binomtest(self.flipped, len(self.sample)).proportion_ci(method="wilson")
        return float(low), float(high)

    @cached_property
    def flips_by_word(self) -> Counter[str]:
        """For each word, the number of sampled texts whose decision flips when it is removed."""
        words = ({token.word for token in vector.occlusions if token.zone in FLIP_ZONES} for vector in self.sample)
        return Counter(word for flipping in words for word in flipping)

    def in_zone(self, zone: Zone) -> list[SupportVector]:
        return [vector for vector in self.sample if vector.zone == zone]

    def most_influenced(self, zone: Zone) -> list[SupportVector]:
        """The texts that hold the zone's five most influential tokens: each text's strongest, and no word twice."""
        by_word: dict[str, SupportVector] = {}
        worded = (vector for vector in self.in_zone(zone) if vector.occlusions)
        for vector in sorted(worded, key=lambda vector: -abs(vector.strongest.magnitude)):
            by_word.setdefault(vector.strongest.word, vector)
        return list(by_word.values())[:_TOKENS_FOR_A_ZONE]

    def summary(self) -> dict[str, Any]:
        """Return the figures as JSON-ready data. They include none of the texts."""
        return {
            "channel": self.corpus.channel,
            "texts": len(self.corpus.examples),
            "left_out": self.corpus.left_out,
            "cv_scores": self.ldt.cv_scores_,
            "pca_size": self.ldt.n_components_,
            "support_vectors": len(self.ldt.support_),
            "support_share": self.support_share,
            "sampled": len(self.sample),
            "flip_share": self.flip_share,
            "flip_interval": self.flip_interval,
            "zones": {zone: len(self.in_zone(zone)) for zone in Zone},
        }


def run_study(corpus: Corpus, ldt: LDT, sample_size: int, announce: Callable[[str], None] = lambda _: None) -> Study:
    """Fit `ldt`, and occlude up to `sample_size` of its support vectors, drawn with its seed."""
    examples = corpus.examples
    announce(f"Fitting {len(examples):,} texts")
    ldt.fit([row.text for row in examples], [int(row.label is Label.ATTACK) for row in examples])
    drawn = np.sort(np.random.default_rng(ldt.random_state).permutation(ldt.support_)[:sample_size])
    sample = []
    for number, index in enumerate(drawn, start=1):
        announce(f"Occluding support vector {number:,} of {len(drawn):,}")
        sample.append(_occlude(examples[index], ldt.scorer_))
    return Study(corpus, ldt, sample)


def _occlude(example: Example, scorer: LDTScorer) -> SupportVector:
    [tokens] = deobfuscated([example.text])
    diagnosis = scorer.diagnose(tokens)
    distance, passage = diagnosis.distance, slice(*diagnosis.passage)
    # Many support vectors lie exactly on the margin, where rounding alone would pick their zone.
    if abs(abs(distance) - MARGIN) < ON_MARGIN:
        distance = math.copysign(MARGIN, distance)
    found = zip(tokens.words[passage], tokens.offsets[passage].tolist(), diagnosis.occluded, strict=True)
    occlusions = [
        Occlusion(word, start, end, occluded, occluded - distance, zone_of(distance, occluded))
        for word, (start, end), occluded in found
    ]
    return SupportVector(example, distance, occlusions)
