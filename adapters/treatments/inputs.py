"""Treat whatever a chain is invoked with."""

import re
from collections.abc import Mapping
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.prompt_values import ChatPromptValue, PromptValue

from guardrail import Channel

from ..records import fields_of, with_fields
from ..screening import Screening, Steps
from ..walker import Piece
from ..walker.pieces import excess, refusal
from .documents import treat_documents
from .messages import treat_messages

_ROLES = ("human", "user", "ai", "assistant", "system", "developer", "tool", "function")
_ENCODED_FILE = re.compile(r"(data:[\w/;=+.-]*,)?[A-Za-z0-9+/=]{1000,}")


def treat_input(screening: Screening, value: Any) -> Steps[Any]:
    """The input as the chain may have it, or the same object if it is clean.

    Strings are the user's, and raise when flagged. Other objects, and encoded files, are screened at the model,
    where the template has shown what they are.
    """
    fields = None if isinstance(value, BaseMessage | Document | PromptValue) else fields_of(value)
    if cause := excess(fields or value):
        yield from screening.require_clean([refusal(cause, Channel.USER)])
        return value
    return (yield from (_record if fields else _value)(screening, value))


def _value(screening: Screening, value: Any, *, is_history: bool = False) -> Steps[Any]:
    if isinstance(value, str) and not _ENCODED_FILE.fullmatch(value):
        yield from screening.require_clean([Piece(value, Channel.USER)])
    elif isinstance(value, Mapping):
        return (yield from _record(screening, value))
    elif isinstance(value, list | tuple) and value:
        return (yield from _sequence(screening, value, is_history))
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


def _record(screening: Screening, record: Any) -> Steps[Any]:
    return with_fields(record, (yield from _changes(screening, fields_of(record))))


def _sequence(screening: Screening, items: list[Any] | tuple[Any, ...], is_history: bool) -> Steps[Any]:
    if all(isinstance(item, Document) for item in items):
        return (yield from treat_documents(screening, items, stamp=False))
    if messages := _as_messages(items):
        treated = yield from treat_messages(screening, messages, is_history=is_history)
        return items if treated is messages else treated
    changes = yield from _changes(screening, dict(enumerate(items)))
    return [changes.get(index, item) for index, item in enumerate(items)] if changes else items


def _changes(screening: Screening, values: Mapping[Any, Any]) -> Steps[dict[Any, Any]]:
    changes = {}
    # A message that was blocked has no answer after it, so only its place tells it from a new prompt.
    has_prompt = any(isinstance(value, str) for value in values.values())
    for key, value in values.items():
        is_history = has_prompt and isinstance(key, str) and "history" in key
        if (treated := (yield from _value(screening, value, is_history=is_history))) is not value:
            changes[key] = treated
    return changes


def _as_messages(items: list[Any] | tuple[Any, ...]) -> list[BaseMessage] | None:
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
