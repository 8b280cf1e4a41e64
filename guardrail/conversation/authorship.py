"""Track who wrote each part of a conversation: the model, a tool or middleware.

A message's role is no proof: a caller can supply any role, and middleware can rewrite a result. So the guard records
digests of the answers and tool results that it sees being produced.
"""

import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

from cachetools import FIFOCache

from guardrail.channels import Channel
from guardrail.conversation.extraction import Piece
from guardrail.verdict import Cause, digest_of

_MAX_RECORDS = 100_000


class Call(NamedTuple):
    """A tool call that the model made."""

    tool: str | None = None
    arguments: Any = None
    message_id: str | None = None


class RecentRecords:
    """A guard's latest authorship records, for conversations that have no agent state to save them in."""

    def __init__(self) -> None:
        self.cache: FIFOCache[tuple[str | None, ...], Any] = FIFOCache(_MAX_RECORDS)
        self.lock = threading.Lock()


class Authorship:
    """What is known about the authors of one conversation.

    Args:
        recent: The guard's records.
        conversation: The scope, subject and thread.
        outer: The enclosing call's instance, whose knowledge is shared.
    """

    def __init__(self, recent: RecentRecords, conversation: tuple[str | None, ...], outer: "Authorship | None") -> None:
        self._recent = recent
        self._conversation = conversation
        self.records: dict[str, Any] = outer.records if outer else {}
        """The records that this call has made or used. An agent saves them in its state."""
        self.calls: dict[str | None, Call] = outer.calls if outer else {}
        """The model's tool calls, by id."""
        self.results: dict[str, Piece] = outer.results if outer else {}
        """What tools have returned during this call, before any middleware saw it, by call id."""
        self.instruction_paths: list[str] = outer.instruction_paths if outer else []
        """The files and folders that the developer has told the agent to follow."""

    def record_answer(self, role: str, pieces: Iterable[Piece]) -> None:
        """Record the pieces of a message as the model's own, except the results of provider-side tools in it."""
        for piece in pieces:
            if piece.channel in (Channel.USER, Channel.INSTRUCTIONS) or not piece.readable:
                self._put(_key(role, piece.text), True)

    def model_wrote(self, role: str, piece: Piece) -> bool:
        """Return whether the model wrote this piece, in a message with this role, in this conversation."""
        return piece.unread in (None, Cause.UNREADABLE) and bool(self._get(_key(role, piece.text)))

    def record_result(self, call_id: str, pieces: list[Piece]) -> None:
        """Record a tool result's length and digest, so that `split_result` can find it inside a longer text."""
        self.results[call_id] = result = result_piece(pieces) or Piece("", Channel.TOOL)
        if key := self._result_key(call_id):
            self._put(key, [len(result.text), _key("text", result.text)])

    def record_passed(self, result: Piece) -> None:
        """Record that a tool result passed screening."""
        self._put(_key("passed", _key("text", result.text)), True)

    def split_result(self, call_id: str | None, pieces: list[Piece]) -> list[Piece]:
        """Move the text that middleware wrote in a tool result to the `instructions` channel.

        That is text before or after what the tool returned, or a shorter text that replaces a result which passed.
        """
        whole = result_piece(pieces)
        if not (whole and (key := self._result_key(call_id)) and (record := self._get(key))):
            return pieces
        (length, digest), text = record, whole.text
        others = [piece for piece in pieces if piece is not whole]
        if len(text) < length and self._get(_key("passed", digest)):
            return [whole._replace(channel=Channel.INSTRUCTIONS), *others]
        for returned, added in ((text[:length], text[length:]), (text[-length:], text[:-length])):
            if len(text) > length and _key("text", returned) == digest:
                return [whole._replace(text=returned), Piece(added, Channel.INSTRUCTIONS, whole.source), *others]
        return pieces

    def _result_key(self, call_id: str | None) -> str | None:
        """Call ids can repeat in a conversation, so the key includes the id of the message that made the call."""
        message_id = self.calls.get(call_id, Call()).message_id
        return _key("result", repr((message_id, call_id))) if message_id else None

    def _get(self, key: str) -> Any:
        if key not in self.records:
            with self._recent.lock:
                record = self._recent.cache.get((*self._conversation, key))
            if record is not None:
                self.records[key] = record
        return self.records.get(key)

    def _put(self, key: str, record: Any) -> None:
        self.records[key] = record
        with self._recent.lock:
            self._recent.cache[*self._conversation, key] = record


def result_piece(pieces: list[Piece]) -> Piece | None:
    """Return the piece of a tool result that holds the tool's own text."""
    return next((piece for piece in pieces if piece.readable and piece.channel is Channel.TOOL), None)


def _key(kind: str, text: str) -> str:
    return digest_of(f"{kind}\n{text}")[:32]
