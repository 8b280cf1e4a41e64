"""Extract the text from content blocks, data and tool schemas, and give each piece its channel.

Providers keep adding types of block. So this module lists only what is *not* text, and reads everything else.
"""

import base64
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain, filterfalse, pairwise
from typing import Any, NamedTuple

from guardrail.channels import Channel
from guardrail.conversation.attachments import BASE64, attachment_text, is_data_url
from guardrail.verdict import Cause

MAX_DEPTH = 200
# Data that refers to one part many times, as YAML's aliases do, is small in memory and huge when written out.
_MAX_SIZE = 200_000_000  # characters; attached files count too, so this is far above the limit on text
_VALUE_SIZE = 20  # what each key or value counts for, besides its characters
_MIN_CACHED_SIZE = 10_000  # parts of this size are measured once, however often they recur

ID_KEYS = ("id", "call_id", "tool_call_id", "tool_use_id", "approval_request_id")
# Keys whose values are usually identifiers, not text for the model.
_IDENTIFIER_KEYS = frozenset(
    """
    type id call_id tool_call_id tool_use_id index status role detail mime_type media_type mimeType source_type format
    """.split()
)
# Keys whose values are signed or encrypted, so that only the provider can read them.
_OPAQUE_KEYS = frozenset(
    "signature encrypted_content encrypted_index __gemini_function_call_thought_signatures__".split()
)
_IDENTIFIER = re.compile(r"[\w.:/+=-]{0,120}", re.ASCII)
_WORD = re.compile(r"(?<![a-zA-Z0-9])[a-zA-Z]{2,}(?![a-zA-Z0-9])")
_MAX_WORDS_IN_IDENTIFIER = 4
# An order can also be run together, in camel case or with digits for spaces. Random ids seldom hold so many syllables.
_SPELLED = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{3,}")
_SYLLABLES = re.compile(r"(?![a-f]+$)(?:[^aeiouy]{0,4}[aeiouy])+[^aeiouy]{0,4}")
_MAX_LETTERS_IN_IDENTIFIER = 12  # counting only those in words
_PROVIDER_WORDS = frozenset(
    """
    application approval audio bash block call chatcmpl citation code completed computer content custom document editor
    error execution fetch file function generation image incomplete input interpreter json location output plain
    progress reasoning redacted request response result search server srvtoolu standard summary text thinking tool
    toolu
    """.split()
)
_STRUCTURE_KEYS = (
    _IDENTIFIER_KEYS
    | _OPAQUE_KEYS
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
    """
    image image_url input_image audio input_audio video media inline_data image_generation_call computer_screenshot
    """.split()
)
_FILE_KEYS = frozenset({"base64", "data", "blob", "file_data", "bytes"})
_URL_KEYS = frozenset({"url", "image_url", "file_url", "file_id"})
_KEYED_BLOCKS = frozenset({"document", "image", "audio", "video", "inline_data"})
# Keys whose values a model is shown whole. Nothing in them is an identifier or a file, whatever its key.
_DATA_KEYS = frozenset({"json", "input", "args", "arguments"})
_TEXT_BLOCKS = frozenset({"text", "input_text", "output_text"})
CONTENT_BLOCKS = _TEXT_BLOCKS | _DOCUMENT_BLOCKS | _MEDIA_BLOCKS | {"json"}
"""The types of block that a tool may return. None of their fields is skipped as signed or encrypted."""
# Tool results. Those of provider-side tools come back inside the assistant's message.
_RESULT_BLOCK = re.compile(r".*(_result|_call_output)|(mcp|file_search|web_search|code_interpreter)_call")
# Keys of a JSON schema that are the same in every tool, and would only dilute its descriptions.
_SCHEMA_WORDS = frozenset(
    """
    type function name description parameters input_schema properties required items anyOf default title enum strict
    additionalProperties object array string integer number boolean null
    """.split()
)


class Piece(NamedTuple):
    """A text to check, with its channel and source."""

    text: str
    channel: Channel
    source: str | None = None
    unread: Cause | None = None
    """Why the content is not read. `text` is then only for the digest: the data or URL of an image, for example."""

    @property
    def readable(self) -> bool:
        return self.unread is None


def content_pieces(content: Any, channel: Channel, source: str | None) -> list[Piece]:
    """Return the pieces in a message's content: one for each channel, and one for each unreadable part.

    Text on one channel is joined, so that an attack which is split over blocks is read whole.
    """
    if isinstance(content, str):
        return [Piece(content, channel, source)] if content else []
    return _read_within_limits(_block_pieces, content, channel, source)


def data_pieces(data: Any, channel: Channel, source: str | None = None) -> list[Piece]:
    """Return data as a model would be shown it: as JSON, keys included."""
    return _read_within_limits(lambda data, *origin: content_pieces(_as_text(data), *origin), data, channel, source)


def name_pieces(names: Iterable[str | None], ids: Iterable[str | None]) -> list[Piece]:
    """Return names, and ids that spell words. They count as instructions, as `send_email` looks like an order."""
    return [Piece(name, Channel.INSTRUCTIONS) for name in (*names, *filterfalse(is_identifier, ids)) if name]


def attachment_piece(payload: str | bytes, mime: str, channel: Channel, *, is_url: bool = False) -> Piece:
    """Return the text of an attached file as a document, or an unreadable piece."""
    if isinstance(payload, bytes):
        payload = base64.b64encode(payload).decode()
    if is_url and not is_data_url(payload):  # a URL or file id that the provider fetches; one with spaces is text
        return Piece(payload, channel, unread=None if len(payload.split(maxsplit=1)) > 1 else Cause.UNREADABLE)
    if (text := attachment_text(payload, mime)) is None:
        return Piece(payload, channel, unread=Cause.UNREADABLE)
    return Piece(text, channel if channel is Channel.TOOL else Channel.DOCUMENT)


def schema_piece(schema: Mapping[str, Any]) -> Piece:
    """Return every name, description, default and example in a tool's schema. The source is the tool's name."""
    if cause := exceeded_limit(schema):
        return limit_piece(cause, Channel.INSTRUCTIONS)
    words, stack = [], [schema]
    while stack:
        value: Any = stack.pop()
        if isinstance(value, Mapping):
            stack += reversed([part for item in value.items() for part in item])
        elif isinstance(value, list | tuple):
            stack += reversed(value)
        elif not isinstance(value, int | float | None) and str(value) not in _SCHEMA_WORDS:
            words.append(str(value))
    function = schema.get("function") or schema.get("custom")
    name = (function if isinstance(function, Mapping) else schema).get("name")
    return Piece("\n".join(words), Channel.INSTRUCTIONS, None if name is None else str(name))


def is_identifier(value: Any) -> bool:
    """Return whether a value could be an id. Anything that could be a sentence is read, whatever its key."""
    text = str(value) if isinstance(value, str | int | float | None) else " "
    return _IDENTIFIER.fullmatch(text) is not None and not _spells_words(text)


def string_at(fields: Mapping[Any, Any], key: str) -> str:
    """Return the value under a key if it is a string, or else an empty string."""
    value = fields.get(key)
    return value if isinstance(value, str) else ""


def limit_piece(cause: Cause, channel: Channel, source: str | None = None) -> Piece:
    """Return a placeholder for data that is too large or too deep to extract text from."""
    return Piece(cause.value, channel, source, cause)


def exceeded_limit(data: Any) -> Cause | None:
    """Return TOO_DEEP or TOO_LARGE if `data` is past that limit, or else None. Data with a cycle is too deep."""
    size = 0
    # Each entry: an open container, the size before it, and an iterator over its remaining values.
    stack: list[tuple[Any, int, Iterator[Any]]] = [(None, 0, iter([data]))]
    measured: dict[tuple[int, int], tuple[int, Any]] = {}  # by id and depth; holding the part stops its id being reused
    while stack:
        for value in stack[-1][2]:
            size += _VALUE_SIZE
            if isinstance(value, (str, bytes)):
                size += len(value)
            elif isinstance(value, (list, tuple, Mapping)):
                if len(stack) > MAX_DEPTH:
                    return Cause.TOO_DEEP
                if (known := measured.get((id(value), len(stack)))) is None:
                    stack.append((value, size, chain(value, value.values() if isinstance(value, Mapping) else ())))
                    break
                size += known[0]
        else:
            part, before, _ = stack.pop()
            if size - before >= _MIN_CACHED_SIZE:
                measured[id(part), len(stack)] = size - before, part
        if size > _MAX_SIZE:
            return Cause.TOO_LARGE
    return None


def _read_within_limits(
    read: Callable[..., list[Piece]], data: Any, channel: Channel, source: str | None
) -> list[Piece]:
    if cause := exceeded_limit(data):
        return [limit_piece(cause, channel, source)]
    try:
        return read(data, channel, source)
    except RecursionError:  # from the repr of an object, whose depth cannot be measured beforehand
        return [limit_piece(Cause.TOO_DEEP, channel, source)]


@lru_cache(maxsize=10_000)  # a conversation's ids are sent again at every turn
def _spells_words(identifier: str) -> bool:
    if len(_WORD.findall(identifier)) > _MAX_WORDS_IN_IDENTIFIER:
        return True
    words = [word for word in map(str.lower, _SPELLED.findall(identifier)) if word not in _PROVIDER_WORDS]
    return sum(len(word) for word in words if len(word) > 2 and _SYLLABLES.fullmatch(word)) > _MAX_LETTERS_IN_IDENTIFIER


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False, default=repr)
    except (TypeError, ValueError):  # keys that JSON cannot hold: LangChain then sends str(value)
        return str(value)


def _is_opaque(kind: str, key: str, value: Any) -> bool:
    if not (key in _OPAQUE_KEYS or (kind, key) == ("redacted_thinking", "data")) or kind in CONTENT_BLOCKS:
        return False
    parts = value.values() if isinstance(value, Mapping) else [value]
    return all(isinstance(part, str) and BASE64.fullmatch(part) for part in parts)


def _block_pieces(content: Any, channel: Channel, source: str | None) -> list[Piece]:
    texts: dict[Channel, list[str]] = defaultdict(list)
    pieces = []
    for leaf in _leaves(content, channel):
        if not leaf.readable:
            pieces.append(leaf._replace(source=source))
        elif leaf.text:
            texts[leaf.channel].append(leaf.text)
    pieces += [Piece("\n".join(parts), part_channel, source) for part_channel, parts in texts.items()]

    # Some providers join text blocks with nothing between them, which restores a word that was split to hide it.
    adjacent = list(filter(None, map(_block_text, content))) if isinstance(content, list) else []
    if any(left[-1].isalnum() and right[0].isalnum() for left, right in pairwise(adjacent)):
        pieces.append(Piece("".join(adjacent), channel, source))
    return pieces


def _block_text(block: Any) -> str:
    if isinstance(block, Mapping) and string_at(block, "type") in _TEXT_BLOCKS:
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
            kind = string_at(value, "type") or (holder if holder in _KEYED_BLOCKS else "")
            channel = _block_channel(kind, channel)
            mime = _file_type(value, kind, mime)
            for key, item in reversed(list(value.items())):
                if mime is not None and isinstance(item, str) and _is_payload(kind, key):
                    stack.append((attachment_piece(item, mime, channel, is_url=key in _URL_KEYS), None, channel, None))
                elif key in _DATA_KEYS:
                    stack.append((_as_text(item) if item else None, None, channel, None))
                elif not ((key in _IDENTIFIER_KEYS and is_identifier(item)) or _is_opaque(kind, key, item)):
                    quoted = key in ("citations", "annotations")
                    stack.append((item, key, Channel.DOCUMENT if quoted else channel, mime))
                    if key not in _STRUCTURE_KEYS:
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
    """Return the MIME type, which may be empty, of a block that is a file or part of one. Otherwise return None."""
    if kind in _TEXT_BLOCKS or block.get("source_type") == "text":
        return None
    if outer is None and kind not in _DOCUMENT_BLOCKS and kind not in _MEDIA_BLOCKS:
        return None
    named = string_at(block, "mime_type") or string_at(block, "media_type") or string_at(block, "mimeType")
    return named or outer or string_at(block, "format")  # Bedrock gives a file suffix


def _is_payload(kind: str, key: Any) -> bool:
    return key in _FILE_KEYS or key in _URL_KEYS or (kind, key) == ("image_generation_call", "result")
