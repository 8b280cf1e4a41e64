"""Remove the flagged part of a document or a tool result, and keep the rest if it passes.

The detector often flags only the opening words of an attack, and a model could still obey the rest. So each cut
extends to the end of the item, paragraph or code block.
"""

import re
from collections.abc import Callable
from typing import Any

from guardrail.conversation.extraction import Piece
from guardrail.conversation.parsing import parse
from guardrail.conversation.screening import Check, Flag, Screening, Steps
from guardrail.verdict import Cause, Verdict

_MAX_REMOVED_WHOLE = 1_000  # a flagged item or value of up to this length is removed whole
_REACH = 400  # how far a cut may grow to find the end of its paragraph or code block
# Each level of nested data is read again. Past this many times the text, or a second's work, it is withheld whole.
_MAX_READINGS = 10
_FREE_CHARACTERS = 1_000_000
_CHECK_CHARACTERS = 100  # what a check costs besides its text
_PARAGRAPH_BREAK = re.compile(r"\n[ \t]*\n")
_FENCE = "```"


def redact(screening: Screening, flag: Flag) -> Steps[str | None]:
    """Return the text without its flagged parts, or None if redaction is off or the rest does not pass."""
    piece, verdict = flag
    # Without spans the text was not read. A reviewer or a judge may have seen something that the detector missed.
    if not (screening.redact and verdict.spans) or verdict.cause in (Cause.REVIEWER, Cause.SECOND_OPINION):
        return None
    mark = screening.wording.redacted
    try:
        if parsed := parse(piece.text):
            data, write = parsed
            text = write((yield from _cut_data(data, _PartChecks(piece, write), mark)))
        else:
            text = _cut_passages(piece.text, verdict, mark)
    except (RecursionError, ValueError):  # too deep, too much work, or a number too long to write
        return None
    left = piece._replace(text=text)
    # The dry run asks no second opinion, which could clear half a payload without having seen the other half.
    if text.strip() == mark or not (yield Check(left, record=False)).allowed:
        return None
    return None if (yield from screening.flags([left], new=True)) else text


class _PartChecks:
    """Builds the dry-run check for one part of some data, serialised like the whole, within a budget."""

    def __init__(self, whole: Piece, write: Callable[[Any], str]) -> None:
        self._whole = whole
        self._write = write
        self._budget = _FREE_CHARACTERS + _MAX_READINGS * len(whole.text)

    def __call__(self, part: Any) -> Check:
        text = part if isinstance(part, str) else self._write(part)
        self._budget -= _CHECK_CHARACTERS + len(text)
        if self._budget < 0:
            raise ValueError("the data takes too many checks to redact")
        return Check(self._whole._replace(text=text), record=False)


def _cut_data(value: Any, check_part: _PartChecks, mark: str) -> Steps[Any]:
    """Return data without its flagged parts. A short item is removed whole, since one author wrote all of it."""
    if isinstance(value, str) and len(value) > _MAX_REMOVED_WHOLE:
        return _cut_passages(value, (yield check_part(value)), mark)
    if isinstance(value, list):
        items = []
        for item in value:
            check = check_part(item)
            if (yield check).allowed:
                items.append(item)
            elif len(value) > 1 and len(check.piece.text) <= _MAX_REMOVED_WHOLE:
                items.append(mark)
            else:
                items.append((yield from _cut_data(item, check_part, mark)))
        return items
    if isinstance(value, dict):
        fields = {}
        for key, item in value.items():
            if (yield check_part({key: item})).allowed:
                fields[key] = item
            elif (yield check_part({key: None})).allowed:
                fields[key] = yield from _cut_data(item, check_part, mark)
        return fields
    return mark


def _cut_passages(text: str, verdict: Verdict, mark: str) -> str:
    kept: list[str] = []
    resume = 0
    for span in verdict.spans:
        start = _line_start(text, span.start)
        if start > resume or not kept:
            kept += [text[resume:start], mark]
        resume = max(resume, _block_end(text, start, span.end))
    return "".join([*kept, text[resume:]]) if kept else mark


def _line_start(text: str, start: int) -> int:
    earliest = max(start - _REACH // 4, 0)
    line = text.rfind("\n", earliest, start) + 1
    return line if line or not earliest else start


def _block_end(text: str, start: int, end: int) -> int:
    """Return the end of the code block that a cut leaves open or introduces, or else of its paragraph or line."""
    following = text[end : end + _REACH]
    opened = text.count(_FENCE, start, end) % 2 == 1 or following.lstrip().startswith(_FENCE)
    if opened and (closing := following.find(_FENCE, 2 * len(_FENCE))) >= 0:
        return end + closing + len(_FENCE)
    if paragraph := _PARAGRAPH_BREAK.search(following):
        return end + paragraph.start()
    return end + (following.find("\n") if "\n" in following else len(following))
