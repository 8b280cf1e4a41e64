"""The guard as agent middleware. No single hook sees all text, so several are placed around the user's middleware."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, cast
from uuid import uuid4

from langchain.agents.middleware import AgentMiddleware, hook_config
from langchain.agents.middleware.types import ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.config import get_config
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, Overwrite

from guardrail import Cause, Channel, Guard, Verdict
from guardrail.conversation.enforcement import choice_without, find_withheld, screen_tools
from guardrail.conversation.notices import Wording, with_reference
from guardrail.conversation.screening import Steps, most_severe

from ..callbacks import FallbackCallback
from ..errors import GuardError, error_for
from ..messages import MESSAGES, custom_tool_output, message_pieces, record_answer, screen_messages, with_replacements
from ..records import fields_of
from ..screening import Options, RunScreening
from ..tools import ToolCall, description_piece
from .pausing import GuardPause
from .state import FAILED, HELD, ORIGINS, GuardState, begin, ending_turn, screen_loaded_files, to_hold

logger = logging.getLogger("guardrail")

Middleware = AgentMiddleware[Any, Any, Any]
Request = ModelRequest[Any]


def guard_middleware(
    *others: Middleware,
    guard: Guard | None = None,
    on_escalate: Literal["withhold", "interrupt"] = "withhold",
    redact: bool = False,
    wording: Wording | None = None,
) -> list[Middleware]:
    """Return the `middleware` list for a guarded agent.

    Args:
        others: The agent's other middleware, in order. Passed here, it runs inside the guard: it sees only text
            that has passed, and what it adds is screened. If it shows other text to its own model, guard that model.
        guard: By default one that the whole process shares.
        on_escalate: "withhold" goes on without the text. "interrupt" pauses for a person, and needs a checkpointer.
            The interrupt goes to the agent's caller, so use it only where that is not the end user.
        redact: Cut the flagged part from a tool result and keep the rest, if that passes.
        wording: The refusals and notices.

    Raises:
        TypeError, ValueError: An argument is not of the kind described here.
    """
    if on_escalate not in ("withhold", "interrupt"):
        raise ValueError(f"on_escalate must be 'withhold' or 'interrupt', got {on_escalate!r}")
    for other in others:
        if not isinstance(other, AgentMiddleware):
            raise TypeError(f"expected middleware, got {type(other).__name__}; pass a guard as guard=")
    options, pausing = Options.of(guard, wording, redact), on_escalate == "interrupt"
    outer: list[Middleware] = [GuardEntrance(options, pausing), *([GuardPause(options)] if pausing else [])]
    return [*outer, GuardHistory(options), *others, GuardGate(options)] if others else outer


class GuardGate(Middleware):
    """Screens the request on its way to the model. The state is left alone, unless the turn must be refused."""

    def __init__(self, options: Options) -> None:
        self._options = options

    def wrap_model_call(self, request: Request, handler: Callable[[Request], Any]) -> Any:
        screening = self._begin_request(request)
        screened = screening.run(_screen_request(screening, request))
        if isinstance(screened, ExtendedModelResponse):
            return screened
        with FallbackCallback(screening):
            return self._answered(screening, request, handler(screened))

    async def awrap_model_call(self, request: Request, handler: Callable[[Request], Awaitable[Any]]) -> Any:
        screening = self._begin_request(request)
        screened = await screening.arun(_screen_request(screening, request))
        if isinstance(screened, ExtendedModelResponse):
            return screened
        with FallbackCallback(screening):
            return self._answered(screening, request, await handler(screened))

    def _begin_request(self, request: Request) -> RunScreening:
        return begin(self._options, request.state)

    def _answered(self, screening: RunScreening, request: Request, response: ModelResponse[Any]) -> Any:
        return response


class GuardEntrance(GuardGate):
    """Screens text as it enters the state, from the caller or from a tool, before other middleware can read it."""

    state_schema = GuardState

    def __init__(self, options: Options, pausing: bool) -> None:
        super().__init__(options)
        self._pausing = pausing

    @hook_config(can_jump_to=["end"])
    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        screening = begin(self._options, state)
        return screening.run(_screen_state(screening, state, new=True, pausing=self._can_pause()))

    @hook_config(can_jump_to=["end"])
    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        screening = begin(self._options, state)
        return await screening.arun(_screen_state(screening, state, new=True, pausing=self._can_pause()))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        screening = begin(self._options, request.state)
        call = ToolCall(screening, request.tool_call["name"], request)
        screening.run(screen_loaded_files(screening, request.state))  # a sub-agent loads the same skills
        try:
            result = call.run(lambda: handler(request), FallbackCallback(screening, screens_output=True))
        except GuardError as error:
            return self._stopped(request, error)
        return self._with_held(request, call, result)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        screening = begin(self._options, request.state)
        call = ToolCall(screening, request.tool_call["name"], request)
        await screening.arun(screen_loaded_files(screening, request.state))
        try:
            result = await call.arun(lambda: handler(request), FallbackCallback(screening, screens_output=True))
        except GuardError as error:
            return self._stopped(request, error)
        return self._with_held(request, call, result)

    def _begin_request(self, request: Request) -> RunScreening:
        screening = super()._begin_request(request)
        if request.system_message:  # no inner middleware has run yet, so this is what the developer configured
            screening.admit(message_pieces(request.system_message, Channel.INSTRUCTIONS))
        return screening

    def _answered(self, screening: RunScreening, request: Request, response: ModelResponse[Any]) -> Any:
        """Save who wrote what, for later turns and other processes."""
        if response.structured_response is not None:  # the result that confirms it repeats the model's words
            for message in response.result:
                if isinstance(message, ToolMessage):
                    record_answer(screening.authorship, message)
        saved = cast("Mapping[str, Any]", request.state).get(ORIGINS, {})
        new = {key: record for key, record in dict(screening.authorship.records).items() if saved.get(key) != record}
        return ExtendedModelResponse(response, Command(update={ORIGINS: new})) if new else response

    def _stopped(self, request: ToolCallRequest, error: GuardError) -> ToolMessage:
        """Return the result for a tool that tried to pass flagged text to its own model, such as a sub-agent's."""
        notice, call = with_reference(self._options.wording.withheld_result, error.verdict), request.tool_call
        is_custom = (getattr(request.tool, "metadata", None) or {}).get("type") == "custom_tool"
        content = custom_tool_output(notice) if is_custom else notice
        return ToolMessage(content, name=call["name"], tool_call_id=call["id"], status="error")

    def _with_held(self, request: ToolCallRequest, call: ToolCall, result: Any) -> Any:
        """Add the escalated originals to the result, for `GuardPause`. Pausing here would run the tool twice."""
        first, *rest = result if isinstance(result, list) and result else [result]
        leaves_agent = getattr(request.tool, "return_direct", False) or getattr(first, "graph", None)
        if not call.withheld or leaves_agent or not self._can_pause():
            return result
        for withheld in call.withheld:
            withheld.replacement.id = withheld.replacement.id or str(uuid4())
        held = {HELD: to_hold(call.withheld)}
        if not held[HELD]:
            return result
        command = first if isinstance(first, Command) else Command(update={"messages": [first]})
        command = replace(command, update={**fields_of(command.update), **held})
        return [command, *rest] if rest else command

    def _can_pause(self) -> bool:
        if self._pausing and not get_config()["configurable"].get(CONFIG_KEY_CHECKPOINTER):
            logger.warning("on_escalate='interrupt' needs a checkpointer; without one, escalated text is withheld")
            return False
        return self._pausing


class GuardHistory(Middleware):
    """Screens the state before each step, for middleware that calls a model of its own on it, such as a summariser."""

    def __init__(self, options: Options) -> None:
        self._options = options

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        screening = begin(self._options, state)
        return screening.run(_screen_state(screening, state, new=False, pausing=False))

    @hook_config(can_jump_to=["end"])
    async def abefore_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        screening = begin(self._options, state)
        return await screening.arun(_screen_state(screening, state, new=False, pausing=False))


def _screen_state(
    screening: RunScreening, state: Mapping[str, Any], *, new: bool, pausing: bool
) -> Steps[dict[str, Any] | None]:
    """Replace flagged messages under their own ids, or they would stay in the checkpoint and come back next turn."""
    found = list((yield from find_withheld(screening, state["messages"], MESSAGES, new=new)).values())
    prompt = next((withheld for withheld in found if withheld.is_prompt), None)
    # If the detector failed on the history, end the turn and keep the history for the next one.
    unread = [w for w in found if w is not prompt and most_severe(w.flags).cause is Cause.DETECTOR_ERROR]
    found = [w for w in found if w is prompt or most_severe(w.flags).cause is not Cause.DETECTOR_ERROR]
    replacements = [withheld.replacement for withheld in found]
    held = to_hold(found) if pausing else []
    update: dict[str, Any] = {"messages": replacements} if replacements else {}
    if instruction := next((withheld for withheld in found if withheld.is_instruction), None):
        update[FAILED], held = most_severe(instruction.flags).model_dump(mode="json"), []
    elif unread or (prompt and not any(entry["is_prompt"] for entry in held)):
        update, held = ending_turn(screening.options, state, most_severe((prompt or unread[0]).flags), replacements), []
    if new and state.get(FAILED):
        update.setdefault(FAILED, None)
    if pausing and (held or state.get(HELD)):
        update[HELD] = Overwrite(held)  # a new turn abandons an unanswered pause, whose text stays withheld
    return update or None


def _screen_request(screening: RunScreening, request: Request) -> Steps[Request | ExtendedModelResponse[Any]]:
    if failed := request.state.get(FAILED):
        raise error_for(Verdict.model_validate(failed))
    if request.system_message:
        yield from screen_messages(screening, [request.system_message])
    messages: Sequence[BaseMessage] = request.messages
    if found := (yield from find_withheld(screening, messages, MESSAGES, new=False)):
        stored = {message.id for message in request.state["messages"]}
        for withheld in found.values():
            if withheld.is_instruction:
                raise error_for(most_severe(withheld.flags))
            if withheld.is_prompt and withheld.original.id in stored:
                update = ending_turn(screening.options, request.state, most_severe(withheld.flags), [])
                refusal = ModelResponse[Any](result=update.pop("messages"))
                return ExtendedModelResponse(refusal, Command(update=update | {"messages": [withheld.replacement]}))
        request = request.override(messages=with_replacements(messages, found))
    if loaded := (yield from screen_loaded_files(screening, request.state)):
        request = request.override(state=cast("Any", {**request.state, **loaded}))
    tools, dropped = yield from screen_tools(screening, request.tools, description_piece)
    if not dropped:
        return request
    return request.override(tools=tools, tool_choice=choice_without(request.tool_choice, dropped) if tools else None)
