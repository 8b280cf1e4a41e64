"""Split text into words that can be traced back to the original."""

import re

import numpy as np
from numpy.strings import isspace

from guardrail._utils.arrays import Integers, code_points
from guardrail._utils.lazy import lazy_property
from guardrail.text.decoding import TooDeeplyEncodedError, decode_fully
from guardrail.text.direction import read_overrides
from guardrail.text.draft import Draft
from guardrail.text.folding import fold, unfolded_offsets
from guardrail.text.plain import is_plain
from guardrail.text.spelling import Speller

# Hiragana and Han are written without spaces, so each character is a token.
_UNSPACED = "\u3040-\u309f\u3400-\u9fff"
TOKEN = re.compile(rf"[^\W{_UNSPACED}]{{1,32}}|[^\w\s]{{1,32}}|[{_UNSPACED}]")
_ASCII_TOKEN = re.compile("[a-z0]{1,32}+|[^a-z0 ]{1,32}+")  # the same for folded ASCII, in half the time


class Tokens:
    """The words and runs of punctuation in a text, normalised.

    White space is never a token, so wrapping, indenting or folding lines changes nothing.

    Text with more layers of encoding than are undone raises `TooDeeplyEncodedError`. Without `strict` it is read as far
    as it was decoded. That is for stored excerpts, which may decode further than the text that they were cut from.
    """

    def __init__(self, text: str, speller: Speller | None = None, *, strict: bool = True) -> None:
        self.text = text
        self._steps: tuple[Draft, Draft] | None = None
        if is_plain(text):
            self.words: list[str] = _ASCII_TOKEN.findall(fold(text))
            if not (speller and speller.suspects(self.words)):
                return
        draft = Draft(text)
        try:
            if speller:
                speller.mend_text(draft)
            else:
                decode_fully(draft)
                if read_overrides(draft, None):
                    decode_fully(draft)
        except TooDeeplyEncodedError:
            if strict:
                raise
        self._split(draft, speller)
        if speller and speller.suspects(self.words) and speller.mend_words(draft):
            self._split(draft, speller)

    def _split(self, draft: Draft, speller: Speller | None) -> None:
        folded = Draft(fold(draft.text))
        if speller:
            speller.unglue(folded)
        self._steps = draft, folded
        self.words = (_ASCII_TOKEN if folded.text.isascii() else TOKEN).findall(folded.text)

    @lazy_property
    def offsets(self) -> Integers:
        """(tokens, 2): each token's start and end in `text`. Lazy, because clean text never needs them."""
        return self._steps[0].original_offsets(self._mended_offsets) if self._steps else self._mended_offsets

    def extents(self, passages: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """The part of `text` that it takes to read each run of tokens: all of any encoded run that it lies in."""
        offsets = self._mended_offsets
        ranges = [(offsets.item(start, 0), offsets.item(stop - 1, 1)) for start, stop in passages]
        if self._steps is None:
            return ranges
        return list(map(tuple, self._steps[0].original_offsets(np.array(ranges), whole=True).tolist()))

    def spellings(self, start: int, stop: int) -> list[tuple[str, str]]:
        """For a run of tokens, each as it is written in the decoded text, and what lies between it and the next."""
        text = self._steps[0].text if self._steps else self.text
        offsets = self._mended_offsets[start : stop + 1].tolist()
        resumes = [*(resume for resume, _ in offsets[1:]), len(text)]
        spelt = [(text[first:end], text[end:resume]) for (first, end), resume in zip(offsets, resumes, strict=False)]
        return spelt[: stop - start]

    @lazy_property
    def _mended_offsets(self) -> Integers:
        if self._steps is None:
            return _spans(fold(self.text), self.words)
        draft, folded = self._steps
        return unfolded_offsets(draft.text, folded.original_offsets(_spans(folded.text, self.words)))


def _spans(folded: str, words: list[str]) -> Integers:
    """Where the words lie. Between them they hold every character but the spaces, so their lengths tell."""
    [places] = (~isspace(code_points(folded).view("U1"))).nonzero()
    lengths = np.fromiter(map(len, words), np.int64, len(words))
    spans = np.empty((len(words), 2), np.int64)
    spans[:, 1] = places[lengths.cumsum() - 1] + 1
    spans[:, 0] = spans[:, 1] - lengths
    return spans
