"""Cut what is flagged from a document or a tool result, and keep the rest if that passes.

The detector finds the words that give an attack away, and those are often only its opening. The rest could still be
obeyed, so every cut goes on to the end of whatever the attacker is likely to have written.
"""

import ast
import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import yaml

from guardrail import Verdict
from guardrail.text import Tokens

from ..screening import Check, Flag, Screening, Steps
from ..walker import Piece, as_text

_LONGEST_PARSED = 200_000  # characters; Python and YAML are slow to parse, so longer ones are cut as plain text
_LONGEST_FIELD = 1_000  # a flagged value of up to this length goes whole
_REACH = 400  # how far a cut may grow to find the end of its paragraph or code block
_PARAGRAPH_BREAK = re.compile(r"\n[ \t]*\n")
_FENCE = "```"


def redact(screening: Screening, flag: Flag) -> Steps[str | None]:
    """The text less its flagged items or passages. None if redaction is off, or if what is left does not pass."""
    piece, verdict = flag
    if not (screening.screen.redact and verdict.spans):
        return None
    mark = screening.screen.wording.redacted
    try:
        if parsed := _parse(piece.text):
            data, write = parsed
            text = write((yield from _cut_data(data, piece, mark)))
        else:
            text = _cut_passages(piece.text, verdict, mark)
    except RecursionError:
        return None
    if text.strip() == mark or (yield from screening.flags([piece._replace(text=text)], new=True)):
        return None
    return text


def _parse(text: str) -> tuple[Any, Callable[[Any], str]] | None:
    """The data in a text that is JSON, a Python repr or YAML, and how to write it again in that form."""
    with suppress(ValueError):
        return json.loads(text), partial(json.dumps, ensure_ascii=False)
    if len(text) > _LONGEST_PARSED:
        return None
    with suppress(ValueError, TypeError, SyntaxError, MemoryError):
        if text.lstrip().startswith(("[", "{")):
            return ast.literal_eval(text), repr
    with suppress(yaml.YAMLError, ValueError):
        # Aliases can make a small text into endless data.
        if not any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.SafeLoader)):
            data = yaml.safe_load(text)
            # Much prose happens to parse as YAML, and would not come back as it was.
            if isinstance(data, list | dict) and Tokens(_as_yaml(data)).words == Tokens(text).words:
                return data, _as_yaml
    return None


def _as_yaml(data: Any) -> str:
    return yaml.safe_dump(data, allow_unicode=True, sort_keys=False)


def _cut_data(value: Any, whole: Piece, mark: str) -> Steps[Any]:
    """Data less its flagged parts. An item of a list goes whole: all of a poisoned e-mail is the attacker's."""
    if isinstance(value, str):
        verdict = yield _trial(value, whole)
        return _cut_passages(value, verdict, mark) if len(value) > _LONGEST_FIELD else mark
    if isinstance(value, list) and len(value) == 1:
        return [(yield from _cut_data(value[0], whole, mark))]
    if isinstance(value, list):
        items = []
        for item in value:
            items.append(item if (yield _trial(item, whole)).allowed else mark)  # noqa: PERF401
        return items
    if isinstance(value, dict):
        fields = {}
        for key, item in value.items():
            if (yield _trial({key: item}, whole)).allowed:
                fields[key] = item
            elif (yield _trial({key: None}, whole)).allowed:
                fields[key] = yield from _cut_data(item, whole, mark)
        return fields
    return mark


def _trial(part: Any, whole: Piece) -> Check:
    return Check(whole._replace(text=as_text(part)), record=False)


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
    """The end of the code block that a cut leaves open or introduces, or else of its paragraph or line."""
    following = text[end : end + _REACH]
    opened = text.count(_FENCE, start, end) % 2 == 1 or following.lstrip().startswith(_FENCE)
    if opened and (closing := following.find(_FENCE, 2 * len(_FENCE))) >= 0:
        return end + closing + len(_FENCE)
    if paragraph := _PARAGRAPH_BREAK.search(following):
        return end + paragraph.start()
    return end + (following.find("\n") if "\n" in following else len(following))
