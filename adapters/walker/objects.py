"""The pieces of text in LangChain's messages, documents, tool results and tools."""

import re
from collections.abc import Mapping
from functools import cache
from itertools import filterfalse
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.documents import Document
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langchain_core.tools.base import TOOL_MESSAGE_BLOCK_TYPES
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

from guardrail import Channel, Zone
from guardrail.verdict import is_digest

from .attachments import attachment_piece
from .content import content_pieces, data_pieces, is_handle
from .pieces import Piece, excess, refusal

STAMP_KEYS = ("guardrail_action", "guardrail_zone", "guardrail_distance", "guardrail_digest")
ROLE_CHANNELS = {
    "system": Channel.INSTRUCTIONS,
    "developer": Channel.INSTRUCTIONS,
    "tool": Channel.TOOL,
    "function": Channel.TOOL,
}
BLANK_SCREENSHOT = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg=="
)
"""Stands for one that is withheld."""
_STAMP_WORDS = frozenset({"allow", "redact", *Zone})
_NUMBER = re.compile(r"[-+.e0-9]{1,30}")
_OTHER_FIELDS = ("name", "additional_kwargs", "tool_calls", "invalid_tool_calls", "tool_call_id", "role")
# Keys of a JSON schema that are the same in every tool, and would only dilute its descriptions.
_SCHEMA_WORDS = frozenset(
    """
    type function name description parameters input_schema properties required items anyOf default title enum strict
    additionalProperties object array string integer number boolean null
    """.split()
)
_DESCRIPTIONS: WeakKeyDictionary[type, tuple[str, str, Piece]] = WeakKeyDictionary()


def channel_of(message: BaseMessage) -> Channel:
    return ROLE_CHANNELS.get(role_of(message), Channel.USER)


def role_of(message: Any) -> str:
    """Through a cache, because `isinstance` on pydantic models would be most of the cost of a long history."""
    kind: type = type(message)
    return _role_of_class(kind) or str(message.role)


@cache
def _role_of_class(kind: type) -> str | None:
    if issubclass(kind, ChatMessage):
        return None
    roles = {AIMessage: "assistant", ToolMessage: "tool", FunctionMessage: "function", SystemMessage: "system"}
    return next((role for base, role in roles.items() if issubclass(kind, base)), "user")


def is_decision(message: BaseMessage) -> bool:
    """Whether a person answered in a tool's place. Whoever can forge this mark can send a user's message too."""
    return isinstance(message, ToolMessage) and message.additional_kwargs.get("lc_source") == "hitl_interrupt_decision"


def is_screenshot(message: BaseMessage) -> bool:
    """OpenAI's result of a `computer_call`, whose content is an image or its URL."""
    return isinstance(message, ToolMessage) and message.additional_kwargs.get("type") == "computer_call_output"


def bare_text(message: BaseMessage) -> str | None:
    """A message's content, if that is one string and the message holds nothing else. Most of a history is like that."""
    fields = vars(message)
    return fields["content"] if type(fields["content"]) is str and not any(map(fields.get, _OTHER_FIELDS)) else None


def message_pieces(message: BaseMessage, channel: Channel, source: str | None = None) -> list[Piece]:
    """A message's content, its name and the tool calls that it replays. A tool's artifact is never sent."""
    fields = vars(message)
    if is_screenshot(message) and isinstance(message.content, str):
        image = attachment_piece(message.content, "", channel, is_url=True)._replace(source=source)
        pieces = [] if message.content == BLANK_SCREENSHOT else [image]
    else:
        pieces = content_pieces(message.content, channel, source)
    if message.additional_kwargs:  # each client forwards different keys, so all are read
        pieces += content_pieces(message.additional_kwargs, channel, source)
    names, ids = [message.name, fields.get("role")], [fields.get("tool_call_id")]
    for call in (*fields.get("tool_calls", ()), *fields.get("invalid_tool_calls", ())):
        names.append(call["name"])
        ids.append(call["id"])
        if call["args"]:
            pieces += data_pieces(call["args"], channel)
    if any(names) or any(ids):
        # A name such as `send_email` is an order only in looks, so names are read as instructions.
        pieces += [Piece(name, Channel.INSTRUCTIONS) for name in (*names, *filterfalse(is_handle, ids)) if name]
    return pieces


def document_pieces(document: Document) -> list[Piece]:
    """A document's content, then its metadata if it has any: templates put both in the prompt."""
    source = document.metadata.get("source")
    source = None if source is None or excess(source) else str(source)
    metadata = {key: value for key, value in document.metadata.items() if not (key in STAMP_KEYS and _is_stamp(value))}
    described = [metadata] if is_handle(document.id) else [metadata, document.id]
    descriptions = (piece for data in described if data for piece in data_pieces(data, Channel.DOCUMENT, source))
    return [Piece(document.page_content, Channel.DOCUMENT, source), *descriptions]


def _is_stamp(value: Any) -> bool:
    """Some stores give a number back as a string."""
    text = str(value) if isinstance(value, str | int | float) else ""
    return text in _STAMP_WORDS or is_digest(text) or _NUMBER.fullmatch(text) is not None


def value_pieces(result: Any, tool: str | None) -> list[Piece]:
    """A plain value that a tool returned."""
    is_blocks = isinstance(result, list) and all(map(_is_result_block, result))
    return (content_pieces if is_blocks else data_pieces)(result, Channel.TOOL, tool)


def as_messages(update: Any) -> list[BaseMessage]:
    """An update to a graph's `messages`, in any of the forms that its reducer takes."""
    if not (update and isinstance(update, list | tuple | str | dict | BaseMessage)):
        return []
    return convert_to_messages(update if isinstance(update, list) else [update])


def _is_result_block(item: Any) -> bool:
    """LangChain writes any other list out as JSON."""
    return isinstance(item, Mapping) and item.get("type") in TOOL_MESSAGE_BLOCK_TYPES


def description_piece(tool: Any) -> Piece:
    """Every name, description, default and example in the schema of a tool, in any provider's format."""
    if isinstance(tool, Mapping):
        return _schema_piece(tool)
    if isinstance(tool, BaseModel) and not isinstance(tool, Runnable):  # from a provider's own library
        return _schema_piece(tool.model_dump(exclude_none=True))
    if isinstance(tool, BaseTool) and tool.extras:  # such as examples, which some providers show the model
        return _schema_piece({**convert_to_openai_tool(tool), "extras": tool.extras})
    if not (isinstance(tool, BaseTool) and isinstance(tool.args_schema, type)):
        return _schema_piece(convert_to_openai_tool(tool))
    # Making a schema from a class costs more than all the rest of a model call's screening.
    described = _DESCRIPTIONS.get(tool.args_schema)
    if described is None or described[:2] != (tool.name, tool.description):
        described = tool.name, tool.description, _schema_piece(convert_to_openai_tool(tool))
        _DESCRIPTIONS[tool.args_schema] = described
    return described[2]


def _schema_piece(schema: Mapping[str, Any]) -> Piece:
    if cause := excess(schema):
        return refusal(cause, Channel.INSTRUCTIONS)
    words, stack = [], [schema]
    while stack:
        value: Any = stack.pop()
        if isinstance(value, Mapping):
            stack += reversed([part for item in value.items() for part in item])
        elif isinstance(value, list | tuple):
            stack += reversed(value)
        elif not isinstance(value, int | float | None) and str(value) not in _SCHEMA_WORDS:
            words.append(str(value))
    function = schema.get("function")
    name = (function if isinstance(function, Mapping) else schema).get("name")
    return Piece("\n".join(words), Channel.INSTRUCTIONS, None if name is None else str(name))
