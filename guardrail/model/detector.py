"""Both methods applied to one text. This measures; the policy decides."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from guardrail.channels import Channel
from guardrail.cocoten.scorer import NO_EVIDENCE, CoCoTenScorer
from guardrail.ldt.convolution import ConvolutionEncoder
from guardrail.ldt.scorer import Diagnosis, LDTScorer
from guardrail.ldt.zones import MARGIN, Zone, zone_of
from guardrail.text import Speller, Tokens
from guardrail.verdict import Explanation, Span, TokenEffect, merged


class Finding(NamedTuple):
    """The scores of a text. It holds none of the text, so it is cheap to cache."""

    distance: float
    zone: Zone
    cocoten_score: float
    spans: tuple[Span, ...]
    """The passages on the attack side, else the deciding one. Safely benign text has none: offsets cost a pass."""


UNREAD = Finding(0.0, Zone.INSUFFICIENT_CONTEXT, NO_EVIDENCE, ())
# With no words there is nothing to obey, whatever a model would make of an empty passage.
_WORDLESS = Diagnosis(-MARGIN, Zone.SAFE, (0, 0), [], [])


@dataclass(frozen=True)
class Detector:
    ldt: LDTScorer
    cocoten: CoCoTenScorer
    cocoten_threshold: float
    """The score above which CoCoTen escalates a text that LDT is unsure of."""

    def tokens(self, text: str) -> Tokens:
        """The text as this detector reads it."""
        return Tokens(text, self._speller)

    def examine(self, text: str) -> Finding:
        tokens = self.tokens(text)
        diagnosis, cocoten_score = self._score(tokens)
        passages = diagnosis.flagged
        if not passages and diagnosis.zone is not Zone.SAFE:
            passages = [diagnosis.passage]
        return Finding(diagnosis.distance, diagnosis.zone, cocoten_score, _spans(tokens, passages))

    def explain(self, text: str, channel: Channel) -> Explanation:
        tokens = self.tokens(text)
        diagnosis, cocoten_score = self._score(tokens)
        offsets = tokens.offsets[slice(*diagnosis.passage)].tolist()
        effects = tuple(
            TokenEffect(
                text=text[start:end],
                start=start,
                end=end,
                distance=occluded,
                magnitude=occluded - diagnosis.distance,
                zone=zone_of(diagnosis.distance, occluded),
            )
            for (start, end), occluded in zip(offsets, diagnosis.occluded, strict=True)
        )
        return Explanation(
            channel=channel,
            zone=diagnosis.zone,
            distance=diagnosis.distance,
            cocoten_score=cocoten_score,
            tokens=effects,
        )

    @cached_property
    def _speller(self) -> Speller | None:
        encoder = self.ldt.encoder
        return Speller(encoder.lexicon.rows) if isinstance(encoder, ConvolutionEncoder) else None

    def _score(self, tokens: Tokens) -> tuple[Diagnosis, float]:
        if not tokens.words:
            return _WORDLESS, 0.0
        diagnosis = self.ldt.diagnose(tokens)
        return diagnosis, self.cocoten.score(tokens.words[slice(*diagnosis.passage)])


def _spans(tokens: Tokens, passages: list[tuple[int, int]]) -> tuple[Span, ...]:
    if not passages:
        return ()
    return merged((tokens.offsets.item(start, 0), tokens.offsets.item(stop - 1, 1)) for start, stop in passages)
