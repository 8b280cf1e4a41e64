"""Read a message's content, whatever blocks it is made of.

Providers keep adding kinds of block. So this knows only what is *not* text, and reads everything else.
"""

import base64
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

from guardrail import Cause, Channel

from .pieces import Piece, read_within_limits

# Keys whose values are names and handles, not words for the model.
_HANDLES = frozenset(
    """
    type id call_id tool_call_id tool_use_id index status role detail mime_type media_type mimeType source_type format
    """.split()
)
# Keys whose values only the provider can read.
_SEALED = frozenset("signature encrypted_content encrypted_index __gemini_function_call_thought_signatures__".split())
_HANDLE = re.compile(r"[\w.:/+=-]{0,120}", re.ASCII)
_WORD = re.compile(r"(?<![a-zA-Z0-9])[a-zA-Z]{2,}(?![a-zA-Z0-9])")
_MOST_WORDS_IN_HANDLE = 4
_STRUCTURE = (
    _HANDLES
    | _SEALED
    | frozenset(
        """
    text content value source data base64 url file_id file file_data file_url filename image_url input_audio title
    context name extras cache_control citations annotations cited_text thinking reasoning summary is_error function ttl
    """.split()
    )
)
_DOCUMENT_BLOCKS = frozenset({"document", "search_result", "file", "input_file", "text-plain", "resource"})
_MEDIA_BLOCKS = frozenset({"image", "image_url", "input_image", "audio", "input_audio", "video", "media"})
_PAYLOAD_KEYS = frozenset({"base64", "data", "blob", "file_data", "url", "image_url", "file_url", "file_id"})
# Keys whose values a model is shown whole. Nothing in them is a handle or a file, whatever it is called.
_DATA_KEYS = frozenset({"json", "input", "args", "arguments"})
_SPOKEN_BLOCKS = frozenset({"text", "input_text", "output_text"})
_NEVER_SEALED = _SPOKEN_BLOCKS | _DOCUMENT_BLOCKS | _MEDIA_BLOCKS | {"json"}  # a tool's rows may have these types
# Results of tools, those that run at the provider included: they come back inside the assistant's message.
_RESULT_BLOCK = re.compile(r".*(_result|_call_output)|(mcp|file_search|web_search|code_interpreter)_call")
_TEXT_MIME = re.compile(r"text/.*|.*[/+-](json|xml|yaml|javascript|csv|sql|toml|sh|rfc822)", re.IGNORECASE)
_DATA_URL = re.compile(r"data:([^;,]*+)([^,]*+),")
_BASE64 = re.compile(r"[\w+/=\r\n-]*", re.ASCII)


def data_pieces(data: Any, channel: Channel, source: str | None = None) -> list[Piece]:
    """Data as a model would be shown it, keys included."""
    return read_within_limits(lambda: content_pieces(_as_text(data), channel, source), data, channel, source)


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False, default=repr)
    except (TypeError, ValueError):  # keys that JSON cannot hold: LangChain then sends str(value)
        return str(value)


def is_handle(value: Any) -> bool:
    """Whether a value could be an id. Anything that could be a sentence is read, whichever key it sits under."""
    text = str(value) if isinstance(value, str | int | float | None) else " "
    return _HANDLE.fullmatch(text) is not None and len(_WORD.findall(text)) <= _MOST_WORDS_IN_HANDLE


def _name(value: Any) -> str:
    """A block's kind or MIME type. Whatever else stands there is read with the rest."""
    return value if isinstance(value, str) else ""


def _is_sealed(kind: str, key: str, value: Any) -> bool:
    if not (key in _SEALED or (kind, key) == ("redacted_thinking", "data")) or kind in _NEVER_SEALED:
        return False
    parts = value.values() if isinstance(value, Mapping) else [value]
    return all(isinstance(part, str) and _BASE64.fullmatch(part) for part in parts)


def content_pieces(content: Any, channel: Channel, source: str | None) -> list[Piece]:
    """One piece for each channel, so that text split over blocks is read together, and one for each unreadable part."""
    if isinstance(content, str):
        return [Piece(content, channel, source)] if content else []
    return read_within_limits(lambda: _block_pieces(content, channel, source), content, channel, source)


def _block_pieces(content: Any, channel: Channel, source: str | None) -> list[Piece]:
    texts: dict[Channel, list[str]] = defaultdict(list)
    pieces = []
    for leaf in _leaves(content, channel):
        if not leaf.readable:
            pieces.append(leaf._replace(source=source))
        elif leaf.text:
            texts[leaf.channel].append(leaf.text)
    pieces += [Piece("\n".join(parts), part_channel, source) for part_channel, parts in texts.items()]

    # Some providers join text blocks with nothing between them, which mends a word that was split to hide it.
    spoken = list(filter(None, map(_spoken_text, content))) if isinstance(content, list) else []
    if any(left[-1].isalnum() and right[0].isalnum() for left, right in pairwise(spoken)):
        pieces.append(Piece("".join(spoken), channel, source))
    return pieces


def _spoken_text(block: Any) -> str:
    if isinstance(block, Mapping) and _name(block.get("type")) in _SPOKEN_BLOCKS:
        block = block.get("text")
    return block if isinstance(block, str) else ""


def _leaves(content: Any, channel: Channel) -> Iterator[Piece]:
    # Each entry: a value, its channel, whether it lies in a file or media block, and whether that is said to be text.
    stack: list[tuple[Any, Channel, bool, bool]] = [(content, channel, False, False)]
    while stack:
        value, channel, attached, is_text = stack.pop()
        if isinstance(value, Piece):
            yield value
        elif isinstance(value, Mapping):
            kind = _name(value.get("type"))
            channel = _block_channel(kind, channel)
            attached = (attached or kind in _DOCUMENT_BLOCKS or kind in _MEDIA_BLOCKS) and kind not in _SPOKEN_BLOCKS
            if mime := value.get("mime_type") or value.get("media_type") or value.get("mimeType"):
                is_text = _is_text(_name(mime))
            attached = attached and value.get("source_type") != "text"
            for key, item in reversed(list(value.items())):
                if attached and key in _PAYLOAD_KEYS and isinstance(item, str):
                    stack.append((_attachment(key, item, is_text, channel), channel, attached, is_text))
                elif key in _DATA_KEYS:
                    stack.append((_as_text(item) if item else None, channel, False, False))
                elif not ((key in _HANDLES and is_handle(item)) or _is_sealed(kind, key, item)):
                    quoted = key in ("citations", "annotations")
                    stack.append((item, Channel.DOCUMENT if quoted else channel, attached, is_text))
                    if key not in _STRUCTURE:
                        stack.append((str(key), channel, False, False))
        elif isinstance(value, list | tuple):
            stack += [(item, channel, attached, is_text) for item in reversed(value)]
        elif isinstance(value, bytes):
            yield _attachment("base64", base64.b64encode(value).decode(), is_text, channel)
        elif not isinstance(value, int | float | None):
            yield Piece(str(value), channel)


def _block_channel(kind: str, channel: Channel) -> Channel:
    if channel is Channel.TOOL:
        return channel
    if kind in _DOCUMENT_BLOCKS:
        return Channel.DOCUMENT
    return Channel.TOOL if _RESULT_BLOCK.fullmatch(kind) else channel


def _is_text(mime: str) -> bool:
    return _TEXT_MIME.fullmatch(mime.partition(";")[0].strip()) is not None


def _attachment(key: str, payload: str, is_text: bool, channel: Channel) -> Piece:
    """The text of an attached file, or an unreadable piece."""
    encoded = key in ("base64", "data", "blob", "file_data")
    body = payload
    if header := _DATA_URL.match(payload):
        is_text, encoded = _is_text(header[1] or "text/plain"), "base64" in header[2]
        body = unquote(payload[header.end() :])
    elif not encoded:  # a URL or an id, which the provider fetches
        return Piece(payload, channel, unread=None if len(payload.split(maxsplit=1)) > 1 else Cause.UNREADABLE)
    if not (encoded and _BASE64.fullmatch(body)):
        return Piece(body, channel)
    if not is_text:
        return Piece(payload, channel, unread=Cause.UNREADABLE)
    try:
        return Piece(base64.urlsafe_b64decode(body + "==").decode(errors="replace"), channel)
    except ValueError:
        return Piece(body, channel)
