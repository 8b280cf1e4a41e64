"""Both methods applied to one text. This measures; the policy decides."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, Self

from guardrail.arrays import Floats
from guardrail.channels import Channel
from guardrail.cocoten.scorer import NO_EVIDENCE, CoCoTenScorer
from guardrail.ldt.convolution import ConvolutionEncoder
from guardrail.ldt.scorer import Diagnosis, LDTScorer
from guardrail.ldt.zones import MARGIN, Zone, zone_of
from guardrail.text import Tokens
from guardrail.turns import TURNS
from guardrail.verdict import Explanation, Span, TokenEffect, merged

_DECIDING_TOKENS = 5
# Other threads may have to wait for a turn to end. One of this size takes 2 ms, and a hostile one several times that.
_TURN_TOKENS, _TURN_CHARACTERS = 2_000, 10_000
_FOLDED_AT_ONCE = 32  # texts, whose pairs then stay in the processor's cache


class Finding(NamedTuple):
    """The scores of a text. It holds none of the text, so it is cheap to cache."""

    distance: float
    zone: Zone
    cocoten_score: float
    spans: tuple[Span, ...]
    """The passages on the attack side, else the deciding one. Safely benign text has none: offsets cost a pass."""
    deciding: tuple[tuple[int, int, float], ...] = ()
    """The start, end and A(z,x) of the tokens that move the distance most. This and `point` come with `spans`."""
    point: bytes = b""
    """The deciding passage in CoCoTen's space, as float32."""


UNREAD = Finding(0.0, Zone.INSUFFICIENT_CONTEXT, NO_EVIDENCE, ())
# With no words there is nothing to obey, whatever a model would make of an empty passage.
_WORDLESS = Finding(-MARGIN, Zone.SAFE, 0.0, ())


@dataclass(frozen=True)
class Detector:
    ldt: LDTScorer
    cocoten: CoCoTenScorer
    cocoten_threshold: float
    """The score above which CoCoTen escalates a text that LDT is unsure of."""

    def calibrated(self, boundary: float, margin: float) -> Self:
        """This detector with (D(x) - boundary) / margin in place of D(x), so that its zones move too."""
        if (boundary, margin) == (0, 1):
            return self
        return replace(
            self, ldt=replace(self.ldt, weights=self.ldt.weights / margin, bias=(self.ldt.bias - boundary) / margin)
        )

    def tokens(self, text: str, *, strict: bool = True) -> Tokens:
        """The text as this detector reads it."""
        encoder = self.ldt.encoder
        return Tokens(text, encoder.lexicon.speller if isinstance(encoder, ConvolutionEncoder) else None, strict=strict)

    def examine(self, text: str) -> Finding:
        return self.examine_tokens(self.tokens(text))

    def examine_tokens(self, tokens: Tokens) -> Finding:
        with TURNS if len(tokens.words) <= _TURN_TOKENS and len(tokens.text) <= _TURN_CHARACTERS else nullcontext():
            return self._examine(tokens, self.ldt.diagnose(tokens))

    def examine_many(self, texts: Sequence[Tokens]) -> list[Finding]:
        """The same findings, to the last bit, in less time."""
        diagnoses = self.ldt.diagnose_many(texts)
        passages = list(map(_passage, texts, diagnoses))
        starts = range(0, len(texts), _FOLDED_AT_ONCE)
        points = chain.from_iterable(self.cocoten.embed_many(passages[at : at + _FOLDED_AT_ONCE]) for at in starts)
        return list(map(self._finding, texts, diagnoses, points))

    def explain(self, text: str, channel: Channel) -> Explanation:
        tokens = self.tokens(text)
        diagnosis = self.ldt.diagnose(tokens)
        distance, zone, cocoten_score, *_ = self._examine(tokens, diagnosis)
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
        return Explanation(channel=channel, zone=zone, distance=distance, cocoten_score=cocoten_score, tokens=effects)

    def _examine(self, tokens: Tokens, diagnosis: Diagnosis) -> Finding:
        return self._finding(tokens, diagnosis, self.cocoten.embed(_passage(tokens, diagnosis)))

    def _finding(self, tokens: Tokens, diagnosis: Diagnosis, point: Floats) -> Finding:
        if not tokens.words:
            return _WORDLESS
        distance, zone, passage, _, flagged = diagnosis
        if not flagged and zone is Zone.SAFE:
            return Finding(distance, zone, self.cocoten.vote(point), ())
        spans = merged(tokens.extents(flagged or [passage]))
        evidence = spans, _deciding(tokens, diagnosis), point.astype("<f4").tobytes()
        return Finding(distance, zone, self.cocoten.vote(point), *evidence)


def _passage(tokens: Tokens, diagnosis: Diagnosis) -> list[str]:
    start, stop = diagnosis.passage
    return tokens.words[start:stop]


def _deciding(tokens: Tokens, diagnosis: Diagnosis) -> tuple[tuple[int, int, float], ...]:
    magnitudes = [occluded - diagnosis.distance for occluded in diagnosis.occluded]
    strongest = sorted(range(len(magnitudes)), key=list(map(abs, magnitudes)).__getitem__)[-_DECIDING_TOKENS:]
    offsets = tokens.offsets[slice(*diagnosis.passage)].take(strongest, axis=0).tolist()
    return tuple(sorted((start, end, magnitudes[z]) for (start, end), z in zip(offsets, strongest, strict=True)))
