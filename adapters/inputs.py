"""Screen a chain's input and a prompt template's variables. A string gets its channel from its key."""

import re
from collections.abc import Iterator, Mapping
from itertools import filterfalse
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.prompt_values import ChatPromptValue, PromptValue

from guardrail import Channel
from guardrail.conversation.extraction import Piece, exceeded_limit, is_identifier, limit_piece
from guardrail.conversation.screening import Check, Steps

from .documents import document_pieces, screen_documents
from .errors import error_for
from .messages import screen_messages
from .records import fields_of, with_fields
from .screening import RunScreening

_ROLES = ("human", "user", "ai", "assistant", "system", "developer", "tool", "function")
_ENCODED_FILE = re.compile(r"(data:[\w/;=+.-]*,)?[A-Za-z0-9+/=]{1000,}")
_QUESTION_KEYS = ("question", "query", "input")
_DOCUMENT_KEYS = """
    context contexts context_str document documents doc docs retrieved retrieved_context retrieved_docs
    retrieved_documents passages chunks sources search_results page_content summaries
""".split()
# Other variables of a system message hold documents.
_SYSTEM_CHANNELS = {
    **dict.fromkeys((*_QUESTION_KEYS, "history", "chat_history"), Channel.USER),
    **dict.fromkeys(("system", "system_prompt", "instructions", "format_instructions"), Channel.INSTRUCTIONS),
    **dict.fromkeys(("tools", "tool_names", "agent_scratchpad"), Channel.INSTRUCTIONS),  # of classic agents
}


def screen_input(screening: RunScreening, value: Any, channels: Mapping[str, Channel]) -> Steps[Any]:
    """Return the input as the chain may have it, or the same object if it is clean.

    A string is the user's, unless `channels` has its key or a key above it. Other objects and encoded files are
    screened at the model, once the template has shown what they are.

    Raises:
        GuardError: A string, a system message or the new prompt is flagged.
    """
    fields = None if isinstance(value, BaseMessage | Document | PromptValue) else fields_of(value)
    if cause := exceeded_limit(fields or value):
        yield from screening.require_clean([limit_piece(cause, Channel.USER)])
        return value
    screening.begin_input()
    reader = _Input(screening, channels)
    return (yield from (reader.record(value, Channel.USER) if fields else reader.value(value, Channel.USER)))


def screen_variables(screening: RunScreening, template: Any, given: Any, named: Mapping[str, Channel]) -> Steps[None]:
    """Screen the documents among a template's variables. Other text is screened in the prompt that it becomes.

    Args:
        screening: The call's screening.
        template: The template, serialised as a callback is shown it.
        given: The template's input.
        named: What the caller gave as `channels`.
    """
    fields = [each for each, _ in _template_fields(template)]
    if not isinstance(given, Mapping):  # a template with one variable may be given the value alone
        given = dict.fromkeys(fields[0].get("input_variables", [])[:1], given) if fields else {}
    channels = key_channels(template, named)
    bound = {
        key: _deserialised(value)
        for each in reversed(fields)
        for key, value in (each.get("partial_variables") or {}).items()
        if is_screened_when_bound(key, named)
    }
    documents = [piece for key, value in {**bound, **given}.items() for piece in documents_in(value, channels.get(key))]
    if not documents:
        return
    yield from screening.require_clean(documents, admit=True, merged=True)
    # The documents will be removed from the merged prompt, which could break up an attack in the user's question.
    for key in _QUESTION_KEYS:
        if isinstance(given.get(key), str) and channels.get(key, Channel.USER) is Channel.USER:
            question = Piece(given[key], Channel.USER)
            if screening.contains_documents(question) and not (verdict := (yield Check(question))).allowed:
                raise error_for(verdict)


def is_screened_when_bound(key: str, named: Mapping[str, Channel]) -> bool:
    """Return whether a value bound with `partial` gets its key's channel. If not, it is the developer's text."""
    return key in named or key in _DOCUMENT_KEYS


def documents_in(value: Any, channel: Channel | None) -> list[Piece]:
    """Return the text in a template's variable if its channel is one for documents, or else nothing."""
    if channel is not Channel.DOCUMENT and channel is not Channel.TOOL:
        return []
    return [limit_piece(cause, channel)] if (cause := exceeded_limit(value)) else list(_pieces(value, channel))


def key_channels(templates: Any, named: Mapping[str, Channel]) -> dict[str, Channel]:
    """Return the channel of each key that has a known one. Any other key holds the user's text.

    Args:
        templates: One or more prompt templates, serialised as a callback is shown them.
        named: What the caller gave as `channels`.
    """
    system: dict[str, Channel] = {}
    placeholders = {}
    for fields, in_system in _template_fields(templates):
        if "variable_name" in fields:  # a `MessagesPlaceholder`
            placeholders[fields["variable_name"]] = Channel.USER
        elif in_system:
            system |= {key: _SYSTEM_CHANNELS.get(key, Channel.DOCUMENT) for key in fields.get("input_variables", ())}
    return {**system, **dict.fromkeys(_DOCUMENT_KEYS, Channel.DOCUMENT), **placeholders, **named}


def _template_fields(part: Any, *, in_system: bool = False) -> Iterator[tuple[Mapping[str, Any], bool]]:
    """Yield the fields of a serialised template and of those inside it, and whether each is in a system message."""
    if isinstance(part, list):
        for item in part:
            yield from _template_fields(item, in_system=in_system)
    elif isinstance(part, Mapping) and isinstance(fields := part.get("kwargs"), Mapping):
        in_system |= "SystemMessagePromptTemplate" in part["id"] or fields.get("role") in ("system", "developer")
        yield fields, in_system
        yield from _template_fields([fields.get("messages"), fields.get("prompt")], in_system=in_system)


def _deserialised(value: Any) -> Any:
    """Restore the documents in a serialised value. Other objects, such as functions, become None."""
    match value:
        case {"lc": 1, "type": "constructor", "id": [*_, "Document"], "kwargs": fields}:
            return Document(**fields)
        case {"lc": 1}:
            return None
        case dict():
            return {key: _deserialised(item) for key, item in value.items()}
    return list(map(_deserialised, value)) if isinstance(value, list) else value


def _pieces(value: Any, channel: Channel) -> Iterator[Piece]:
    """Yield all the text in a variable that holds documents."""
    if isinstance(value, Document):
        yield from document_pieces(value)
    elif isinstance(value, str):
        yield from [Piece(value, channel)] if _is_text(value) else []
    elif isinstance(value, list | tuple):
        for item in () if _as_messages(value, channel) else value:
            yield from _pieces(item, channel)
    elif isinstance(value, Mapping):
        yield from _pieces([*filterfalse(is_identifier, value), *value.values()], channel)
    elif not isinstance(value, BaseMessage | int | float | None):
        yield Piece(str(value), channel)


def _is_text(value: str) -> bool:
    return bool(value) and not _ENCODED_FILE.fullmatch(value)


class _Input:
    """Walks a chain's input, and rebuilds the containers in which something was withheld."""

    def __init__(self, screening: RunScreening, channels: Mapping[str, Channel]) -> None:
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
            if (screened := (yield from screen_messages(screening, messages))) is not messages:
                return ChatPromptValue(messages=screened)
        elif isinstance(value, BaseMessage):
            return (yield from screen_messages(screening, [value]))[0]
        elif isinstance(value, Document):
            documents = yield from screen_documents(screening, [value], annotate=False)
            return documents[0] if documents else Document(screening.wording.redacted)
        return value

    def record(self, record: Any, channel: Channel) -> Steps[Any]:
        return with_fields(record, (yield from self._changes(fields_of(record), channel)))

    def _sequence(self, items: list[Any] | tuple[Any, ...], channel: Channel, is_history: bool) -> Steps[Any]:
        if all(isinstance(item, Document) for item in items):
            return (yield from screen_documents(self._screening, items, annotate=False))
        if messages := _as_messages(items, channel):
            screened = yield from screen_messages(self._screening, messages, is_history=is_history)
            return items if screened is messages else screened
        changes = yield from self._changes(dict(enumerate(items)), channel)
        return [changes.get(index, item) for index, item in enumerate(items)] if changes else items

    def _changes(self, values: Mapping[Any, Any], channel: Channel) -> Steps[dict[Any, Any]]:
        changes = {}
        # A blocked message has no answer after it, so only its key shows that it is not a new prompt.
        has_prompt = any(isinstance(value, str) for value in values.values())
        for key, value in values.items():
            is_history = has_prompt and isinstance(key, str) and "history" in key
            # A document's author chooses the keys inside it, so they cannot change its channel.
            inner = self._channels.get(key, channel) if channel is Channel.USER else channel
            if (screened := (yield from self.value(value, inner, is_history=is_history))) is not value:
                changes[key] = screened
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
