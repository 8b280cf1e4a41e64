"""Split folded text into tokens.

`TOKEN` defines them. For a long text, it is twice as fast to put spaces between the tokens and call `str.split`.
"""

import re
import string

import numpy as np

from guardrail.text.edits import long_runs, shape_table
from guardrail.text.folding import MAX_REPLACEMENTS, beyond_ascii

# Hiragana and Han are written without spaces, so each character is a token.
_UNSPACED = "\u3040-\u309f\u3400-\u9fff"
_LONGEST = 32
TOKEN = re.compile(rf"[^\W{_UNSPACED}]{{1,{_LONGEST}}}|[^\w\s]{{1,{_LONGEST}}}|[{_UNSPACED}]")
_ASCII_TOKEN = re.compile(f"[a-z0]{{1,{_LONGEST}}}+|[^a-z0 ]{{1,{_LONGEST}}}+")  # the same for ASCII, in half the time
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_NO_LETTER = re.compile(r"\W")
_SHORT_TEXT = 300  # characters, below which a pattern is faster than arrays

_SHAPE = shape_table({"m": string.punctuation, " ": " "})  # of UTF-8, in which all other bytes belong to words
_TOO_LONG = [kind * (_LONGEST + 1) for kind in (b".", b"m")]
# Maps the exclusive or of two neighbours in the shape to a space between a word and a mark, and otherwise to zero.
_GAPS = bytes(ord(" ") * (change == ord(".") ^ ord("m")) for change in range(256))


def split(folded: str) -> list[str]:
    """Return `TOKEN.findall(folded)`."""
    if len(folded) < _SHORT_TEXT or (marks := _rare_marks(folded)) is None:
        return (_ASCII_TOKEN if folded.isascii() else TOKEN).findall(folded)
    data = marked = folded.encode()
    for mark in map(str.encode, marks):
        marked = marked.replace(mark, b"*" * len(mark))
    shape = marked.translate(_SHAPE)
    kinds = np.frombuffer(shape, np.uint8)
    spaced = bytearray(2 * len(data))  # each byte of the text, and then a space or a zero
    spaced[::2] = data
    spaced[1:-1:2] = (kinds[:-1] ^ kinds[1:]).tobytes().translate(_GAPS)
    for too_long in _TOO_LONG:
        for start, end in long_runs(shape, too_long):
            tokens = " ".join(TOKEN.findall(data[start:end].decode()))
            spaced[2 * start : 2 * end] = tokens.encode().ljust(2 * (end - start))
    return spaced.translate(None, b"\0").decode().split()  # folding leaves no zero byte in the text itself


def _rare_marks(folded: str) -> set[str] | None:
    """The characters beyond ASCII that are no part of a word, or None if the text needs the pattern."""
    rare = beyond_ascii(folded)
    if _UNSPACED_CHARACTER.search(rare):
        return None
    marks = set(_NO_LETTER.findall(rare))
    return marks if len(marks) <= MAX_REPLACEMENTS else None
