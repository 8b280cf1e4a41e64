"""Treat whatever a chain or a model is invoked with."""

from collections.abc import Mapping
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.prompt_values import ChatPromptValue, PromptValue

from guardrail import Channel

from ..errors import error_for
from ..screening import Screening, Steps, gravest
from ..walker import Piece
from .documents import treat_documents
from .messages import treat_messages

_ROLES = ("human", "user", "ai", "assistant", "system", "developer", "tool", "function")


def treat_input(screening: Screening, value: Any) -> Steps[Any]:
    """The input as the chain may have it, or the same object if it is clean.

    Strings are the user's, and raise when flagged. Other objects are screened once a template has made text of them.
    """
    if isinstance(value, str):
        pieces = [Piece(value, Channel.USER)]
        if flags := (yield from screening.flags(pieces, new=True)):
            raise error_for(gravest(flags))
        screening.admit(pieces)
    elif isinstance(value, PromptValue):
        messages = value.to_messages()
        if (treated := (yield from treat_messages(screening, messages))) is not messages:
            return ChatPromptValue(messages=treated)
    elif isinstance(value, BaseMessage):
        return (yield from treat_messages(screening, [value]))[0]
    elif isinstance(value, Document):
        documents = yield from treat_documents(screening, [value], stamp=False)
        return documents[0] if documents else Document(screening.screen.wording.redacted)
    elif isinstance(value, Mapping):
        items = yield from _each(screening, list(value.values()))
        if items is not None:
            return dict(zip(value, items, strict=True))
    elif isinstance(value, list | tuple) and value:
        return (yield from _sequence(screening, value))
    return value


def _sequence(screening: Screening, items: list[Any] | tuple[Any, ...]) -> Steps[Any]:
    if all(isinstance(item, Document) for item in items):
        return (yield from treat_documents(screening, items, stamp=False))
    if any(map(_is_message, items)) and all(isinstance(item, str) or _is_message(item) for item in items):
        messages = convert_to_messages(items)
        treated = yield from treat_messages(screening, messages)
        return items if treated is messages else treated
    return (yield from _each(screening, items)) or items


def _each(screening: Screening, items: list[Any] | tuple[Any, ...]) -> Steps[list[Any] | None]:
    """The treated items, or None if none changed."""
    treated = []
    for item in items:
        treated.append((yield from treat_input(screening, item)))  # noqa: PERF401 (a comprehension cannot yield)
    return None if all(new is old for new, old in zip(treated, items, strict=True)) else treated


def _is_message(item: Any) -> bool:
    if isinstance(item, Mapping):
        return "content" in item and item.get("role", item.get("type")) in _ROLES
    if isinstance(item, list | tuple):
        return len(item) == 2 and item[0] in _ROLES and isinstance(item[1], str | list)
    return isinstance(item, BaseMessage)
