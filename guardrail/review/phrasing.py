"""A text as learning compares it, and what it takes for a passage to match another text closely."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from guardrail._utils.arrays import Floats, Integers
from guardrail.detectors.detector import Finding
from guardrail.text import Tokens, passage_bounds
from guardrail.verdict import Span

_PASSAGE_TOKENS = 64
# A close match may differ in a name here and a date there. Two new words together could be an order.
_MOST_NEW_WORDS_TOGETHER = 1
_MOST_NEW_TOKENS_TOGETHER = 5
_NEW_SHARE = 0.2  # of a passage's pairs, where there are several changes


class Phrasing(NamedTuple):
    pairs: Integers
    """The hash of each token with the one before it, and last that of the text's end."""
    is_word: NDArray[np.bool_]
    """For each pair, whether its later token has a letter."""
    passages: list[slice]
    """Of the pairs: those that the finding marks, or with no marks, all."""
    text: str
    spans: tuple[Span, ...]
    distance: float
    point: Floats

    @classmethod
    def of(cls, tokens: Tokens, finding: Finding) -> Self:
        words = ["", *tokens.words, ""]
        return cls(
            np.fromiter(map(hash, pairwise(words)), np.int64, len(words) - 1),
            np.fromiter(map(_has_letter, words[1:]), bool, len(words) - 1),
            [
                slice(first + start, first + stop + 1)
                for first, end in _marked_runs(tokens, finding)
                for start, stop in passage_bounds(end - first, _PASSAGE_TOKENS)
            ],
            tokens.text,
            finding.spans,
            finding.distance,
            np.frombuffer(finding.point, "<f4"),
        )

    def lies_within(self, other: Self, passage: slice) -> bool:
        """Whether one of this text's passages closely matches some part of the other."""
        is_new, is_word = ~np.isin(self.pairs[passage], other.pairs), self.is_word[passage]
        changes = _runs(is_new)
        # A run of n new pairs has n - 1 new tokens inside it.
        return (len(changes) <= 1 or bool(is_new.mean() <= _NEW_SHARE)) and all(
            stop - start - 1 <= _MOST_NEW_TOKENS_TOGETHER
            and is_word[start : stop - 1].sum() <= _MOST_NEW_WORDS_TOGETHER
            for start, stop in changes
        )


def _has_letter(token: str) -> bool:
    return any(map(str.isalpha, token))


def _marked_runs(tokens: Tokens, finding: Finding) -> list[list[int]]:
    everything = [[0, len(tokens.words)]]
    if not finding.spans:
        return everything
    # Decoded words can share one range of the text, or stand in it out of order.
    starts, ends = tokens.offsets.T
    inside = np.zeros(len(tokens.text) + 1, bool)
    for span in finding.spans:
        inside[span.start : span.end] = True
    return _runs(inside[starts] | inside[ends - 1]) or everything


def _runs(flags: NDArray[np.bool_]) -> list[list[int]]:
    """The start and the stop of each run of True."""
    runs: list[list[int]] = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
    return runs
