"""The guard as agent middleware. No one hook sees everything, so it takes several, round the user's own."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any, Literal, cast
from uuid import uuid4

from langchain.agents.middleware import AgentMiddleware, hook_config
from langchain.agents.middleware.types import ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.messages import ToolMessage
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, Overwrite

from guardrail import Cause, Channel, Guard, Verdict

from ..errors import GuardError, error_for
from ..net import Net
from ..records import fields_of
from ..screening import Screen, Screening, Steps, gravest
from ..treatments.messages import find_withheld, treat_messages, with_replacements
from ..treatments.shapes import failure
from ..treatments.tools import ToolCall, choice_without, treat_descriptions
from ..walker import message_pieces
from ..wording import Wording, signed
from .deep import treat_loaded
from .pausing import GuardPause
from .state import FAILED, HELD, ORIGINS, GuardState, begin, ending_turn, to_hold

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
    """The `middleware` list for a guarded agent.

    Args:
        others: The agent's other middleware, in order. Passed here, it runs inside the guard: it sees a treated
            state, and what it adds is screened. If it shows other text to a model of its own, guard that model.
        guard: By default one that the whole process shares.
        on_escalate: "withhold" goes on without the text. "interrupt" pauses for a person, and needs a checkpointer.
            The interrupt goes to the agent's caller, so use it only where that is not the end user.
        redact: Cut the flagged part from a tool result and keep the rest, if that passes.
        wording: The refusals and notices.
    """
    if on_escalate not in ("withhold", "interrupt"):
        raise ValueError(f"on_escalate must be 'withhold' or 'interrupt', got {on_escalate!r}")
    for other in others:
        if not isinstance(other, AgentMiddleware):
            raise TypeError(f"expected middleware, got {type(other).__name__}; pass a guard as guard=")
    screen, pausing = Screen.of(guard, wording, redact), on_escalate == "interrupt"
    outer: list[Middleware] = [GuardEntrance(screen, pausing), *([GuardPause(screen)] if pausing else [])]
    return [*outer, GuardHistory(screen), *others, GuardGate(screen)] if others else outer


class GuardGate(Middleware):
    """Treats the request on its way to the model. The state is left alone, unless the turn must be refused."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    def wrap_model_call(self, request: Request, handler: Callable[[Request], Any]) -> Any:
        screening = self._begin_request(request)
        treated = screening.run(_treat_request(screening, request))
        if isinstance(treated, ExtendedModelResponse):
            return treated
        with Net(screening):
            return self._answered(screening, request, handler(treated))

    async def awrap_model_call(self, request: Request, handler: Callable[[Request], Awaitable[Any]]) -> Any:
        screening = self._begin_request(request)
        treated = await screening.arun(_treat_request(screening, request))
        if isinstance(treated, ExtendedModelResponse):
            return treated
        with Net(screening):
            return self._answered(screening, request, await handler(treated))

    def _begin_request(self, request: Request) -> Screening:
        return begin(self._screen, request.state)

    def _answered(self, screening: Screening, request: Request, response: ModelResponse[Any]) -> Any:
        return response


class GuardEntrance(GuardGate):
    """Treats text as it enters the state, from the caller or from a tool, before other middleware can read it."""

    state_schema = GuardState

    def __init__(self, screen: Screen, pausing: bool) -> None:
        super().__init__(screen)
        self._pausing = pausing

    @hook_config(can_jump_to=["end"])
    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        screening = begin(self._screen, state)
        return screening.run(_treat_state(screening, state, new=True, pausing=self._can_pause(screening)))

    @hook_config(can_jump_to=["end"])
    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        screening = begin(self._screen, state)
        return await screening.arun(_treat_state(screening, state, new=True, pausing=self._can_pause(screening)))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        screening = begin(self._screen, request.state)
        call = ToolCall(screening, request.tool_call["name"], request)
        screening.run(treat_loaded(screening, request.state))  # a sub-agent loads the same skills
        try:
            result = call.run(lambda: handler(request), Net(screening, treating=True))
        except GuardError as error:
            return self._stopped(request, error)
        return self._with_held(screening, request, call, result)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        screening = begin(self._screen, request.state)
        call = ToolCall(screening, request.tool_call["name"], request)
        await screening.arun(treat_loaded(screening, request.state))
        try:
            result = await call.arun(lambda: handler(request), Net(screening, treating=True))
        except GuardError as error:
            return self._stopped(request, error)
        return self._with_held(screening, request, call, result)

    def _begin_request(self, request: Request) -> Screening:
        screening = super()._begin_request(request)
        if request.system_message:  # at the entrance it is still the one that the developer configured
            screening.admit(message_pieces(request.system_message, Channel.INSTRUCTIONS))
        return screening

    def _answered(self, screening: Screening, request: Request, response: ModelResponse[Any]) -> Any:
        """Save who wrote what, for later turns and other processes."""
        if response.structured_response is not None:  # the result that confirms it repeats the model's words
            for message in response.result:
                if isinstance(message, ToolMessage):
                    screening.origins.note_answer(message)
        saved = fields_of(request.state).get(ORIGINS, {})
        notes = {key: note for key, note in dict(screening.origins.notes).items() if saved.get(key) != note}
        return ExtendedModelResponse(response, Command(update={ORIGINS: notes})) if notes else response

    def _stopped(self, request: ToolCallRequest, error: GuardError) -> ToolMessage:
        """The result of a tool that tried to pass flagged text to a model of its own, such as a sub-agent's."""
        notice, call = signed(self._screen.wording.withheld_result, error.verdict), request.tool_call
        return failure(notice, request.tool, call["name"], call["id"])

    def _with_held(self, screening: Screening, request: ToolCallRequest, call: ToolCall, result: Any) -> Any:
        """The result, and the escalated originals for `GuardPause`. Pausing here would run the tool twice."""
        first, *rest = result if isinstance(result, list) and result else [result]
        leaves_agent = getattr(request.tool, "return_direct", False) or getattr(first, "graph", None)
        if not call.withheld or leaves_agent or not self._can_pause(screening):
            return result
        for withheld in call.withheld:
            withheld.replacement.id = withheld.replacement.id or str(uuid4())
        held = {HELD: to_hold(call.withheld)}
        if not held[HELD]:
            return result
        command = first if isinstance(first, Command) else Command(update={"messages": [first]})
        command = replace(command, update={**fields_of(command.update), **held})
        return [command, *rest] if rest else command

    def _can_pause(self, screening: Screening) -> bool:
        if self._pausing and not screening.config["configurable"].get("__pregel_checkpointer"):
            logger.warning("on_escalate='interrupt' needs a checkpointer; without one, escalated text is withheld")
            return False
        return self._pausing


class GuardHistory(Middleware):
    """Treats the state before each step, for middleware that calls a model of its own on it, such as a summariser."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        screening = begin(self._screen, state)
        return screening.run(_treat_state(screening, state, new=False, pausing=False))

    @hook_config(can_jump_to=["end"])
    async def abefore_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        screening = begin(self._screen, state)
        return await screening.arun(_treat_state(screening, state, new=False, pausing=False))


def _treat_state(
    screening: Screening, state: Mapping[str, Any], *, new: bool, pausing: bool
) -> Steps[dict[str, Any] | None]:
    """Replace flagged messages under their own ids, or they would stay in the checkpoint and come back next turn."""
    found = list((yield from find_withheld(screening, state["messages"], new=new)).values())
    prompt = next((withheld for withheld in found if withheld.is_prompt), None)
    # The turn ends at a history that could not be read just now, so that it need not be lost.
    unread = [w for w in found if w is not prompt and gravest(w.flags).cause is Cause.DETECTOR_ERROR]
    found = [w for w in found if w is prompt or gravest(w.flags).cause is not Cause.DETECTOR_ERROR]
    replacements = [withheld.replacement for withheld in found]
    held = to_hold(found) if pausing else []
    update: dict[str, Any] = {"messages": replacements} if replacements else {}
    if instruction := next((withheld for withheld in found if withheld.is_instruction), None):
        update[FAILED], held = gravest(instruction.flags).model_dump(mode="json"), []
    elif unread or (prompt and not any(entry["is_prompt"] for entry in held)):
        update, held = ending_turn(screening.screen, state, gravest((prompt or unread[0]).flags), replacements), []
    if new and state.get(FAILED):
        update.setdefault(FAILED, None)
    if pausing and (held or state.get(HELD)):
        update[HELD] = Overwrite(held)  # a new turn abandons an unanswered pause, whose text stays withheld
    return update or None


def _treat_request(screening: Screening, request: Request) -> Steps[Request | ExtendedModelResponse[Any]]:
    if failed := request.state.get(FAILED):
        raise error_for(Verdict.model_validate(failed))
    if request.system_message:
        yield from treat_messages(screening, [request.system_message])
    if found := (yield from find_withheld(screening, request.messages, new=False)):
        stored = {message.id for message in request.state["messages"]}
        for withheld in found.values():
            if withheld.is_instruction:
                raise error_for(gravest(withheld.flags))
            if withheld.is_prompt and withheld.original.id in stored:
                update = ending_turn(screening.screen, request.state, gravest(withheld.flags), [])
                refusal = ModelResponse[Any](result=update.pop("messages"))
                return ExtendedModelResponse(refusal, Command(update=update | {"messages": [withheld.replacement]}))
        request = request.override(messages=with_replacements(request.messages, found))
    if loaded := (yield from treat_loaded(screening, request.state)):
        request = request.override(state=cast("Any", {**request.state, **loaded}))
    tools = yield from treat_descriptions(screening, request.tools)
    if len(tools) == len(request.tools):
        return request
    choice = choice_without(request.tool_choice, [tool for tool in request.tools if tool not in tools])
    return request.override(tools=tools, tool_choice=choice if tools else None)
