"""Find the text in an MCP server's messages, and give each piece its channel.

Servers and protocol versions add fields. So this module lists only what is *not* text, and reads everything else.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from guardrail.channels import Channel
from guardrail.conversation.extraction import (
    CONTENT_BLOCKS,
    Piece,
    content_pieces,
    data_pieces,
    is_identifier,
    schema_piece,
    string_at,
)

Fields = Mapping[str, Any]

# These fields steer the client, and no model is shown them. A value that could be a sentence is read all the same.
_SETTING_KEYS = frozenset(
    """
    cacheScope code includeContext isError level maxTokens mode progress protocolVersion resultType role temperature
    total ttlMs
    """.split()
)
_TOKEN_KEYS = frozenset("elicitationId nextCursor progressToken requestId requestState".split())
_TOKEN = re.compile(r"[!-~]*")  # some scripts need no spaces, so only ASCII counts
# Under their names in other APIs, these keys are not read as words of the description.
_SCHEMA_KEYS = {"inputSchema": "input_schema", "outputSchema": "parameters"}


def text_fields(fields: Fields, *handled: str) -> dict[str, Any]:
    """Return the fields that may hold text, apart from the `handled` ones."""
    return {key: value for key, value in fields.items() if key not in handled and not _is_for_the_client(key, value)}


def field_pieces(fields: Fields, channel: Channel, source: str | None, *handled: str) -> list[Piece]:
    """Return the fields that may hold text, read as data."""
    rest = text_fields(fields, *handled)
    return data_pieces(rest, channel, source) if rest else []


def description_piece(entry: Any) -> Piece:
    """Return the text that describes a tool, a prompt, a resource or a server. The source is its name."""
    if not isinstance(entry, Mapping):
        return schema_piece({"description": entry})
    fields = {key: value for key, value in entry.items() if key != "icons"}  # images for the client's interface
    for key, common in _SCHEMA_KEYS.items():
        if key in fields and common not in fields:
            fields[common] = fields.pop(key)
    return schema_piece(fields)


def tool_result_pieces(result: Fields, tool: str | None) -> list[Piece]:
    """Return the text in a result's `content` and `structuredContent`."""
    blocks = _as_list(result.get("content"))
    pieces = _block_pieces(blocks, Channel.TOOL, tool)
    if (data := result.get("structuredContent")) is not None and (data := _without_copies(data, blocks)):
        pieces += data_pieces(data, Channel.TOOL, tool)
    return pieces


def resource_pieces(result: Fields, uri: str | None) -> list[Piece]:
    """Return the text in the `contents` of a resource."""
    blocks = [{"type": "resource", "content": each} for each in _as_list(result.get("contents"))]
    return content_pieces(blocks, Channel.DOCUMENT, uri)


def prompt_pieces(fields: Fields, name: str | None) -> list[Piece]:
    """Return the text in the `messages` of a prompt or a sampling request. An embedded resource is a document."""
    blocks, others = [], []
    for message in _as_list(fields.get("messages")):
        if isinstance(message, Mapping):
            blocks += _as_list(message.get("content"))
            others += field_pieces(message, Channel.INSTRUCTIONS, name, "content")
        else:
            blocks.append(message)
    return content_pieces(blocks, Channel.INSTRUCTIONS, name) + others


def request_pieces(request: Any) -> list[Piece]:
    """Return the text in a server's request to the client. Such a request gives orders by its nature."""
    if not (isinstance(request, Mapping) and isinstance(params := request.get("params") or {}, Mapping)):
        return data_pieces(request, Channel.INSTRUCTIONS)
    rest = text_fields(params, "messages") | text_fields(request, "jsonrpc", "id", "method", "params")
    return prompt_pieces(params, None) + ([description_piece({"parameters": rest})] if rest else [])


def _block_pieces(items: list[Any], channel: Channel, source: str | None) -> list[Piece]:
    """A server chooses the keys in its data, so only a known content block may hold ids and files that are not read."""
    blocks, data = list[Any](), list[Any]()
    for item in items:
        (blocks if isinstance(item, Mapping) and string_at(item, "type") in CONTENT_BLOCKS else data).append(item)
    return content_pieces(blocks, channel, source) + (data_pieces(data, channel, source) if data else [])


def _without_copies(data: Any, blocks: list[Any]) -> Any:
    """Blank the parts of structured content that repeat the content blocks, so that a reviewer gets one case."""
    texts = {string_at(block, "text") for block in blocks if isinstance(block, Mapping) and block.get("type") == "text"}
    if len(texts) == 1:
        with suppress(ValueError, RecursionError):
            if json.loads(next(iter(texts))) == data:
                return None

    def blanked(value: Any) -> Any:
        is_copy = value in texts if isinstance(value, str) else value == blocks
        return "" if is_copy else value

    return {key: blanked(value) for key, value in data.items()} if isinstance(data, Mapping) else blanked(data)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _is_for_the_client(key: str, value: Any) -> bool:
    if key in _TOKEN_KEYS and isinstance(value, str):
        return _TOKEN.fullmatch(value) is not None
    return (key in _SETTING_KEYS or key in _TOKEN_KEYS) and is_identifier(value)
