"""A tool call with the evidence on where it came from, and the text that a reviewer is shown for it."""

import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

from guardrail.verdict import Cause, Span

Range = tuple[int, int]


class Trace(NamedTuple):
    """A passage of untrusted text that is the only origin of one of a call's values, or that asks for its action."""

    value: str
    """The value as the call has it. It is empty if the passage asks for the action."""
    passage: str
    """One line of text."""
    mark: Range | None
    """Where the value is in the passage."""
    source: str | None
    is_request: bool
    """Whether the passage asks for something."""
    is_on_task: bool
    """Whether the passage is about what the user asked for."""
    original: str = ""
    """The whole text that the passage was decoded and cut from."""


class TracedCall(NamedTuple):
    """What the engine needs to decide on a call."""

    name: str
    arguments: str
    """As JSON on one line, with sorted keys."""
    traces: Sequence[Trace] = ()
    unread: Cause | None = None
    """Why the arguments could not be traced."""


class CallDescription(NamedTuple):
    """A call and the passages that it came from, as one text."""

    text: str
    passages: tuple[Span, ...] = ()
    values: tuple[Range, ...] = ()
    """Where the traced values are, in the call and in the passages."""
    originals: frozenset[str] = frozenset()
    """The texts that the passages came from."""


def call_digest(call: TracedCall, subject: str | None, thread: str | None) -> str:
    """Return the digest that a decision on a call is stored under. It differs for each subject and thread."""
    identity = json.dumps([call.name, call.arguments, subject, thread]).encode()
    # No text starts with this byte, so approving a text can never approve a call.
    return hashlib.sha256(b"\xff" + identity).hexdigest()


def describe(call: TracedCall, traces: Sequence[Trace]) -> CallDescription:
    """Write out a call and its traces. Each untrusted part is on one line, so it cannot forge a heading."""
    text = f"Call: {_one_line(call.name)} {call.arguments}"
    values = {
        (start, start + len(each.value)) for each in traces if each.value and (start := text.find(each.value)) >= 0
    }
    starts: dict[tuple[str, str | None], int] = {}
    for trace in traces:
        if (key := (trace.passage, trace.source)) not in starts:
            text += f"\n\nFrom {_one_line(trace.source or 'an unnamed source')}:\n> "
            starts[key] = len(text)
            text += trace.passage
        if trace.mark:
            values.add((starts[key] + trace.mark[0], starts[key] + trace.mark[1]))
    passages = tuple(Span(start=start, end=start + len(passage)) for (passage, _), start in starts.items())
    return CallDescription(text, passages, _outermost(values), frozenset(trace.original for trace in traces))


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _outermost(ranges: set[Range]) -> tuple[Range, ...]:
    """Sort ranges, and drop those that overlap an earlier one, as a host does its URL."""
    kept: list[Range] = []
    for start, end in sorted(ranges, key=lambda each: (each[0], -each[1])):
        if not kept or start >= kept[-1][1]:
            kept.append((start, end))
    return tuple(kept)
