"""The guard as agent middleware. No single hook sees all text, so several are placed around the user's middleware."""

import logging
import operator
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, NotRequired, TypedDict, cast
from uuid import uuid4

from langchain.agents.middleware import AgentMiddleware, hook_config
from langchain.agents.middleware.types import (
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
)
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage
from langgraph.config import get_config
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, Overwrite

from guardrail import Action, Cause, Channel, Verdict
from guardrail.conversation.enforcement import Withheld, choice_without, find_withheld, screen_tools
from guardrail.conversation.extraction import Piece
from guardrail.conversation.notices import with_reference
from guardrail.conversation.screening import Steps, most_severe
from guardrail.verdict import digest_of

from .. import upstream
from ..callbacks import FallbackCallback
from ..calls import CallGate, Proposal, notice_for, proposal
from ..errors import GuardError, error_for
from ..messages import (
    MESSAGES,
    message_pieces,
    record_answer,
    record_calls,
    refusal,
    screen_messages,
    with_replacements,
)
from ..records import fields_of
from ..screening import Options, RunScreening
from ..tools import ToolCall, description_piece

logger = logging.getLogger("guardrail")
HELD, APPROVED, FAILED = "guardrail_held", "guardrail_approved", "guardrail_failed"
ORIGINS, SYSTEM_PROMPT = "guardrail_origins", "guardrail_system_prompt"
CALL = "call"
"""Takes the place of a channel in the key of a call's approval."""

Middleware = AgentMiddleware[Any, Any, Any]
Request = ModelRequest[Any]


class Held(TypedDict):
    """An escalated message. It is checkpointed before the run pauses, so resuming neither scores nor runs anything."""

    message: BaseMessage
    is_prompt: bool
    source: str | None
    texts: list[str]
    verdicts: list[dict[str, Any]]


class GuardState(AgentState[Any]):
    guardrail_failed: NotRequired[Annotated[dict[str, Any] | None, PrivateStateAttr]]
    """The verdict on a system message of this turn. It is raised a step later, once the message has left the state."""
    guardrail_origins: NotRequired[Annotated[dict[str, Any], PrivateStateAttr, operator.or_]]
    """Digests of what the model answered and tools returned in this thread. Ordinary input cannot set them."""
    guardrail_system_prompt: NotRequired[Annotated[str, PrivateStateAttr]]
    """For the action check, which trusts its values. A tool's hook is not shown the model's request."""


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
        screening.run(_screen_loaded_files(screening, request.state))  # a sub-agent loads the same skills
        gate = agent_gate(screening, request.state, proposal(request.tool_call, request.tool))
        callback = FallbackCallback(screening, screens_output=True)
        try:
            result = gate.run(lambda: call.run(lambda: handler(request), callback))
        except GuardError as error:
            return self._stopped(request, error)
        return self._with_held(request, call, result)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        screening = begin(self._options, request.state)
        call = ToolCall(screening, request.tool_call["name"], request)
        await screening.arun(_screen_loaded_files(screening, request.state))
        gate = agent_gate(screening, request.state, proposal(request.tool_call, request.tool))
        callback = FallbackCallback(screening, screens_output=True)
        try:
            result = await gate.arun(lambda: call.arun(lambda: handler(request), callback))
        except GuardError as error:
            return self._stopped(request, error)
        return self._with_held(request, call, result)

    def _begin_request(self, request: Request) -> RunScreening:
        screening = super()._begin_request(request)
        if request.system_message:  # no inner middleware has run yet, so this is what the developer configured
            screening.admit(message_pieces(request.system_message, Channel.INSTRUCTIONS))
        return screening

    def _answered(self, screening: RunScreening, request: Request, response: ModelResponse[Any]) -> Any:
        """Save the authorship records in the state, for later turns and other processes."""
        if response.structured_response is not None:  # the result that confirms it repeats the model's words
            for message in response.result:
                if isinstance(message, ToolMessage):
                    record_answer(screening.authorship, message)
        state = cast("Mapping[str, Any]", request.state)
        saved = state.get(ORIGINS, {})
        new = {key: record for key, record in dict(screening.authorship.records).items() if saved.get(key) != record}
        update: dict[str, Any] = {ORIGINS: new} if new else {}
        prompt = str(request.system_message.text) if request.system_message else ""
        if screening.guard.checks_calls and prompt != state.get(SYSTEM_PROMPT, ""):
            update[SYSTEM_PROMPT] = prompt
        return ExtendedModelResponse(response, Command(update=update)) if update else response

    def _stopped(self, request: ToolCallRequest, error: GuardError) -> ToolMessage:
        """Return the result for a tool, such as a sub-agent, that was stopped at flagged text or at a held call."""
        wording = self._options.wording
        text = wording.held_inner_call if error.verdict.cause is Cause.UNTRUSTED_REQUEST else wording.withheld_result
        return notice_for(proposal(request.tool_call, request.tool), with_reference(text, error.verdict))

    def _with_held(self, request: ToolCallRequest, call: ToolCall, result: Any) -> Any:
        """Add the escalated originals to the result, for `GuardPause`. Pausing here would run the tool twice."""
        first, *rest = result if isinstance(result, list) and result else [result]
        leaves_agent = getattr(request.tool, "return_direct", False) or getattr(first, "graph", None)
        if not call.withheld or leaves_agent or not self._can_pause():
            return result
        for withheld in call.withheld:
            withheld.replacement.id = withheld.replacement.id or str(uuid4())
        held = {HELD: _to_hold(call.withheld)}
        if not held[HELD]:
            return result
        command = first if isinstance(first, Command) else Command(update={"messages": [first]})
        command = replace(command, update={**fields_of(command.update), **held})
        return [command, *rest] if rest else command

    def _can_pause(self) -> bool:
        if self._pausing and not has_checkpointer():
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
    held = _to_hold(found) if pausing else []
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
    if loaded := (yield from _screen_loaded_files(screening, request.state)):
        request = request.override(state=cast("Any", {**request.state, **loaded}))
    tools, dropped = yield from screen_tools(screening, request.tools, description_piece)
    if not dropped:
        return request
    return request.override(tools=tools, tool_choice=choice_without(request.tool_choice, dropped) if tools else None)


def begin(options: Options, state: Mapping[str, Any]) -> RunScreening:
    """Return a screening that knows this thread's approvals, and who wrote its messages."""
    screening = RunScreening(options)
    authorship = screening.authorship
    authorship.records.update(state.get(ORIGINS, {}))
    if upstream.uses_deep_agents():
        authorship.instruction_paths += set(upstream.instruction_paths(state)).difference(authorship.instruction_paths)
    if answer := next((each for each in reversed(state["messages"]) if isinstance(each, AIMessage)), None):
        record_calls(authorship, answer)
    if approved := state.get(APPROVED):

        def is_approved(piece: Piece) -> bool:
            return approval_key(piece.channel, digest_of(piece.text)) in approved

        screening.is_approved = is_approved
    return screening


def agent_gate(screening: RunScreening, state: Mapping[str, Any], call: Proposal) -> CallGate:
    """Return the gate for one of an agent's calls, which knows the system prompt and this thread's approvals."""
    prompt, approved = state.get(SYSTEM_PROMPT), state.get(APPROVED, ())

    def is_approved(verdict: Verdict) -> bool:
        return approval_key(CALL, verdict.digest) in approved

    messages = [SystemMessage(prompt), *state["messages"]] if prompt else state["messages"]
    return CallGate(screening, call, messages, is_approved if approved else None)


def has_checkpointer() -> bool:
    return bool(get_config()["configurable"].get(CONFIG_KEY_CHECKPOINTER))


def approval_key(channel: str, digest: str) -> str:
    """Return the key under which a person's approval of one text or call, in this thread, is saved."""
    return digest_of(repr((get_config()["configurable"].get("thread_id"), str(channel), digest)))


def _to_hold(found: Iterable[Withheld[BaseMessage]]) -> list[Held]:
    """Return the withheld messages that a person's approval would let through."""
    return [
        Held(
            message=withheld.original.model_copy(update={"id": withheld.replacement.id}),
            is_prompt=withheld.is_prompt,
            source=withheld.flags[0].piece.source,
            texts=[flag.piece.text for flag in withheld.flags],
            verdicts=[flag.verdict.model_dump(mode="json") for flag in withheld.flags],
        )
        for withheld in found
        if most_severe(withheld.flags).action is Action.ESCALATE
    ]


def ending_turn(options: Options, state: Mapping[str, Any], verdict: Verdict, messages: list[Any]) -> dict[str, Any]:
    """Return an update that writes `messages`, then a refusal, and ends the turn."""
    update = {"messages": [*messages, refusal(options.wording, verdict)], "jump_to": "end"}
    # Otherwise the previous turn's structured response would be returned as this turn's.
    return update | {"structured_response": None} if "structured_response" in state else update


def _screen_loaded_files(screening: RunScreening, state: Mapping[str, Any]) -> Steps[dict[str, Any]]:
    """Screen the memory and skills that deepagents has loaded, before its middleware puts them in the system prompt.

    They are instructions, so orders in them are normal. An attacker may have written them, so a flagged one becomes a
    notice and not an error. Returns the state's changes for one request: the saved state keeps the text, in case a
    reviewer approves it.
    """
    if not upstream.uses_deep_agents():
        return {}
    memory, skills, errors = {}, [], []
    for path, text in (state.get(upstream.MEMORY) or {}).items():
        memory[path] = (yield from _file_notice(screening, upstream.memory_as_shown(text), path)) or text
    for skill in state.get(upstream.SKILLS) or ():
        if notice := (yield from _file_notice(screening, upstream.skill_as_shown(skill), skill["path"])):
            skill = {"name": "withheld", "description": notice, "path": "", "allowed_tools": []}
        skills.append(skill)
    for error in state.get(upstream.SKILL_ERRORS) or ():
        errors.append((yield from _file_notice(screening, error, None)) or error)  # noqa: PERF401
    loaded = {upstream.MEMORY: memory, upstream.SKILLS: skills, upstream.SKILL_ERRORS: errors}
    return {key: value for key, value in loaded.items() if value and value != state[key]}


def _file_notice(screening: RunScreening, text: str, source: str | None) -> Steps[str | None]:
    piece = Piece(text, Channel.INSTRUCTIONS, source)
    flags = yield from screening.flags([piece], new=False)
    notice = with_reference(screening.wording.withheld_file, most_severe(flags)) if flags else None
    screening.admit([piece._replace(text=notice or text)])
    return notice
