"""Split text into words that can be traced back to the original."""

import re
from functools import cached_property
from itertools import chain

import numpy as np

from guardrail.arrays import Integers
from guardrail.text.decoding import decode
from guardrail.text.direction import read_overrides
from guardrail.text.draft import Draft
from guardrail.text.folding import fold, unfolded_offsets
from guardrail.text.spelling import Speller

# Hiragana and Han are written without spaces, so each character is a token.
_UNSPACED = "\u3040-\u309f\u3400-\u9fff"
TOKEN = re.compile(rf"[^\W{_UNSPACED}]{{1,32}}|[^\w\s]{{1,32}}|[{_UNSPACED}]")


class Tokens:
    """The words and runs of punctuation in a text, normalised.

    White space is never a token, so wrapping, indenting or folding lines changes nothing.
    """

    def __init__(self, text: str, speller: Speller | None = None) -> None:
        self.text = text
        self._draft = Draft(text)
        if speller:
            speller.mend_text(self._draft)
        else:
            decode(self._draft)
            if read_overrides(self._draft, None):
                decode(self._draft)
        self._split(speller)
        if speller and speller.mend_words(self._draft, self.words):
            self._split(speller)

    def _split(self, speller: Speller | None) -> None:
        self._folded = Draft(fold(self._draft.text))
        if speller:
            speller.unglue(self._folded)
        self.words: list[str] = TOKEN.findall(self._folded.text)

    @cached_property
    def offsets(self) -> Integers:
        """(tokens, 2): each token's start and end in `text`. Lazy, because clean text never needs them."""
        found = map(re.Match.span, TOKEN.finditer(self._folded.text))
        spans = np.fromiter(chain.from_iterable(found), np.int64, 2 * len(self.words)).reshape(-1, 2)
        return self._draft.original_offsets(unfolded_offsets(self._draft.text, self._folded.original_offsets(spans)))
