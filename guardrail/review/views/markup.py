"""Split hostile text into segments that a page or a terminal can show as they are.

Our offsets count code points and a browser counts UTF-16 units, so offsets never leave this module.
"""

import re
import unicodedata
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, Literal

from guardrail.review.cases import Case
from guardrail.review.search import matches
from guardrail.text.characters import LAYOUT, is_hidden, numbered

_WHITE_SPACE = re.compile(f"[ \r{LAYOUT}]+")
_LONG_GAP = re.compile(f"[ {LAYOUT}]{{4,}}")
_MAX_BLANK_LINES = 2
_MAX_SPACES = 60
_MAX_MATCHES = 200
_BEFORE_MATCH = 30  # characters
_MAX_NAMED = 3
_LONGEST_LINE = 200


@dataclass(frozen=True, slots=True)
class Segment:
    text: str
    """Printable, but for tabs and line breaks."""
    hidden: str | None = None
    """Set where `text` stands for invisible characters or much white space: their names."""
    flagged: bool = False
    matched: bool = False
    """Whether this is what the reviewer searched for."""
    magnitude: float | None = None
    """A(z,x), where this is part of a deciding token."""
    traced: bool = False
    """Whether this is a value that a held call took from a passage."""
    change: Literal["added", "removed", "skipped"] | None = None

    def __str__(self) -> str:
        return f"<{self.text}>" if self.hidden else self.text


def segments(text: str, **fields: Any) -> Iterator[Segment]:
    """Yield the text with each run of invisible characters spelt out, and long gaps cut. `fields` are set on each."""
    for hidden, characters in groupby(text.replace("\r\n", "\n"), is_hidden):
        run = "".join(characters)
        if hidden:
            yield Segment(_spelt(run), _names(run), **fields)
        else:
            yield from _without_long_gaps(run, fields)


def highlighted(case: Case, search: str | None = None) -> list[Segment]:
    """Return a case's text, with its flagged passages, its deciding tokens and the matches of a search marked."""
    match_edges = [edge for match in matches(search, case.text)[:_MAX_MATCHES] for edge in match]
    # A token among invisible characters would only cut their one mark into several.
    tokens = [token for token in case.tokens if not all(map(is_hidden, case.text[token.start : token.end]))]
    edges = {edge for span in (*case.passages, *tokens) for edge in (span.start, span.end)}
    passages = iter(sorted(case.passages, key=lambda passage: passage.start))
    passage, found = next(passages, None), list[Segment]()
    for start, end in pairwise(sorted({0, len(case.text), *edges, *match_edges})):
        while passage and passage.end <= start:
            passage = next(passages, None)
        # Tokens overlap where they were decoded from one run of characters.
        magnitudes = (token.magnitude for token in tokens if token.start <= start < token.end)
        flagged = bool(passage and passage.start <= start)
        magnitude = max(magnitudes, key=abs, default=None)
        marks = {"traced": magnitude is not None} if case.is_call else {"magnitude": magnitude}
        found += segments(case.text[start:end], flagged=flagged, matched=bisect(match_edges, start) % 2 == 1, **marks)
    return found


def around_match(text: str, search: str | None) -> list[Segment]:
    """Return one line of a text with the first match of a search marked, or nothing if there is no match."""
    if not (found := matches(search, text)):
        return []
    start, end = found[0]
    first = max(start - _BEFORE_MATCH, 0)
    parts = ("..." * (first > 0) + text[first:start], text[start:end], text[end : end + _LONGEST_LINE])
    return [Segment(visible(_WHITE_SPACE.sub(" ", part)), matched=n == 1) for n, part in enumerate(parts)]


def visible(text: str) -> str:
    """Return a name or a preview as one printable line of bounded length."""
    runs = groupby(text[:_LONGEST_LINE], lambda character: character in LAYOUT or is_hidden(character))
    line = "".join(f"<{_spelt(''.join(run))}>" if hidden else "".join(run) for hidden, run in runs)
    return f"{line}..." if len(text) > _LONGEST_LINE else line


def preview(case: Case) -> str:
    """Return one line of a case's text, from where its first passage starts. A call's starts with the call."""
    start = case.passages[0].start if case.passages and not case.is_call else 0
    return visible(_WHITE_SPACE.sub(" ", case.text[start : start + 10 * _LONGEST_LINE]).strip(" "))


def _without_long_gaps(text: str, fields: dict[str, Any]) -> Iterator[Segment]:
    """Replace white space that would push the rest of a text off the screen with a mark that counts it."""
    resume = 0
    for gap in _LONG_GAP.finditer(text):
        blank_lines = gap[0].count("\n") - 1
        if blank_lines > _MAX_BLANK_LINES or len(gap[0].expandtabs(4)) > _MAX_SPACES:
            edge = "\n" if "\n" in gap[0] else " "
            size = f"{blank_lines:,} blank lines" if blank_lines > _MAX_BLANK_LINES else f"{len(gap[0]):,} spaces"
            yield Segment(text[resume : gap.start()] + edge, **fields)
            yield Segment(size, "White space, shortened", **fields)
            yield Segment(edge, **fields)
            resume = gap.end()
    if resume < len(text):
        yield Segment(text[resume:], **fields)


def _spelt(run: str) -> str:
    return f"{len(run):,} invisible" if len(run) > _MAX_NAMED else numbered(run)


def _names(run: str) -> str:
    distinct = list(dict.fromkeys(run))
    names = [unicodedata.name(character, numbered(character)) for character in distinct[:_MAX_NAMED]]
    return ", ".join([*names, "..."] if len(distinct) > _MAX_NAMED else names)
