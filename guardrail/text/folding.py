"""Fold away the differences between characters that a language model reads past.

Each character is folded on its own. That makes folding one `str.translate`, and offsets a running sum of lengths.
"""

import unicodedata

import numpy as np

from guardrail.arrays import Integers, code_points

# Quotes and underscores belong to the format (JSON, repr, YAML, snake_case), not to what the text says.
_SEPARATORS = frozenset("\"'_\\\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb")
_INVISIBLE = frozenset({"Cf", "Mn", "Mc", "Me"})  # format characters and combining marks
_LONGEST_EXPANSION = 4  # U+FDFA decomposes into 18 characters, which would multiply the work for hostile text
_MOST_REMEMBERED = 50_000


class _Foldings(dict[int, str]):
    """A table for `str.translate` that fills as characters are met: all of Unicode would slow start-up."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
        folded = "".join(map(_simplify, decomposed)) if len(decomposed) <= _LONGEST_EXPANSION else character
        if len(self) < _MOST_REMEMBERED:
            self[code] = folded
        return folded


def _simplify(character: str) -> str:
    category = unicodedata.category(character)
    if category in _INVISIBLE:
        return ""
    if category in ("Cc", "Cs") or character in _SEPARATORS:
        return " "
    return "0" if category == "Nd" else character


_FOLDINGS = _Foldings()


def fold(text: str) -> str:
    """Drop case, accents, styling and invisible characters, and make every digit 0."""
    return text.translate(_FOLDINGS)


def unfolded_offsets(text: str, offsets: Integers) -> Integers:
    """Map (start, end) rows of offsets into `fold(text)` back to offsets into `text`."""
    if text.isascii():
        return offsets
    distinct, which = np.unique(code_points(text), return_inverse=True)
    lengths = np.array([len(_FOLDINGS[code]) for code in distinct.tolist()])
    folded_ends = np.cumsum(lengths[which])
    starts, ends = np.searchsorted(folded_ends, offsets, side="right").T
    # An end takes in the accents that follow it, and all of a character whose expansion it falls inside.
    last_characters = np.searchsorted(folded_ends, offsets[:, 1], side="left")
    return np.column_stack([starts, np.maximum(ends, last_characters + 1)])
