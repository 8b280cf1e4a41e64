"""Treat tools' descriptions, their results and their errors."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.tools import ToolException
from pydantic import BaseModel

from guardrail import Channel
from guardrail._utils.lazy import lazy_property

from ..errors import GuardError
from ..records import fields_of, is_langgraph, with_fields
from ..screening import Check, Flag, Screening, Steps, gravest
from ..walker import Piece, description_piece, message_pieces, value_pieces
from ..walker.echoes import error_text
from ..walker.objects import as_messages, is_decision
from ..walker.pieces import excess
from ..wording import signed
from .messages import Withheld, replace
from .redaction import redact


def treat_descriptions(screening: Screening, tools: Iterable[Any]) -> Steps[list[Any]]:
    """The tools that may be offered to a model."""
    kept = []
    for tool in tools:
        if not (yield from screening.flags([description_piece(tool)], new=False)):
            kept.append(tool)  # noqa: PERF401 (a comprehension cannot yield)
    return kept


def choice_without(choice: Any, dropped: Iterable[Any]) -> Any:
    """An option such as `tool_choice`, in any provider's form, less the dropped tools. None if it chose only those."""
    return _without_names(choice, {description_piece(tool).source for tool in dropped})


def _without_names(value: Any, names: set[str | None]) -> Any:
    if isinstance(value, BaseModel):
        value = value.model_dump(exclude_none=True)
    if isinstance(value, list) and value:
        return [left for item in value if (left := _without_names(item, names)) is not None] or None
    if isinstance(value, Mapping):
        # A tool may be called "function" or "auto".
        left = {key: item if key in ("type", "mode") else _without_names(item, names) for key, item in value.items()}
        return None if any(left[key] is None and value[key] is not None for key in left) else left
    return None if isinstance(value, str) and value in names else value


def error_pieces(error: BaseException, tool: str | None, arguments: Any) -> list[Piece]:
    """Empty for what is no failure of the tool's: the guard's own error, a pause, a cancellation."""
    if isinstance(error, GuardError) or is_langgraph(error, "errors", "GraphBubbleUp"):
        return []
    return [Piece(error_text(error, tool, arguments), Channel.TOOL, tool)] if isinstance(error, Exception) else []


class ToolCall:
    """Runs one tool and treats what comes out, a raised error included: agents show those to the model too.

    Args:
        screening: The call's.
        tool: The tool's name.
        given: What the tool was called with, which may hold the conversation so far.
        call_id: With one, a flagged error becomes a message. Without, a `ToolException` is raised in its place.
    """

    def __init__(self, screening: Screening, tool: str | None, given: Any, call_id: str | None = None) -> None:
        self._screening = screening
        self._tool = tool
        self._given = given
        self._call_id = call_id
        self.withheld: list[Withheld] = []

    def run(self, call: Callable[[], Any], net: AbstractContextManager[None]) -> Any:
        try:
            with net:
                output = call()
        except Exception as error:
            if (notice := self._screening.run(self._error_notice(error))) is None:
                raise
        else:
            return self._screening.run(self._treat(output))
        return self._failed(notice)  # outside the handler, so that the original is not kept as an error's context

    async def arun(self, call: Callable[[], Awaitable[Any]], net: AbstractContextManager[None]) -> Any:
        try:
            with net:
                output = await call()
        except Exception as error:
            if (notice := await self._screening.arun(self._error_notice(error))) is None:
                raise
        else:
            return await self._screening.arun(self._treat(output))
        return self._failed(notice)

    def _failed(self, notice: str) -> ToolMessage:
        if self._call_id is None:
            raise ToolException(notice)
        return ToolMessage(notice, name=self._tool, tool_call_id=self._call_id, status="error")

    def _treat(self, output: Any) -> Steps[Any]:
        """A message, a `Command`, a list of either, or a plain value."""
        if isinstance(output, BaseMessage):
            return (yield from self._message(output))
        if is_langgraph(output, "types", "Command"):
            return with_fields(output, {"update": (yield from self._state_update(output.update))})
        if _is_for_the_graph(output):
            treated = []
            for item in output:
                treated.append((yield from self._treat(item)))  # noqa: PERF401
            return treated
        return (yield from self._value(output))

    def _state_update(self, update: Any) -> Steps[Any]:
        """Only messages are treated here. Other state is screened if it is ever put in one."""
        if _is_for_the_graph(update):
            return (yield from self._treat(update))
        changes = {}
        for key, value in fields_of(update).items():
            if key == "messages" and not isinstance(value, BaseMessage):
                value = as_messages(value) or value
            if _is_for_the_graph(value):
                changes[key] = yield from self._treat(value)
        return with_fields(update, changes)

    def _message(self, message: BaseMessage) -> Steps[BaseMessage]:
        origins = self._screening.origins
        if message.id and self._history.get(message.id) == message:
            pieces, is_new = origins.pieces(message), False
        elif isinstance(message, ToolMessage):
            pieces, is_new = (yield from self._result_pieces(message)), True
        elif isinstance(message, AIMessage) and origins.wrote(message):
            # A sub-agent's turn may make requests, but it is new to this conversation.
            pieces, is_new = message_pieces(message, Channel.USER), False
        else:
            pieces, is_new = origins.tool_pieces(message, self._tool, None), True
        if not (flags := (yield from self._flags(pieces, new=is_new))):
            return message
        replacement = yield from replace(self._screening, message, flags)
        self.withheld.append(Withheld(message, replacement, flags))
        return replacement

    def _result_pieces(self, result: ToolMessage) -> Steps[list[Piece]]:
        origins = self._screening.origins
        returned = origins.results.get(result.tool_call_id)
        if returned is None and is_decision(result):
            return origins.pieces(result)
        pieces = origins.tool_pieces(result, result.name or self._tool, self._arguments(result.tool_call_id))
        if returned is None:  # middleware answered in the tool's place, perhaps from a cache
            origins.note_result(result, pieces)
        elif returned.text and returned not in pieces and (yield Check(returned, record=False)).allowed:
            origins.note_passed(returned)
        return origins.split(result, pieces)

    def _value(self, value: Any) -> Steps[Any]:
        pieces = value_pieces(value, self._tool)
        if not (flags := (yield from self._flags(pieces, new=True))):
            return value
        text = (yield from redact(self._screening, flags[0])) if len(pieces) == 1 else None
        return text or signed(self._screening.screen.wording.withheld_result, gravest(flags))

    def _flags(self, pieces: list[Piece], *, new: bool) -> Steps[list[Flag]]:
        if not (flags := (yield from self._screening.flags(pieces, new=new))):
            self._screening.admit(pieces)
        return flags

    def _error_notice(self, error: Exception) -> Steps[str | None]:
        flags = yield from self._screening.flags(error_pieces(error, self._tool, self._arguments(None)), new=True)
        return signed(self._screening.screen.wording.withheld_result, gravest(flags)) if flags else None

    def _arguments(self, call_id: str | None) -> Any:
        """Middleware is given a request, and a tool its arguments."""
        return self._given.tool_call["args"] if hasattr(self._given, "tool_call") else self._given

    @lazy_property
    def _history(self) -> dict[str | None, BaseMessage]:
        """The messages in the graph's state, whether that was given whole, as an argument, or in a `ToolRuntime`."""
        holders = [self._given, *fields_of(self._given).values()]
        states = [getattr(holder, "state", holder) for holder in holders]
        lists = [value for state in states for value in (state, *fields_of(state).values()) if isinstance(value, list)]
        return {item.id: item for items in lists for item in items if isinstance(item, BaseMessage)}


class NodeCall(ToolCall):
    """Runs a `ToolNode`, whose dictionaries are updates to the graph's state and not a tool's data."""

    def _value(self, value: Any) -> Steps[Any]:
        return (yield from self._state_update(value))

    def _arguments(self, call_id: str | None) -> Any:
        for message in reversed(self._history.values()):
            for call in getattr(message, "tool_calls", ()):
                if call["id"] == call_id:
                    return call["args"]
        return None


def _is_for_the_graph(value: Any) -> bool:
    return not (isinstance(value, list) and excess(value)) and _holds_messages(value)


def _holds_messages(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_holds_messages, value))
    return isinstance(value, BaseMessage) or is_langgraph(value, "types", "Command")
