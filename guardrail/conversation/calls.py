"""Read the arguments of `check_call`: a tool call, and its conversation in OpenAI's or Anthropic's format."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from guardrail.channels import Channel
from guardrail.conversation.extraction import Piece
from guardrail.conversation.formats import Part, as_dict, body_pieces, split, system_part
from guardrail.conversation.tracing import Author, Entry

_AUTHORS = {"user": Author.USER, "system": Author.SYSTEM, "developer": Author.SYSTEM, "assistant": Author.MODEL}


def read_arguments(name: str, arguments: Mapping[str, Any] | str) -> Any:
    """Validate a call, and return its arguments as data. A string that is not JSON is the tool's one argument."""
    if not isinstance(name, str):
        raise TypeError(f"name must be the tool's name as a str, got {type(name).__name__}")
    if not isinstance(arguments, Mapping | str):
        raise TypeError(f"arguments must be a dict, or a str of JSON, got {type(arguments).__name__}")
    if isinstance(arguments, Mapping):
        return dict(arguments)
    with suppress(ValueError, RecursionError):
        return json.loads(arguments)
    return arguments


def read_history(messages: Sequence[Any], system: Any = None) -> list[Entry]:
    """Return the texts of a conversation, each with its author."""
    if not isinstance(messages, list | tuple):
        raise TypeError(f"messages must be a list of dicts, got {type(messages).__name__}")
    parts = split(as_dict(message, f"messages[{index}]") for index, message in enumerate(messages))
    return [entry for part in (system_part(system), *parts) for entry in entries(_author(part), body_pieces(part))]


def entries(author: Author, pieces: Iterable[Piece]) -> Iterator[Entry]:
    """Yield the texts of one message. A document or a tool's result in it is an outsider's, whoever sent it."""
    for piece in pieces:
        if piece.readable:
            is_outside = piece.channel in (Channel.DOCUMENT, Channel.TOOL)
            yield Entry(Author.OUTSIDER if is_outside else author, piece.text, piece.source)


def _author(part: Part) -> Author:
    if part.role == "assistant" and part.kind not in ("message", "thinking", "reasoning"):
        return Author.CALL
    return author_of(part.role)


def author_of(role: str) -> Author:
    """Return the author for a message's role. An unknown role is not trusted."""
    return _AUTHORS.get(role, Author.OUTSIDER)
