"""Cut out the part of a text that a case stores, and locate the passages and deciding tokens in it."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from guardrail.detectors.detector import Finding
from guardrail.review.cases import Case
from guardrail.review.masking import masked
from guardrail.verdict import Span, widened

CONTEXT_CHARACTERS = 200
_MASK_REACH = 300  # characters
_GAP = "\n[...]\n"
_MAX_FOUND = 1_000  # ranges, as each takes a search of the text. A case of the default size has fewer.

_Range = TypeVar("_Range", bound=Span)


def excerpt(text: str, finding: Finding, *, is_held: bool, is_whole: bool = False) -> dict[str, Any]:
    """Return a case's `text`, `passages` and `tokens`.

    The text is the finding's passages, with secrets masked. If the text `is_held`, they come with some context.
    With `is_whole`, nothing is cut.
    """
    spans = finding.spans or [Span(start=0, end=CONTEXT_CHARACTERS)]  # safely benign text has no passage
    windows: Sequence[Span] = widened(spans, CONTEXT_CHARACTERS) if is_held else spans
    if is_whole:
        windows = [Span(start=0, end=len(text))]
    passages = _within(windows, ((span.start, span.end) for span in finding.spans))
    tokens = _within(windows, finding.deciding)
    return {
        "text": _GAP.join(_masked_part(text, window, is_held) for window in windows),
        "passages": [{"start": start, "end": end} for start, end in passages],
        "tokens": [{"start": start, "end": end, "magnitude": magnitude} for start, end, magnitude in tokens],
    }


def with_text(case: Case, text: str) -> Case:
    """Return the case with a scrubbed text. Passages and tokens whose wording is gone are dropped."""
    if text == case.text:
        return case
    ranges = {"passages": _found(case.passages, case.text, text), "tokens": _found(case.tokens, case.text, text)}
    return Case.model_validate(vars(case) | ranges | {"text": text, "point": case.point if text else b""})


def _masked_part(text: str, window: Span, is_held: bool) -> str:
    """Mask a window together with its surroundings. The cut may split a secret, or separate it from its name."""
    first = max(window.start - _MASK_REACH, 0)
    return masked(text[first : window.end + _MASK_REACH], is_held=is_held)[window.start - first : window.end - first]


def _within(windows: Sequence[Span], ranges: Iterable[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Convert sorted ranges of the original text to ranges of the joined windows."""
    moved, index, shift = [], 0, windows[0].start
    for start, end, *rest in ranges:
        while index + 1 < len(windows) and start >= windows[index + 1].start:
            shift += windows[index + 1].start - windows[index].end - len(_GAP)
            index += 1
        if windows[index].start <= start and end <= windows[index].end:
            moved.append((start - shift, end - shift, *rest))
    return moved


def _found(ranges: Sequence[_Range], old: str, new: str) -> list[_Range]:
    found = []
    for span in ranges[:_MAX_FOUND]:
        wording = old[span.start : span.end]
        # The same occurrence, counted from the start, as a short token may be in the text many times.
        before = new.split(wording, old.count(wording, 0, span.start) + 1) if wording else []
        if len(before) > 1:
            end = len(new) - len(before[-1])
            found.append(span.model_copy(update={"start": end - len(wording), "end": end}))
    return found
