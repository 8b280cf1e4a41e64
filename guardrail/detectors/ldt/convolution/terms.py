"""The convolution, word by word. A window's response is the sum of one term from each of its words.

A word's terms are the same wherever it stands, so they are worked out once for a text, and for common words once for
good.
"""

from collections.abc import Iterable
from itertools import count, islice
from weakref import WeakValueDictionary

from guardrail._utils.arrays import Floats, aligned, aligned_empty
from guardrail.detectors.ldt.convolution.lexicon import Lexicon
from guardrail.detectors.ldt.convolution.pooling import REACH, WIDTH

SILENCE = -1e30  # no other term can bring a window's response back from this
NOTHING = 0
"""The place of what lies beyond the text. It adds nothing, and silences a window that is centred on it."""

_COMMON_WORDS = 4096  # three quarters of an English text's distinct words, in 16 MB
_WORDS_AT_ONCE = 128  # while those are worked out, so that they are not in memory twice


class Terms:
    def __init__(self, lexicon: Lexicon, filters: Floats, bias: Floats) -> None:
        self._lexicon = lexicon
        self._filters = aligned(filters)[:, None]
        self._bias = bias
        self._place_of = dict(zip(islice(lexicon.rows, _COMMON_WORDS), count(NOTHING + 1)))
        common = list(self._place_of)
        self._common = aligned_empty(WIDTH * (1 + len(common)) * len(bias)).reshape(WIDTH, -1, len(bias))
        self._common[:, NOTHING] = 0
        self._common[REACH, NOTHING] = SILENCE
        for start in range(0, len(common), _WORDS_AT_ONCE):
            self._common[:, 1 + start :][:, :_WORDS_AT_ONCE] = self._convolve(common[start : start + _WORDS_AT_ONCE])

    @classmethod
    def shared(cls, lexicon: Lexicon, filters: Floats, bias: Floats) -> "Terms":
        """The heads of a model have the same filters, and so need one table between them."""
        key = lexicon, filters.tobytes(), bias.tobytes()
        return _IN_USE.get(key) or _IN_USE.setdefault(key, cls(lexicon, filters, bias))

    def look_up(self, words: Iterable[str]) -> tuple[list[int], Floats | None]:
        """A place for each word, and the terms of those that are not common, whose places count down from -1."""
        place_of = self._place_of.get
        rare: dict[str, int] = {}
        places = [place_of(word) or rare.setdefault(word, ~len(rare)) for word in words]
        return places, self._convolve(list(rare)) if rare else None

    def gather(self, places: list[int], rare: Floats | None, out: Floats | None = None) -> Floats:
        """(WIDTH, places, filters): what each word adds to a window in which it has each position."""
        terms: Floats = self._common.take(places, 1, out, "clip")
        if rare is not None:
            for index, place in enumerate(places):
                if place < 0:
                    terms[:, index] = rare[:, ~place]
        return terms

    def _convolve(self, words: list[str]) -> Floats:
        """(WIDTH, words, filters)."""
        # One product for each word. In one for all, BLAS would start threads, and round a word by its place among them.
        terms: Floats = (self._lexicon.vectors(words)[:, None] @ self._filters)[:, :, 0]
        terms[REACH] += self._bias
        return terms


_IN_USE = WeakValueDictionary[tuple[Lexicon, bytes, bytes], Terms]()
