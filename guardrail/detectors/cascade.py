"""The detector that ships: the fast stage reads every text, and the deep stage the few that pass the gate."""

import math
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from guardrail._utils.arrays import Floats
from guardrail._utils.scoring_lock import SCORING_LOCK
from guardrail.channels import Channel
from guardrail.detectors.cocoten.scorer import NO_EVIDENCE, CoCoTenScorer
from guardrail.detectors.deep import DeepStage
from guardrail.detectors.detector import Detector, Finding, Measurement, Stored
from guardrail.detectors.ldt.scorer import ConvolutionScorer, Diagnosis
from guardrail.detectors.ldt.zones import MARGIN, Zone, zone_of
from guardrail.text import Tokens
from guardrail.verdict import Explanation, Stage, TokenEffect, merged

_DECIDING_TOKENS = 5
# Longer texts are scored without the lock, so that other threads do not wait. One of this size takes about 2 ms.
_MAX_LOCKED_TOKENS, _MAX_LOCKED_CHARACTERS = 2_000, 10_000
# With no words there is nothing to obey, whatever a model would make of an empty passage.
_WORDLESS = Finding(-MARGIN, Zone.SAFE, 0.0, ())


class _Scores(NamedTuple):
    diagnosis: Diagnosis
    stage: Stage
    cocoten_score: float
    point: Floats | None


@dataclass(frozen=True)
class Cascade(Detector):
    fast: ConvolutionScorer
    cocoten: CoCoTenScorer
    cocoten_threshold: float = 1.0
    deep: DeepStage | None = None
    cocoten_floor: float = -math.inf
    """Safe text with a lower distance is not shown to CoCoTen, which would take a third of a short check."""
    cocoten_gate: float = 1.0
    """The score above which CoCoTen passes a text through the gate, although the fast stage would not."""

    def calibrated(self, boundary: float, margin: float) -> Self:
        if (boundary, margin) == (0, 1):
            return self
        return replace(
            self,
            fast=replace(self.fast, weights=self.fast.weights / margin, bias=(self.fast.bias - boundary) / margin),
            deep=self.deep and self.deep.calibrated(boundary, margin),
            cocoten_floor=(self.cocoten_floor - boundary) / margin,
        )

    def tokens(self, text: str, *, strict: bool = True) -> Tokens:
        return Tokens(text, self.fast.encoder.lexicon.deobfuscator, strict=strict)

    def examine(self, tokens: Tokens) -> Finding:
        return _finding(tokens, self._scores(tokens))

    def examine_quickly(self, tokens: Tokens) -> Finding | None:
        scores = self._fast_scores(tokens)
        return None if self._passes_gate(tokens, scores) else _finding(tokens, scores)

    def examine_many(self, texts: Sequence[Tokens]) -> list[Finding]:
        return [
            _finding(tokens, self._after_gate(tokens, self._before_gate(tokens, diagnosis)))
            for tokens, diagnosis in zip(texts, self.fast.diagnose_many(texts, self._paragraph_gate), strict=True)
        ]

    def explain(self, text: str, channel: Channel) -> Explanation:
        tokens = self.tokens(text)
        scores = self._after_gate(tokens, self._fast_scores(tokens), every_token=True)
        diagnosis, (distance, zone, cocoten_score, *_) = scores.diagnosis, _finding(tokens, scores)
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
            stage=scores.stage,
            zone=zone,
            distance=distance,
            cocoten_score=cocoten_score,
            tokens=effects,
        )

    def measure(self, tokens: Tokens) -> Measurement:
        if not tokens.words:
            return Measurement((-math.inf,), 0)  # no boundary makes an attack of a text without words
        diagnosis, _, cocoten_score, point = self._scores(tokens)
        if point is None:  # another boundary may take the text out of the Safe zone
            cocoten_score = self.cocoten.score(tokens.words[slice(*diagnosis.passage)])
        return Measurement((diagnosis.distance, min(diagnosis.occluded), max(diagnosis.occluded)), cocoten_score)

    def point(self, words: Sequence[str]) -> Floats:
        return self.cocoten.embed(words)

    def stored(self) -> Stored:
        """`loading.py` reads this back."""
        fast, cocoten, deep = self.fast, self.cocoten, self.deep
        encoder, counter = fast.encoder, cocoten.counter
        settings: dict[str, Any] = {
            "cocoten_threshold": self.cocoten_threshold,
            "cocoten_gate": self.cocoten_gate,
            "passage_length": encoder.passage_length,
            "summed_filters": encoder.pooling.summed,
            "reads_paragraphs": encoder.reads_paragraphs,
            "bias": fast.bias,
            "cocoten_window": counter.window,
            "cocoten_neighbours": cocoten.neighbours,
        }
        arrays = {name: getattr(encoder, name) for name in ("filters", "filter_bias", "dense", "dense_bias")}
        arrays |= {name: getattr(cocoten, name) for name in ("first_factor", "second_factor", "points", "scores")}
        arrays |= {"weights": fast.weights, "vocabulary": _join(counter.indices)}
        if math.isfinite(self.cocoten_floor):
            settings["cocoten_floor"] = self.cocoten_floor
        if counter.rarity is not None:
            arrays["rarity"] = counter.rarity
        if deep:
            arrays["deep_weights"] = deep.weights
            settings |= {
                "gate": deep.gate,
                "deep_bias": deep.bias,
                "length_discount": deep.length_discount,
                "disguise_bonus": deep.disguise_bonus,
                "deep_encoder_stored": bool(deep.encoder.files),
            }
        shared = {
            "words": _join(encoder.lexicon.rows),
            "word_vectors": encoder.lexicon.word_vectors,
            "trigram_vectors": encoder.lexicon.trigram_vectors.astype(np.float16),
        }
        return Stored(settings, arrays, shared, deep.encoder.files if deep else {})

    def _scores(self, tokens: Tokens) -> _Scores:
        return self._after_gate(tokens, self._fast_scores(tokens))

    def _fast_scores(self, tokens: Tokens) -> _Scores:
        with _lock_for(tokens):
            return self._before_gate(tokens, self.fast.diagnose(tokens, self._paragraph_gate(tokens)))

    def _paragraph_gate(self, tokens: Tokens) -> float:
        return self.deep.paragraph_gate_for(tokens) if self.deep else -math.inf

    def _before_gate(self, tokens: Tokens, fast: Diagnosis) -> _Scores:
        """CoCoTen is not asked about a text that passes the gate without it."""
        if self.deep and fast.distance > self.deep.gate_for(tokens):
            return _Scores(fast, "fast", NO_EVIDENCE, None)
        return self._with_cocoten(tokens, fast, "fast")

    def _passes_gate(self, tokens: Tokens, fast: _Scores) -> bool:
        if self.deep is None or not tokens.words:
            return False
        return fast.diagnosis.distance > self.deep.gate_for(tokens) or fast.cocoten_score > self.cocoten_gate

    def _after_gate(self, tokens: Tokens, fast: _Scores, *, every_token: bool = False) -> _Scores:
        """Return the deep stage's scores if the text passes the gate. No lock is held: the encoder releases the GIL."""
        if self.deep and self._passes_gate(tokens, fast):
            return self._with_cocoten(tokens, *self.deep.diagnose(tokens, self.fast, every_token=every_token))
        return fast

    def _with_cocoten(self, tokens: Tokens, diagnosis: Diagnosis, stage: Stage) -> _Scores:
        if diagnosis.distance < min(self.cocoten_floor, 0) and diagnosis.zone is Zone.SAFE:
            return _Scores(diagnosis, stage, NO_EVIDENCE, None)
        start, stop = diagnosis.passage
        point = self.cocoten.embed(tokens.words[start:stop])
        return _Scores(diagnosis, stage, self.cocoten.vote(point), point)


def _lock_for(tokens: Tokens) -> AbstractContextManager[None]:
    is_short = len(tokens.words) <= _MAX_LOCKED_TOKENS and len(tokens.text) <= _MAX_LOCKED_CHARACTERS
    return SCORING_LOCK if is_short else nullcontext()


def _finding(tokens: Tokens, scores: _Scores) -> Finding:
    if not tokens.words:
        return _WORDLESS
    diagnosis, stage, cocoten_score, point = scores
    distance, zone, passage, _, flagged = diagnosis
    if point is None or (not flagged and zone is Zone.SAFE):
        return Finding(distance, zone, cocoten_score, (), (), b"", stage)
    spans = merged(tokens.extents(flagged or [passage]))
    deciding = _deciding(tokens, diagnosis)
    return Finding(distance, zone, cocoten_score, spans, deciding, point.astype("<f4").tobytes(), stage)


def _deciding(tokens: Tokens, diagnosis: Diagnosis) -> tuple[tuple[int, int, float], ...]:
    magnitudes = [occluded - diagnosis.distance for occluded in diagnosis.occluded]
    strongest = sorted(range(len(magnitudes)), key=list(map(abs, magnitudes)).__getitem__)[-_DECIDING_TOKENS:]
    offsets = tokens.offsets[slice(*diagnosis.passage)].take(strongest, axis=0).tolist()
    return tuple(sorted((start, end, magnitudes[z]) for (start, end), z in zip(offsets, strongest, strict=True)))


def _join(words: Iterable[str]) -> np.ndarray:
    """Words as UTF-8 bytes. No token holds a space."""
    return np.frombuffer(" ".join(words).encode(), np.uint8)
