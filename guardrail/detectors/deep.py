"""The deep stage: a second LDT, for the few passages that the fast stage passes on."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from guardrail._utils.arrays import Floats, Integers
from guardrail.detectors.ldt.encoder import DeepEncoder, Passage, first_paragraph
from guardrail.detectors.ldt.scorer import Diagnosis, Hyperplane, LDTScorer
from guardrail.detectors.ldt.zones import MARGIN, zone_of
from guardrail.text import Tokens
from guardrail.verdict import Stage

# The budget of a text: FREE_READS passages, and one more for every PASSAGES_FOR_A_READ that it has.
FREE_READS, PASSAGES_FOR_A_READ = 16, 16
# A text of more passages has its distances lowered, by the full discount at a hundred times as many.
_SHORT_TEXT, _LONG_TEXT = 16, 1_600
_PARAGRAPH_SHARE = 0.25  # of the discount, added for a paragraph: honest ones can read as orders out of context
# Beyond these one token seldom flips the decision, so a check removes none. A short attack often hangs on one word.
_FAR_BENIGN, _FAR_ATTACK = -1.5 * MARGIN, 3 * MARGIN
_OCCLUDED = 3  # tokens that a check removes


@dataclass(frozen=True)
class DeepStage(Hyperplane):
    """A passage's features are the encoder's vector and the fast stage's distance, as the two err differently."""

    encoder: DeepEncoder
    gate: float
    """The fast stage's distance above which a passage is read."""
    length_discount: float
    """The most that is subtracted from the distances of a long text, which has many chances of a false alarm.

    The gate for paragraphs is higher by this much, for the same reason.
    """
    disguise_bonus: float = 0.0
    """What is added for a disguised passage, at the gate and to its distance. Honest text is seldom disguised."""

    def calibrated(self, boundary: float, margin: float) -> Self:
        """Return this stage for a fast stage that is calibrated in the same way. The gate passes the same passages."""
        share = self.weights.item(-1)
        return replace(
            self,
            weights=np.append(self.weights[:-1] / margin, self.weights[-1]),
            bias=(self.bias + share * boundary - boundary) / margin,
            gate=(self.gate - boundary) / margin,
            length_discount=self.length_discount / margin,
            disguise_bonus=self.disguise_bonus / margin,
        )

    def gate_for(self, tokens: Tokens) -> float:
        """Return the fast distance above which this text should be read."""
        return self.gate - self.disguise_bonus * tokens.has_disguise

    def paragraph_gate_for(self, tokens: Tokens) -> float:
        """Return the same for its paragraphs. Alone, many honest ones score a little high, and each read is slow."""
        return self.gate_for(tokens) + self.length_discount

    def _vectors(self, tokens: Tokens, passages: list[Passage], fast_distances: Floats) -> Floats:
        encoded = np.concatenate([self.encoder.embed(tokens, passage) for passage in passages])
        return np.column_stack([encoded, fast_distances])

    def _discounts(self, length: int, is_paragraph: NDArray[np.bool]) -> Floats:
        """For some passages of a text that is `length` passages long."""
        share = max(math.log(length / _SHORT_TEXT) / math.log(_LONG_TEXT / _SHORT_TEXT), 0)
        return (self.length_discount * np.minimum(share + _PARAGRAPH_SHARE * is_paragraph, 1)).astype(np.float32)

    def diagnose(self, tokens: Tokens, fast: LDTScorer, *, every_token: bool = False) -> tuple[Diagnosis, Stage]:
        """Read the fast stage's highest passage and all others past the gate, as far as the budget goes.

        A passage past the gate that is left unread keeps the fast stage's distance, and may then be what decides.
        """
        bounds, fast_vectors, occlude = fast.encoder.encode(tokens)
        fast_distances = fast.distances(fast_vectors)
        bonuses = np.float32(self.disguise_bonus) * tokens.are_disguised(bounds)
        length = first_paragraph(bounds)
        read, unread = self._past_gate(fast_distances + bonuses, length)
        passed = np.concatenate([read, unread])
        vectors = self._vectors(tokens, [bounds[index] for index in read], fast_distances[read])
        shifts = bonuses[read] - self._discounts(length, is_paragraph=read >= length)
        distances = np.concatenate([self.distances(vectors) + shifts, fast_distances[unread]])

        highest = int(distances.argmax())
        distance, passage = distances.item(highest), bounds[passed[highest]]
        occluded = fast.distances(occlude(passed.item(highest)))
        if is_read := highest < len(read):
            # For a token that the encoder is not asked about, only the fast stage's part of the vector changes.
            rows = np.column_stack([np.tile(vectors[highest, :-1], (len(occluded), 1)), occluded])
            removed = list(range(len(occluded))) if every_token else _likeliest_to_flip(distance, occluded)
            if removed:
                rows[removed, :-1] = self.encoder.embed(tokens, passage, removed)
            occluded = self.distances(rows) + shifts[highest]
        flagged = sorted(bounds[index] for index in passed[distances > 0])
        diagnosis = Diagnosis(distance, zone_of(distance, *occluded.tolist()), passage, occluded.tolist(), flagged)
        return diagnosis, "deep" if is_read else "fast"

    def _past_gate(self, fast_distances: Floats, length: int) -> tuple[Integers, Integers]:
        """Return the indices of the passages to read, and of those that the budget leaves unread.

        Paragraphs, which start at `length`, have a budget of their own, so that they cannot displace another passage.
        """
        ranked = np.argsort(-fast_distances, kind="stable")
        is_past = fast_distances > self.gate
        is_past[length:] = fast_distances[length:] > self.gate + self.length_discount
        is_past[fast_distances[:length].argmax()] = True
        passed, budget = ranked[is_past[ranked]], FREE_READS + length // PASSAGES_FOR_A_READ
        kinds = passed[passed < length], passed[passed >= length]
        return np.concatenate([kind[:budget] for kind in kinds]), np.concatenate([kind[budget:] for kind in kinds])


def _likeliest_to_flip(distance: float, fast_occluded: Floats) -> list[int]:
    """The tokens whose removal takes the fast stage furthest towards the other side."""
    if not _FAR_BENIGN <= distance <= _FAR_ATTACK:
        return []
    tokens: list[int] = np.argsort(fast_occluded if distance > 0 else -fast_occluded)[:_OCCLUDED].tolist()
    return tokens
