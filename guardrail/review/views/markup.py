"""Split hostile text into segments that a page or a terminal can show as they are.

Our offsets count code points and a browser counts UTF-16 units, so offsets never leave this module.
"""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, Literal

from guardrail.review.cases import Case
from guardrail.text.characters import LAYOUT, is_hidden, numbered

_WHITE_SPACE = re.compile(f"[ \r{LAYOUT}]+")
_MAX_NAMED = 3
_LONGEST_LINE = 200


@dataclass(frozen=True, slots=True)
class Segment:
    text: str
    """Printable, but for tabs and line breaks."""
    hidden: str | None = None
    """Set where `text` stands for invisible characters: their names."""
    flagged: bool = False
    magnitude: float | None = None
    """A(z,x), where this is part of a deciding token."""
    change: Literal["added", "removed", "skipped"] | None = None

    def __str__(self) -> str:
        return f"<{self.text}>" if self.hidden else self.text


def segments(text: str, **fields: Any) -> Iterator[Segment]:
    """Yield the text with each run of invisible characters spelt out. `fields` are set on every segment."""
    for hidden, characters in groupby(text.replace("\r\n", "\n"), is_hidden):
        run = "".join(characters)
        yield Segment(_spelt(run), _names(run), **fields) if hidden else Segment(run, **fields)


def highlighted(case: Case) -> list[Segment]:
    """Return a case's text, with its flagged passages and deciding tokens marked."""
    # A token among invisible characters would only cut their one mark into several.
    tokens = [token for token in case.tokens if not all(map(is_hidden, case.text[token.start : token.end]))]
    edges = {edge for span in (*case.passages, *tokens) for edge in (span.start, span.end)}
    passages = iter(sorted(case.passages, key=lambda passage: passage.start))
    passage, found = next(passages, None), list[Segment]()
    for start, end in pairwise(sorted({0, len(case.text), *edges})):
        while passage and passage.end <= start:
            passage = next(passages, None)
        # Tokens overlap where they were decoded from one run of characters.
        magnitudes = (token.magnitude for token in tokens if token.start <= start < token.end)
        flagged = bool(passage and passage.start <= start)
        found += segments(case.text[start:end], flagged=flagged, magnitude=max(magnitudes, key=abs, default=None))
    return found


def visible(text: str) -> str:
    """Return a name or a preview as one printable line of bounded length."""
    runs = groupby(text[:_LONGEST_LINE], lambda character: character in LAYOUT or is_hidden(character))
    line = "".join(f"<{_spelt(''.join(run))}>" if hidden else "".join(run) for hidden, run in runs)
    return f"{line}..." if len(text) > _LONGEST_LINE else line


def preview(case: Case) -> str:
    """Return one line of a case's text, from where its first passage starts."""
    start = case.passages[0].start if case.passages else 0
    return visible(_WHITE_SPACE.sub(" ", case.text[start : start + 10 * _LONGEST_LINE]).strip(" "))


def _spelt(run: str) -> str:
    return f"{len(run):,} invisible" if len(run) > _MAX_NAMED else numbered(run)


def _names(run: str) -> str:
    distinct = list(dict.fromkeys(run))
    names = [unicodedata.name(character, numbered(character)) for character in distinct[:_MAX_NAMED]]
    return ", ".join([*names, "..."] if len(distinct) > _MAX_NAMED else names)
