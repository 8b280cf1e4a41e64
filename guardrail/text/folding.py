"""Normalise ("fold") the differences between characters that a language model ignores, such as case and accents.

Each character is folded on its own. That makes folding a translation by table, and offsets a running sum of lengths.
"""

import unicodedata

import numpy as np

from guardrail._utils.arrays import Integers, code_points

# Quotes and underscores belong to the format (JSON, repr, YAML, snake_case), not to what the text says.
_SEPARATORS = frozenset("\"'_\\\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb")
_INVISIBLE = frozenset({"Cf", "Mn", "Mc", "Me"})  # format characters and combining marks
_MEANINGLESS = frozenset({"Cn", "Co"})  # unassigned, or for private use
MAX_EXPANSION = 4  # U+FDFA decomposes into 18 characters, which would multiply the work for hostile text
_ASCII = bytes(range(128))
MAX_REPLACEMENTS = 64  # distinct characters that are worth replacing one by one, each in a pass over the text


class _Foldings(dict[int, str]):
    """A table for `str.translate` that fills as characters are met: all of Unicode would slow start-up."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if unicodedata.category(character) in _MEANINGLESS:
            return character  # not cached, as there are too many
        decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
        self[code] = "".join(map(_simplify, decomposed)) if len(decomposed) <= MAX_EXPANSION else character
        return self[code]


def _simplify(character: str) -> str:
    category = unicodedata.category(character)
    if category in _INVISIBLE:
        return ""
    if category in ("Cc", "Cs") or character in _SEPARATORS:
        return " "
    return "0" if category == "Nd" else character


_FOLDINGS = _Foldings()
_ASCII_FOLDINGS = bytes.maketrans(_ASCII, _ASCII.decode().translate(_FOLDINGS).encode())


def fold(text: str) -> str:
    """Drop case, accents, styling and invisible characters, and make every digit 0."""
    # Bytes translate many times as fast as characters, and most texts are ASCII or nearly so.
    if text.isascii():
        return text.encode().translate(_ASCII_FOLDINGS).decode()
    data = text.encode("utf-8", "surrogatepass")
    if len(data) > 1.1 * len(text) or len(rare := set(beyond_ascii(text))) > MAX_REPLACEMENTS:
        return text.translate(_FOLDINGS)
    folded = data.translate(_ASCII_FOLDINGS).decode("utf-8", "surrogatepass")
    for character in rare:  # in any order, as folding twice changes nothing
        folded = folded.replace(character, _FOLDINGS[ord(character)])
    return folded


def beyond_ascii(text: str) -> str:
    """Return the text without its ASCII characters."""
    if text.isascii():
        return ""
    return text.encode("utf-8", "surrogatepass").translate(None, _ASCII).decode("utf-8", "surrogatepass")


def unfolded_offsets(text: str, offsets: Integers) -> Integers:
    """Map (start, end) rows of offsets into `fold(text)` back to offsets into `text`."""
    if text.isascii():
        return offsets
    rare_lengths = bytes(map(len, map(_FOLDINGS.__getitem__, map(ord, beyond_ascii(text)))))
    if not rare_lengths.strip(b"\1"):
        return offsets
    lengths = np.ones(len(text), np.int64)
    lengths[code_points(text) >= len(_ASCII)] = np.frombuffer(rare_lengths, np.uint8)
    folded_ends = lengths.cumsum()
    starts, ends = folded_ends.searchsorted(offsets, "right").T
    # An end is extended over the accents after it, and over all of a character that folds to several.
    last_characters = folded_ends.searchsorted(offsets[:, 1], "left")
    return np.column_stack([starts, np.maximum(ends, last_characters + 1)])
