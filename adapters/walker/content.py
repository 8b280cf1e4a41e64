"""Read a message's content, whatever blocks it is made of.

Providers keep adding kinds of block. So this knows only what is *not* text, and reads everything else.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from guardrail import Channel

from .attachments import BASE64, FILE_KEYS, URL_KEYS, attachment_piece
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
# An order can also be run together, in camel case or with digits for spaces. Random ids seldom hold so many syllables.
_SPELLED = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{3,}")
_SYLLABLES = re.compile(r"(?![a-f]+$)(?:[^aeiouy]{0,4}[aeiouy])+[^aeiouy]{0,4}")
_LEAST_SPELLED = 13  # letters
_PROVIDER_WORDS = frozenset(
    """
    application approval audio bash block call chatcmpl citation code completed computer content custom document editor
    error execution fetch file function generation image incomplete input interpreter json location output plain
    progress reasoning redacted request response result search server srvtoolu standard summary text thinking tool
    toolu
    """.split()
)
_STRUCTURE = (
    _HANDLES
    | _SEALED
    | frozenset(
        """
    text content value source data base64 url file_id file file_data file_url filename image_url input_audio title
    context name extras cache_control citations annotations cited_text thinking reasoning summary is_error function ttl
    document image audio video inline_data bytes transcript expires_at output
    """.split()
    )
)
_DOCUMENT_BLOCKS = frozenset({"document", "search_result", "file", "input_file", "text-plain", "resource"})
_MEDIA_BLOCKS = frozenset(
    "image image_url input_image audio input_audio video media inline_data image_generation_call".split()
)
_KEYED_BLOCKS = frozenset({"document", "image", "audio", "video", "inline_data"})
# Keys whose values a model is shown whole. Nothing in them is a handle or a file, whatever it is called.
_DATA_KEYS = frozenset({"json", "input", "args", "arguments"})
_SPOKEN_BLOCKS = frozenset({"text", "input_text", "output_text"})
_NEVER_SEALED = _SPOKEN_BLOCKS | _DOCUMENT_BLOCKS | _MEDIA_BLOCKS | {"json"}  # a tool's rows may have these types
# Results of tools, those that run at the provider included: they come back inside the assistant's message.
_RESULT_BLOCK = re.compile(r".*(_result|_call_output)|(mcp|file_search|web_search|code_interpreter)_call")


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
    if _HANDLE.fullmatch(text) is None or len(_WORD.findall(text)) > _MOST_WORDS_IN_HANDLE:
        return False
    words = [word for word in map(str.lower, _SPELLED.findall(text)) if word not in _PROVIDER_WORDS]
    return sum(len(word) for word in words if len(word) > 2 and _SYLLABLES.fullmatch(word)) < _LEAST_SPELLED


def _name(value: Any) -> str:
    """A block's kind or MIME type. Whatever else stands there is read with the rest."""
    return value if isinstance(value, str) else ""


def _is_sealed(kind: str, key: str, value: Any) -> bool:
    if not (key in _SEALED or (kind, key) == ("redacted_thinking", "data")) or kind in _NEVER_SEALED:
        return False
    parts = value.values() if isinstance(value, Mapping) else [value]
    return all(isinstance(part, str) and BASE64.fullmatch(part) for part in parts)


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
    # Each entry: a value, the key that holds it, its channel, and in a file or media block the MIME type, else None.
    stack: list[tuple[Any, Any, Channel, str | None]] = [(content, None, channel, None)]
    while stack:
        value, holder, channel, mime = stack.pop()
        if isinstance(value, Piece):
            yield value
        elif isinstance(value, Mapping):
            # Bedrock and Gemini name a file's block by its key.
            kind = _name(value.get("type")) or (holder if holder in _KEYED_BLOCKS else "")
            channel = _block_channel(kind, channel)
            mime = _file_type(value, kind, mime)
            for key, item in reversed(list(value.items())):
                if mime is not None and isinstance(item, str) and _is_payload(kind, key):
                    stack.append((attachment_piece(item, mime, channel, is_url=key in URL_KEYS), None, channel, None))
                elif key in _DATA_KEYS:
                    stack.append((_as_text(item) if item else None, None, channel, None))
                elif not ((key in _HANDLES and is_handle(item)) or _is_sealed(kind, key, item)):
                    quoted = key in ("citations", "annotations")
                    stack.append((item, key, Channel.DOCUMENT if quoted else channel, mime))
                    if key not in _STRUCTURE:
                        stack.append((str(key), None, channel, None))
        elif isinstance(value, list | tuple):
            stack += [(item, None, channel, mime) for item in reversed(value)]
        elif isinstance(value, bytes):
            yield attachment_piece(value, mime or "", channel)
        elif not isinstance(value, int | float | None):
            yield Piece(str(value), channel)


def _block_channel(kind: str, channel: Channel) -> Channel:
    if channel is Channel.TOOL:
        return channel
    if kind in _DOCUMENT_BLOCKS:
        return Channel.DOCUMENT
    return Channel.TOOL if _RESULT_BLOCK.fullmatch(kind) else channel


def _file_type(block: Mapping[Any, Any], kind: str, outer: str | None) -> str | None:
    """The MIME type, which may be empty, of a block that is a file or a part of one. None for any other block."""
    if kind in _SPOKEN_BLOCKS or block.get("source_type") == "text":
        return None
    if outer is None and kind not in _DOCUMENT_BLOCKS and kind not in _MEDIA_BLOCKS:
        return None
    named = _name(block.get("mime_type") or block.get("media_type") or block.get("mimeType"))
    return named or outer or _name(block.get("format"))  # Bedrock gives a suffix


def _is_payload(kind: str, key: Any) -> bool:
    return key in FILE_KEYS or key in URL_KEYS or (kind, key) == ("image_generation_call", "result")
