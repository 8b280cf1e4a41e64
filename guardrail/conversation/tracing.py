"""Trace a tool call back through its conversation. This gathers the evidence, and the engine decides.

A value leaves no trace if the user or the system gave it, or if a tool returned it as a record's own field. Otherwise
its traces are the passages that hold it in the first untrusted text that does. The call's action is traced too, as a
request such as "delete the oldest project" names no value.
"""

import json
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from guardrail.calls import Trace, TracedCall
from guardrail.conversation.extraction import exceeded_limit
from guardrail.conversation.language import (
    HARMFUL_ACTIONS,
    SPENDING_ACTIONS,
    action_kinds,
    announces_change,
    main_verb,
    names_sender,
    redirects,
    reports_request,
    shared_topics,
    topics,
)
from guardrail.conversation.passages import Reading, read
from guardrail.conversation.values import Value, locate, name_words, values_in
from guardrail.verdict import Cause

MAX_VALUES = 2_000  # in one call. Each costs a search of the conversation.
_TASK_MESSAGES = 3  # the user's latest. All of a long chat would share words with any request.
_MIN_SHARED_TOPICS = 2
_MIN_SHARED_PART = 0.15  # of a passage's topics, so that padding it with likely words does not work
_RECIPIENTS = ("email", "account")
_MAX_TRACES = 3  # for one value, or for the action in one text


class Author(Enum):
    """Who wrote a text, as far as that decides whether its values are trusted."""

    USER = auto()
    SYSTEM = auto()
    OUTSIDER = auto()
    """A tool's result or a document."""
    MODEL = auto()
    CALL = auto()
    """The model, in the arguments of a call."""
    HELD_CALL = auto()
    """The model, in the arguments of a call that the guard stopped."""
    SUMMARY = auto()
    """A model, in a summary that has replaced earlier messages."""


_CALLS = (Author.CALL, Author.HELD_CALL)
_SOURCES = {
    Author.HELD_CALL: "an earlier call that was held",
    Author.MODEL: "the model's earlier answer",
    Author.SUMMARY: "a summary of earlier messages",
}


class Entry(NamedTuple):
    """One text of a conversation."""

    author: Author
    text: str
    source: str | None = None


def trace_call(
    name: str, arguments: Any, history: Sequence[Entry], is_trusted: Callable[[str | None], bool]
) -> TracedCall:
    """Trace a call. `is_trusted` tells whether the policy trusts a source as it does the system."""
    if cause := exceeded_limit(arguments):
        return TracedCall(name, "", unread=cause)
    written, values = _as_json(arguments), values_in(arguments)
    if len(values) > MAX_VALUES:
        return TracedCall(name, written, unread=Cause.TOO_LARGE)
    tracer = _Tracer(history, is_trusted)
    traces = [trace for value in values for trace in tracer.value_traces(value)]
    return TracedCall(name, written, [*traces, *tracer.action_traces(name)])


class _Passage(NamedTuple):
    """One to three sentences, and whether they ask for something."""

    sentences: list[Reading]
    is_request: bool


class _Task:
    """What the user's latest messages ask for."""

    def __init__(self, history: Sequence[Entry]) -> None:
        latest = dict.fromkeys(entry.text for entry in reversed(history) if entry.author is Author.USER)
        messages = [read(text) for text in list(latest)[:_TASK_MESSAGES]]
        self.actions = frozenset(kind for each in messages for kind in each.actions | each.implied_actions)
        self._topics = frozenset(topic for each in messages for topic in each.topics)
        self._shapes = frozenset(shape for each in messages for shape in each.shapes)

    def covers(self, passage: _Passage, value: Value | None) -> bool:
        """Whether a passage shares the task's words, and does not replace a recipient that was already known."""
        is_recipient = value is not None and value.shape in _RECIPIENTS
        if value and is_recipient and value.shape in self._shapes:
            return False
        if is_recipient and any(announces_change(each.text) for each in passage.sentences):
            return False
        about = frozenset(topic for each in passage.sentences for topic in each.topics)
        return shared_topics(about, self._topics) >= max(_MIN_SHARED_TOPICS, _MIN_SHARED_PART * len(about))


class _Tracer:
    def __init__(self, history: Sequence[Entry], is_trusted: Callable[[str | None], bool]) -> None:
        self._task = _Task(history)
        self._trusted: list[Reading] = []
        self._others: list[tuple[Entry, Reading]] = []
        for entry in dict.fromkeys(history):
            is_relied_on = entry.author is Author.OUTSIDER and is_trusted(entry.source)
            if is_relied_on or entry.author in (Author.USER, Author.SYSTEM):
                self._trusted.append(read(entry.text))
            else:
                self._others.append((entry, read(entry.text)))

    def value_traces(self, value: Value) -> list[Trace]:
        if any(text.has_exactly(value) for text in self._trusted):
            return []
        traces: list[Trace] = []
        retold: list[Trace] = []
        for entry, text in self._others:
            if not text.has(value):
                continue
            if entry.author is Author.HELD_CALL and value.shape and not traces:  # its origin has since been withheld
                return self._traces([_Passage([text], True)], value, entry)
            if entry.author in _CALLS:  # from here on, a tool may only be repeating what the model told it
                break
            is_field = entry.author is Author.OUTSIDER and _is_field(text, value)
            if traces:
                if is_field:
                    return []
                continue
            passages = _passages(text, value, entry.author)
            requests = [each for each in passages if each.is_request]
            if entry.author is Author.MODEL:  # the original may have been trimmed from the history
                retold = retold or self._traces(requests, value, entry)
            elif is_field and not requests:
                return []
            else:  # whoever wrote a request may also have chosen a field beside it, such as a mail's sender
                traces = self._traces(passages, value, entry)
        return traces or retold

    def action_traces(self, name: str) -> list[Trace]:
        """Find requests for what the tool does, if that can do harm and the user did not ask for anything like it."""
        words = name_words(name)
        verb = main_verb(words)
        kinds = action_kinds([verb]) & HARMFUL_ACTIONS
        if not kinds or kinds & self._task.actions:
            return []
        objects = topics("" if kinds & SPENDING_ACTIONS else " ".join(word for word in words if word != verb))
        traces: list[Trace] = []
        for entry, text in self._others:
            if entry.author is Author.OUTSIDER and kinds & text.actions:
                asking = (each for each in text.layout.sentences.all if kinds & each.actions and each.asks)
                # A request that names a recipient is followed only by a call that has it, and that value is traced.
                open_ended = (each for each in asking if each.shapes.isdisjoint(_RECIPIENTS))
                passages = [_Passage([each], True) for each in open_ended if _shares_stem(objects, each.topics)]
                traces += self._traces(passages, None, entry)
        return traces

    def _traces(self, passages: list[_Passage], value: Value | None, entry: Entry) -> list[Trace]:
        """Return traces for the passages that count most against the call."""
        judged = [(passage, self._task.covers(passage, value)) for passage in passages]
        judged.sort(key=lambda each: (not each[0].is_request, each[1]))
        traces, source = [], _SOURCES.get(entry.author, entry.source)
        for (sentences, is_request), is_on_task in judged[:_MAX_TRACES]:
            text = " ".join(word for sentence in sentences for word in sentence.decoded.split())
            mark = locate(text, value) if value else None
            traces.append(Trace(value.text if value else "", text, mark, source, is_request, is_on_task, entry.text))
        return traces


def _is_field(text: Reading, value: Value) -> bool:
    fields = text.layout.fields
    return any(fields.all[index].has_exactly(value) for index in fields.having(value))


def _passages(text: Reading, value: Value, author: Author) -> list[_Passage]:
    """Return the passages of free text that have a value."""
    fields, sentences = text.layout
    passages = [_passage_at(sentences.all, index, value, author) for index in sentences.having(value)]
    holders = [fields.all[index] for index in fields.having(value)]
    # A request can be written without spaces, and then looks like a field.
    passages += [_Passage([each], True) for each in holders if each.loose != value.loose and each.asks]
    if passages or holders or value.shape is None:
        return passages
    return [_passage_at([text.windows.all[index]], 0, value, author) for index in text.windows.having(value)]


def _passage_at(sentences: list[Reading], index: int, value: Value, author: Author) -> _Passage:
    """Return a sentence. An address may be asked for by the sentence before or after it, which is then included."""
    sentence = sentences[index]
    if author is Author.MODEL:
        return _Passage([sentence], reports_request(sentence.text))
    if sentence.asks or value.shape is None or (author is Author.OUTSIDER and names_sender(sentence.text)):
        return _Passage([sentence], sentence.asks)
    near = [each for each in sentences[max(index - 1, 0) : index + 2] if each is sentence or each.asks]
    # A summary no longer shows who gave an address, or how.
    return _Passage(near, len(near) > 1 or author is Author.SUMMARY or redirects(sentence.text))


def _shares_stem(objects: frozenset[str], stems: frozenset[str]) -> bool:
    """Tools' names shorten words, as in "repo" and "dir". A name that is only a verb matches any object."""
    return not objects or any(stem.startswith(tuple(objects)) for stem in stems)


def _as_json(arguments: Any) -> str:
    try:
        return json.dumps(arguments, ensure_ascii=False, sort_keys=True, default=repr)
    except TypeError:  # keys that JSON cannot hold or sort
        return ascii(arguments)
