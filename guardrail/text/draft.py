"""A text that is rewritten in steps, and remembers where each part came from."""

import re
from array import array
from collections.abc import Callable, Iterable

import numpy as np

from guardrail._utils.arrays import Integers
from guardrail.text.folding import beyond_ascii

Meaning = Callable[[re.Match[str]], str | None]
"""What a match stands for, or None to leave it as it is."""
Edit = tuple[int, int, str]
"""A start, an end, and the text to put between them."""


def shape_table(classes: dict[str, str]) -> bytes:
    """For `Draft.shape`: the characters of each value become its key, and all others a dot."""
    names = {member: name for name, members in classes.items() for member in members}
    return "".join(names.get(chr(code), ".") for code in range(256)).encode()


class Draft:
    def __init__(self, text: str) -> None:
        self._steps: list[tuple[array[int], bool]] = []
        self._hold(text)

    def _hold(self, text: str) -> None:
        self.text = text
        self.beyond_ascii = beyond_ascii(text)
        """Most texts have few such characters, so a search among them is far shorter than one of the text."""
        self._ascii = text.encode("ascii", "replace")

    def shape(self, table: bytes) -> bytes:
        """The class of each character. One beyond ASCII has the class of a question mark."""
        return self._ascii.translate(table)

    def has_shape(self, table: bytes, classes: bytes) -> bool:
        return self._ascii.translate(table).find(classes) >= 0  # `in` first tries its operand as a number, slowly

    def rewrite(self, pattern: re.Pattern[str], meaning: Meaning, *, in_order: bool = True) -> bool:
        """Replace each match by its meaning, and say whether anything changed."""
        return self.replace(pattern.finditer(self.text), meaning, in_order=in_order)

    def replace(self, matches: Iterable[re.Match[str]], meaning: Meaning, *, in_order: bool = True) -> bool:
        edits = ((*match.span(), text) for match in matches if (text := meaning(match)) is not None)
        return self.edit(edits, in_order=in_order)

    def edit(self, edits: Iterable[Edit], *, in_order: bool = True) -> bool:
        """Make edits, which come from left to right, and say whether there were any.

        Offsets inside a new text are placed in proportion if it is `in_order`, and else cover all that it replaces.
        """
        text, parts, resume, length = self.text, [], 0, 0
        knots = array("q", (0, 0))  # pairs of an offset after this step and the same place before it
        for start, end, replacement in edits:
            parts += [text[resume:start], replacement]
            length += start - resume
            knots.extend((length, start, length + len(replacement), end))
            length += len(replacement)
            resume = end
        if parts:
            self._hold("".join([*parts, text[resume:]]))
            knots.extend((len(self.text), len(text)))
            self._steps.append((knots, in_order))
        return bool(parts)

    def original_offsets(self, spans: Integers, *, whole: bool = False) -> Integers:
        """Map (start, end) rows back to the first text.

        With `whole`, they take in all of each replaced run that they touch, unless it kept its length. Proportion can
        be far off, as an encoding counts bytes, and a part of a run may not decode.
        """
        for knots, in_order in reversed(self._steps):
            after, before = np.frombuffer(knots, np.int64).reshape(-1, 2).T
            parts = np.column_stack([after.searchsorted(spans[:, 0], "right"), after.searchsorted(spans[:, 1])]) - 1
            stretched, widths = (spans - after[parts]) * np.diff(before)[parts], np.diff(after)[parts]
            stretched[:, 1] += widths[:, 1] - 1  # an end is rounded up
            spans = before[parts] + stretched // widths
            if whole or not in_order:  # every second part is a replacement
                is_widened = widths != np.diff(before)[parts] if in_order else parts % 2
                spans = np.where(is_widened, before[parts + np.array([0, 1])], spans)
        return spans
