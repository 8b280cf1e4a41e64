"""LangChain's tools: extract the text of their descriptions, results and errors, and screen a call's output."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool, ToolException
from langchain_core.tools.base import TOOL_MESSAGE_BLOCK_TYPES
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, ValidationError

from guardrail import Channel
from guardrail._utils.lazy import lazy_property
from guardrail.conversation.authorship import Authorship
from guardrail.conversation.enforcement import Withheld
from guardrail.conversation.extraction import Piece, content_pieces, data_pieces, exceeded_limit, schema_piece
from guardrail.conversation.notices import with_reference
from guardrail.conversation.redaction import redact
from guardrail.conversation.screening import Check, Flag, Steps, most_severe

from .errors import GuardError
from .messages import conversation_pieces, is_models_answer, message_pieces, replacement_for, result_pieces
from .records import fields_of, with_fields
from .screening import RunScreening
from .upstream import is_human_decision, is_langgraph

_DESCRIPTIONS: WeakKeyDictionary[type, tuple[str, str, Piece]] = WeakKeyDictionary()


def description_piece(tool: Any) -> Piece:
    """Return the text in the schema of a tool, in LangChain's or any provider's format."""
    if isinstance(tool, Mapping):
        return schema_piece(tool)
    if isinstance(tool, BaseModel) and not isinstance(tool, Runnable):  # from a provider's own library
        return schema_piece(tool.model_dump(exclude_none=True))
    if isinstance(tool, BaseTool) and tool.extras:  # such as examples, which some providers show the model
        return schema_piece({**convert_to_openai_tool(tool), "extras": tool.extras})
    if not (isinstance(tool, BaseTool) and isinstance(tool.args_schema, type)):
        return schema_piece(convert_to_openai_tool(tool))
    # Making a schema from a class costs more than all the rest of a model call's screening.
    described = _DESCRIPTIONS.get(tool.args_schema)
    if described is None or described[:2] != (tool.name, tool.description):
        described = tool.name, tool.description, schema_piece(convert_to_openai_tool(tool))
        _DESCRIPTIONS[tool.args_schema] = described
    return described[2]


def output_pieces(authorship: Authorship, output: Any, tool: str | None, arguments: Any) -> list[Piece]:
    """Return the pieces of what a tool has just returned: a plain value, a message, a `Command` or a list of them."""
    if isinstance(output, BaseMessage):
        pieces = result_pieces(authorship, output, tool, arguments)
        if isinstance(output, ToolMessage):
            authorship.record_result(output.tool_call_id, pieces)
        return pieces
    if is_langgraph(output, "types", "Command"):
        output = list(_added_messages(authorship, _as_messages(fields_of(output.update).get("messages"))))
    elif not (isinstance(output, list) and any(isinstance(i, ToolOutputMixin) for i in output)) or exceeded_limit(
        output
    ):
        return _value_pieces(output, tool)
    return [piece for item in output for piece in output_pieces(authorship, item, tool, arguments)]


def error_pieces(error: BaseException, tool: str | None, arguments: Any) -> list[Piece]:
    """Return the text of a tool's error. The guard's own error, a pause and a cancellation have none."""
    if isinstance(error, GuardError) or is_langgraph(error, "errors", "GraphBubbleUp"):
        return []
    return [Piece(_error_text(error, tool, arguments), Channel.TOOL, tool)] if isinstance(error, Exception) else []


class ToolCall:
    """Runs one tool and screens its output. A raised error is screened too, because agents show it to the model.

    Args:
        screening: The call's screening.
        tool: The tool's name.
        given: What the tool was called with, which may hold the conversation so far.
        call_id: With an id, a flagged error becomes a message. Without one, a `ToolException` replaces it.
    """

    def __init__(self, screening: RunScreening, tool: str | None, given: Any, call_id: str | None = None) -> None:
        self._screening = screening
        self._tool = tool
        self._given = given
        self._call_id = call_id
        self.withheld: list[Withheld[BaseMessage]] = []

    def run(self, call: Callable[[], Any], callback: AbstractContextManager[None]) -> Any:
        try:
            with callback:
                output = call()
        except Exception as error:
            if (notice := self._screening.run(self._error_notice(error))) is None:
                raise
        else:
            return self._screening.run(self._output(output))
        return self._failed(notice)  # outside the handler, so that the original is not kept as an error's context

    async def arun(self, call: Callable[[], Awaitable[Any]], callback: AbstractContextManager[None]) -> Any:
        try:
            with callback:
                output = await call()
        except Exception as error:
            if (notice := await self._screening.arun(self._error_notice(error))) is None:
                raise
        else:
            return await self._screening.arun(self._output(output))
        return self._failed(notice)

    def _failed(self, notice: str) -> ToolMessage:
        if self._call_id is None:
            raise ToolException(notice)
        return ToolMessage(notice, name=self._tool, tool_call_id=self._call_id, status="error")

    def _output(self, output: Any) -> Steps[Any]:
        """Screen a message, a `Command`, a list of either, or a plain value."""
        if isinstance(output, BaseMessage):
            return (yield from self._message(output))
        if is_langgraph(output, "types", "Command"):
            return with_fields(output, {"update": (yield from self._state_update(output.update))})
        if _is_graph_output(output):
            screened = []
            for item in output:
                screened.append((yield from self._output(item)))  # noqa: PERF401
            return screened
        return (yield from self._value(output))

    def _state_update(self, update: Any) -> Steps[Any]:
        """Screen the messages in an update. Other state is screened if it is ever put in a message."""
        if _is_graph_output(update):
            return (yield from self._output(update))
        changes = {}
        for key, value in fields_of(update).items():
            if key == "messages" and not isinstance(value, BaseMessage):
                value = _as_messages(value) or value
            if _is_graph_output(value):
                changes[key] = yield from self._output(value)
        return with_fields(update, changes)

    def _message(self, message: BaseMessage) -> Steps[BaseMessage]:
        authorship = self._screening.authorship
        if message.id and self._history.get(message.id) == message:
            pieces, is_new = conversation_pieces(authorship, message), False
        elif isinstance(message, ToolMessage):
            pieces, is_new = (yield from self._result_pieces(message)), True
        elif is_models_answer(authorship, message):
            # A sub-agent's turn may make requests, but it is new to this conversation.
            pieces, is_new = message_pieces(message, Channel.USER), False
        else:
            pieces, is_new = result_pieces(authorship, message, self._tool, None), True
        if not (flags := (yield from self._flags(pieces, new=is_new))):
            return message
        replacement = yield from replacement_for(self._screening, message, flags)
        self.withheld.append(Withheld(message, replacement, flags))
        return replacement

    def _result_pieces(self, result: ToolMessage) -> Steps[list[Piece]]:
        authorship = self._screening.authorship
        returned = authorship.results.get(result.tool_call_id)
        if returned is None and is_human_decision(result):
            return conversation_pieces(authorship, result)
        pieces = result_pieces(authorship, result, result.name or self._tool, self._arguments(result.tool_call_id))
        if returned is None:  # middleware answered in the tool's place, perhaps from a cache
            authorship.record_result(result.tool_call_id, pieces)
        elif returned.text and returned not in pieces and (yield Check(returned, record=False)).allowed:
            authorship.record_passed(returned)
        return authorship.split_result(result.tool_call_id, pieces)

    def _value(self, value: Any) -> Steps[Any]:
        pieces = _value_pieces(value, self._tool)
        if not (flags := (yield from self._flags(pieces, new=True))):
            return value
        text = (yield from redact(self._screening, flags[0])) if len(pieces) == 1 else None
        return text or with_reference(self._screening.wording.withheld_result, most_severe(flags))

    def _flags(self, pieces: list[Piece], *, new: bool) -> Steps[list[Flag]]:
        if not (flags := (yield from self._screening.flags(pieces, new=new))):
            self._screening.admit(pieces)
        return flags

    def _error_notice(self, error: Exception) -> Steps[str | None]:
        flags = yield from self._screening.flags(error_pieces(error, self._tool, self._arguments(None)), new=True)
        return with_reference(self._screening.wording.withheld_result, most_severe(flags)) if flags else None

    def _arguments(self, call_id: str | None) -> Any:
        """Return the call's arguments. Middleware is given them inside a request."""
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


def _is_graph_output(value: Any) -> bool:
    return not (isinstance(value, list) and exceeded_limit(value)) and _holds_messages(value)


def _holds_messages(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_holds_messages, value))
    return isinstance(value, BaseMessage) or is_langgraph(value, "types", "Command")


def _value_pieces(result: Any, tool: str | None) -> list[Piece]:
    """Return a value's text as LangChain sends it: a list of known blocks as content, and anything else as JSON."""
    is_blocks = isinstance(result, list) and all(
        isinstance(item, Mapping) and item.get("type") in TOOL_MESSAGE_BLOCK_TYPES for item in result
    )
    return (content_pieces if is_blocks else data_pieces)(result, Channel.TOOL, tool)


def _error_text(error: Exception, tool: str | None, arguments: Any) -> str:
    if isinstance(error, ValidationError):  # the invalid values are left out if they are the model's own arguments
        given, problems = repr(arguments), error.errors()
        # A tool's own schema has its name, and also sees the injected arguments, which a callback is not shown.
        if error.title == tool or all(repr(problem["input"]) in given for problem in problems):
            return "\n".join([error.title, *(f"{problem['loc']}: {problem['msg']}" for problem in problems)])
    # Handlers show the model either form, and some errors leave their message out of one.
    return repr(error) if str(error) in repr(error) else f"{error!r}\n{error}"


def _as_messages(update: Any) -> list[BaseMessage]:
    """Convert an update to a graph's `messages`, in any of the forms that its reducer takes."""
    if not (update and isinstance(update, list | tuple | str | dict | BaseMessage)):
        return []
    return convert_to_messages(update if isinstance(update, list) else [update])


def _added_messages(authorship: Authorship, update: list[BaseMessage]) -> Iterator[BaseMessage]:
    """Yield the results and made-up answers at the end of an update. The messages before them may be history."""
    for message in reversed(update):
        is_made_up = isinstance(message, AIMessage) and not is_models_answer(authorship, message)
        if not (isinstance(message, ToolMessage) or is_made_up):
            return
        yield message
