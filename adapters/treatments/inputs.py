"""Treat whatever a chain is invoked with."""

import re
from collections.abc import Iterator, Mapping
from itertools import filterfalse
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.prompt_values import ChatPromptValue, PromptValue

from guardrail import Channel

from ..records import fields_of, with_fields
from ..screening import Screening, Steps
from ..walker import Piece, document_pieces
from ..walker.content import is_handle
from ..walker.pieces import excess, refusal
from ..walker.variables import QUESTION_KEYS
from .documents import treat_documents
from .messages import treat_messages

_ROLES = ("human", "user", "ai", "assistant", "system", "developer", "tool", "function")
_ENCODED_FILE = re.compile(r"(data:[\w/;=+.-]*,)?[A-Za-z0-9+/=]{1000,}")


def treat_input(screening: Screening, value: Any, channels: Mapping[str, Channel]) -> Steps[Any]:
    """The input as the chain may have it, or the same object if it is clean.

    A string raises when flagged. It is the user's, unless `channels` has its key or one above it. Other objects, and
    encoded files, are screened at the model, where the template has shown what they are.
    """
    fields = None if isinstance(value, BaseMessage | Document | PromptValue) else fields_of(value)
    if cause := excess(fields or value):
        yield from screening.require_clean([refusal(cause, Channel.USER)])
        return value
    screening.begin_input()
    reader = _Input(screening, channels)
    return (yield from (reader.record(value, Channel.USER) if fields else reader.value(value, Channel.USER)))


def screen_variables(
    screening: Screening, variables: Mapping[Any, Any], channels: Mapping[str, Channel]
) -> Steps[None]:
    """Screen the documents among a template's variables. Other text is screened in the prompt that it makes."""
    if documents := list(_variable_pieces(variables, channels)):
        yield from screening.require_clean(documents, admit=True, merged=True)
        asked = (variables.get(key) for key in QUESTION_KEYS if channels.get(key, Channel.USER) is Channel.USER)
        yield from screening.require_whole(text for text in asked if isinstance(text, str))


def _variable_pieces(variables: Mapping[Any, Any], channels: Mapping[str, Channel]) -> Iterator[Piece]:
    for key, value in variables.items():
        if (channel := channels.get(key, Channel.USER)) in (Channel.DOCUMENT, Channel.TOOL):
            yield from [refusal(cause, channel)] if (cause := excess(value)) else _pieces(value, channel)


def _pieces(value: Any, channel: Channel) -> Iterator[Piece]:
    if isinstance(value, Document):
        yield from document_pieces(value)
    elif isinstance(value, str):
        yield from [Piece(value, channel)] if _is_text(value) else []
    elif isinstance(value, list | tuple):
        for item in () if _as_messages(value, channel) else value:
            yield from _pieces(item, channel)
    elif isinstance(value, Mapping):
        yield from _pieces([*filterfalse(is_handle, value), *value.values()], channel)
    elif not isinstance(value, BaseMessage | int | float | None):
        yield Piece(str(value), channel)


def _is_text(value: str) -> bool:
    return bool(value) and not _ENCODED_FILE.fullmatch(value)


class _Input:
    def __init__(self, screening: Screening, channels: Mapping[str, Channel]) -> None:
        self._screening = screening
        self._channels = channels

    def value(self, value: Any, channel: Channel, *, is_history: bool = False) -> Steps[Any]:
        screening = self._screening
        if isinstance(value, str) and _is_text(value):
            yield from screening.require_clean([Piece(value, channel)], admit=True, merged=True)
        elif isinstance(value, Mapping):
            return (yield from self.record(value, channel))
        elif isinstance(value, list | tuple) and value:
            return (yield from self._sequence(value, channel, is_history))
        elif isinstance(value, PromptValue):
            messages = value.to_messages()
            if (treated := (yield from treat_messages(screening, messages))) is not messages:
                return ChatPromptValue(messages=treated)
        elif isinstance(value, BaseMessage):
            return (yield from treat_messages(screening, [value]))[0]
        elif isinstance(value, Document):
            documents = yield from treat_documents(screening, [value], stamp=False)
            return documents[0] if documents else Document(screening.screen.wording.redacted)
        return value

    def record(self, record: Any, channel: Channel) -> Steps[Any]:
        return with_fields(record, (yield from self._changes(fields_of(record), channel)))

    def _sequence(self, items: list[Any] | tuple[Any, ...], channel: Channel, is_history: bool) -> Steps[Any]:
        if all(isinstance(item, Document) for item in items):
            return (yield from treat_documents(self._screening, items, stamp=False))
        if messages := _as_messages(items, channel):
            treated = yield from treat_messages(self._screening, messages, is_history=is_history)
            return items if treated is messages else treated
        changes = yield from self._changes(dict(enumerate(items)), channel)
        return [changes.get(index, item) for index, item in enumerate(items)] if changes else items

    def _changes(self, values: Mapping[Any, Any], channel: Channel) -> Steps[dict[Any, Any]]:
        changes = {}
        # A message that was blocked has no answer after it, so only its place tells it from a new prompt.
        has_prompt = any(isinstance(value, str) for value in values.values())
        for key, value in values.items():
            is_history = has_prompt and isinstance(key, str) and "history" in key
            # The keys inside a document are its author's to choose.
            inner = self._channels.get(key, channel) if channel is Channel.USER else channel
            if (treated := (yield from self.value(value, inner, is_history=is_history))) is not value:
                changes[key] = treated
        return changes


def _as_messages(items: list[Any] | tuple[Any, ...], channel: Channel) -> list[BaseMessage] | None:
    if channel in (Channel.DOCUMENT, Channel.TOOL) and not any(isinstance(item, BaseMessage) for item in items):
        return None  # rows of data cannot give themselves a role
    if not (any(map(_is_message, items)) and all(isinstance(item, str) or _is_message(item) for item in items)):
        return None
    try:
        return convert_to_messages(items)
    except (KeyError, ValueError):  # data that only looks like messages
        return None


def _is_message(item: Any) -> bool:
    match item:
        case {"role": str(role), "content": _} | {"type": str(role), "content": _} | [str(role), str() | list()]:
            return role in _ROLES
    return isinstance(item, BaseMessage)
