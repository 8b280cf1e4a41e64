"""A text that is edited in steps, with a map from its offsets back to those of the original."""

import re
from array import array
from collections.abc import Callable, Iterable

import numpy as np

from guardrail._utils.arrays import Integers
from guardrail.text.folding import beyond_ascii

Replacer = Callable[[re.Match[str]], str | None]
"""Returns the replacement for a match, or None to leave it as it is."""
Edit = tuple[int, int, str]
"""A start, an end, and the text to put between them."""


def shape_table(classes: dict[str, str]) -> bytes:
    """Return a table for `EditedText.shape`. It maps each value's characters to its key, and all others to a dot."""
    names = {member: name for name, members in classes.items() for member in members}
    return "".join(names.get(chr(code), ".") for code in range(256)).encode()


def long_runs(shape: bytes, shortest: bytes) -> list[tuple[int, int]]:
    """Return the start and end of each run of one class in a shape that is at least as long as `shortest`."""
    if (first := shape.find(shortest)) < 0:  # faster than the pattern, and most texts have none
        return []
    return [run.span() for run in re.compile(re.escape(shortest) + b"+").finditer(shape, first)]


class EditedText:
    """The current `text`, and the record of edits that `original_offsets` needs."""

    def __init__(self, text: str) -> None:
        self._steps: list[tuple[array[int], bool]] = []
        self.disguises: list[Integers] = []
        """For each step that undid a disguise, (start, end) rows of what it replaced in the original."""
        self._set_text(text)

    def _set_text(self, text: str) -> None:
        self.text = text
        self.beyond_ascii = beyond_ascii(text)
        """The text's non-ASCII characters. Most texts have few, so searching these is far faster."""
        self._ascii = text.encode("ascii", "replace")

    def shape(self, table: bytes) -> bytes:
        """Return one byte for each character: its class in `table`. A non-ASCII character counts as a question mark.

        Searching this "shape" is far faster than running a regular expression with character classes on the text.
        """
        return self._ascii.translate(table)

    def has_shape(self, table: bytes, classes: bytes) -> bool:
        return self._ascii.translate(table).find(classes) >= 0  # `in` first tries its operand as a number, slowly

    def rewrite(self, pattern: re.Pattern[str], replacer: Replacer, **options: bool) -> bool:
        """Replace each match of the pattern, with the options of `edit`. Return whether anything changed."""
        return self.replace(pattern.finditer(self.text), replacer, **options)

    def replace(self, matches: Iterable[re.Match[str]], replacer: Replacer, **options: bool) -> bool:
        edits = ((*match.span(), text) for match in matches if (text := replacer(match)) is not None)
        return self.edit(edits, **options)

    def edit(self, edits: Iterable[Edit], *, in_order: bool = True, is_disguise: bool = False) -> bool:
        """Apply edits, which must be sorted from left to right. Return whether there were any.

        If `in_order`, offsets inside a replacement map back in proportion. Otherwise they map to all that it replaced.
        `is_disguise` is for a spelling that honest text seldom has, unlike an escape or base64.
        """
        text, parts, resume, length = self.text, [], 0, 0
        anchors = array("q", (0, 0))  # pairs of an offset after this step and the same place before it
        for start, end, replacement in edits:
            parts += [text[resume:start], replacement]
            length += start - resume
            anchors.extend((length, start, length + len(replacement), end))
            length += len(replacement)
            resume = end
        if parts:
            if is_disguise:
                replaced = np.array(anchors[3::2]).reshape(-1, 2)
                self.disguises.append(self.original_offsets(replaced[replaced[:, 0] < replaced[:, 1]]))
            self._set_text("".join([*parts, text[resume:]]))
            anchors.extend((len(self.text), len(text)))
            self._steps.append((anchors, in_order))
        return bool(parts)

    def original_offsets(self, spans: Integers, *, whole: bool = False) -> Integers:
        """Map (start, end) rows back to the original text.

        With `whole`, a span covers all of each replaced run that it touches, unless the run kept its length. This is
        safer: proportion can be far off, as an encoding counts bytes, and a part of a run may not decode.
        """
        for anchors, in_order in reversed(self._steps):
            after, before = np.frombuffer(anchors, np.int64).reshape(-1, 2).T
            parts = np.column_stack([after.searchsorted(spans[:, 0], "right"), after.searchsorted(spans[:, 1])]) - 1
            stretched, widths = (spans - after[parts]) * np.diff(before)[parts], np.diff(after)[parts]
            stretched[:, 1] += widths[:, 1] - 1  # an end is rounded up
            spans = before[parts] + stretched // widths
            if whole or not in_order:  # every second part is a replacement
                is_widened = widths != np.diff(before)[parts] if in_order else parts % 2
                spans = np.where(is_widened, before[parts + np.array([0, 1])], spans)
        return spans
