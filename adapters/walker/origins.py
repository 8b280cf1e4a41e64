"""Who wrote each part of a conversation: the model, a tool, middleware or a person.

A message's role does not tell, since a caller can supply any role and middleware can rewrite a result. So the guard
notes digests of what it sees a model answer and a tool return.
"""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.messages.tool import ToolOutputMixin

from guardrail import Cause, Channel
from guardrail.verdict import digest_of

from ..records import fields_of, is_langgraph
from .content import is_handle
from .echoes import without_echo
from .frameworks import reads_instructions
from .objects import as_messages, channel_of, is_decision, message_pieces, role_of, value_pieces
from .pieces import Piece, excess

_MOST_NOTES = 100_000


class Call(NamedTuple):
    """A model's call of a tool."""

    tool: str | None = None
    arguments: Any = None
    message_id: str | None = None


class RecentNotes:
    """A guard's latest notes, for conversations that have no agent state to keep them in."""

    def __init__(self) -> None:
        self._notes: OrderedDict[tuple[Any, ...], Any] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: tuple[Any, ...]) -> Any:
        return self._notes.get(key)

    def put(self, key: tuple[Any, ...], note: Any) -> None:
        with self._lock:
            self._notes[key] = note
            if len(self._notes) > _MOST_NOTES:
                self._notes.popitem(last=False)


class Origins:
    """What is known in one conversation.

    Args:
        recent: The guard's.
        conversation: Its scope, subject and thread.
        outer: That of the enclosing call, whose knowledge is shared.
    """

    def __init__(self, recent: RecentNotes, conversation: tuple[str | None, ...], outer: "Origins | None") -> None:
        self._recent = recent
        self._conversation = conversation
        self.notes: dict[str, Any] = outer.notes if outer else {}
        """Those that this call has made or used. An agent saves them in its state."""
        self.calls: dict[str | None, Call] = outer.calls if outer else {}
        self.results: dict[str, Piece] = outer.results if outer else {}
        """By call id, what tools have returned during this call, before any middleware saw it."""
        self.instruction_paths: list[str] = outer.instruction_paths if outer else []

    def note_answer(self, message: BaseMessage) -> None:
        self.note_calls(message)
        for piece in message_pieces(message, Channel.USER):
            # What the provider's own tools found comes back inside the answer, and is not the model's.
            if piece.channel in (Channel.USER, Channel.INSTRUCTIONS) or not piece.readable:
                self._put(_key(role_of(message), piece.text), True)

    def note_calls(self, message: BaseMessage) -> None:
        for call in vars(message).get("tool_calls", ()):
            self.calls[call["id"]] = Call(call["name"], call["args"], message.id)

    def note_result(self, result: ToolMessage, pieces: list[Piece]) -> None:
        """Its length and digest find it again inside a longer text. Call ids recur, so the key has the message's."""
        self.results[result.tool_call_id] = text = result_text(pieces) or Piece("", Channel.TOOL)
        if message_id := self.calls.get(result.tool_call_id, Call()).message_id:
            self._put(_result_key(message_id, result.tool_call_id), [len(text.text), _key("text", text.text)])

    def note_passed(self, result: Piece) -> None:
        self._put(_key("passed", _key("text", result.text)), True)

    def is_own(self, message: BaseMessage, piece: Piece) -> bool:
        """Whether the model wrote this piece of a message, in this conversation."""
        return piece.unread in (None, Cause.UNREADABLE) and bool(self._get(_key(role_of(message), piece.text)))

    def wrote(self, message: BaseMessage) -> bool:
        """Whether the model wrote all that is said in a message."""
        said = [piece for piece in message_pieces(message, Channel.USER) if piece.channel is Channel.USER]
        return all(self.is_own(message, piece) for piece in said)

    def pieces(self, message: BaseMessage) -> list[Piece]:
        """The pieces of a message in a conversation, each on its writer's channel. The model's own are left out."""
        if (channel := channel_of(message)) is not Channel.TOOL:
            pieces = message_pieces(message, channel)
            return [p for p in pieces if not self.is_own(message, p)] if isinstance(message, AIMessage) else pieces
        if is_decision(message):
            unmarked = {key: value for key, value in message.additional_kwargs.items() if not _is_mark(key, value)}
            return message_pieces(message.model_copy(update={"additional_kwargs": unmarked}), Channel.USER)
        call = self.calls.get(getattr(message, "tool_call_id", None), Call())
        pieces = self.split(message, self.tool_pieces(message, message.name or call.tool, call.arguments))
        return [piece for piece in pieces if not self.is_own(message, piece)]

    def tool_pieces(self, result: BaseMessage, tool: str | None, arguments: Any) -> list[Piece]:
        """Whatever role a tool gives a message, the text is the tool's."""
        is_instructions = reads_instructions(tool, arguments, self.instruction_paths)
        channel = Channel.INSTRUCTIONS if is_instructions else Channel.TOOL
        read = without_echo(result, tool, arguments)
        if self._get(_key("assistant", getattr(result, "tool_call_id", ""))):  # an id that the provider chose
            read = read.model_copy(update={"tool_call_id": ""})
        return message_pieces(read, channel, tool)

    def output_pieces(self, output: Any, tool: str | None, arguments: Any) -> list[Piece]:
        """What a tool has just returned: a plain value, a message, a `Command`, or a list of them."""
        if isinstance(output, BaseMessage):
            pieces = self.tool_pieces(output, tool, arguments)
            if isinstance(output, ToolMessage):
                self.note_result(output, pieces)
            return pieces
        if is_langgraph(output, "types", "Command"):
            output = list(self._added(as_messages(fields_of(output.update).get("messages"))))
        elif not (isinstance(output, list) and any(isinstance(i, ToolOutputMixin) for i in output)) or excess(output):
            return value_pieces(output, tool)
        return [piece for item in output for piece in self.output_pieces(item, tool, arguments)]

    def split(self, result: BaseMessage, pieces: list[Piece]) -> list[Piece]:
        """Put what middleware wrote round a result, or in place of a longer one that passed, on its own channel."""
        call_id = getattr(result, "tool_call_id", None)
        message_id = self.calls.get(call_id, Call()).message_id
        whole = result_text(pieces)
        if not (whole and message_id and (note := self._get(_result_key(message_id, call_id)))):
            return pieces
        (length, digest), text = note, whole.text
        others = [piece for piece in pieces if piece is not whole]
        if len(text) < length and self._get(_key("passed", digest)):
            return [whole._replace(channel=Channel.INSTRUCTIONS), *others]
        for returned, added in ((text[:length], text[length:]), (text[-length:], text[:-length])):
            if len(text) > length and _key("text", returned) == digest:
                return [whole._replace(text=returned), Piece(added, Channel.INSTRUCTIONS, whole.source), *others]
        return pieces

    def _added(self, messages: list[BaseMessage]) -> Iterator[BaseMessage]:
        """The results, and answers that no model gave, at the end of an update. Before them it may hold history."""
        for message in reversed(messages):
            if not (isinstance(message, ToolMessage) or (isinstance(message, AIMessage) and not self.wrote(message))):
                return
            yield message

    def _get(self, key: str) -> Any:
        if key not in self.notes and (note := self._recent.get((*self._conversation, key))) is not None:
            self.notes[key] = note
        return self.notes.get(key)

    def _put(self, key: str, note: Any) -> None:
        self.notes[key] = note
        self._recent.put((*self._conversation, key), note)


def result_text(result: list[Piece]) -> Piece | None:
    """Of a result's pieces, the one that holds the tool's own text."""
    return next((piece for piece in result if piece.readable and piece.channel is Channel.TOOL), None)


def _is_mark(key: Any, value: Any) -> bool:
    parts = [*value, *value.values()] if isinstance(value, dict) else [value]
    return key == "lc_source" or (str(key).startswith("lc_") and all(map(is_handle, [key, *parts])))


def _result_key(message_id: str, call_id: str | None) -> str:
    return _key("result", repr((message_id, call_id)))


def _key(kind: str, text: str) -> str:
    return digest_of(f"{kind}\n{text}")[:32]
