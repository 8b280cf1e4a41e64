"""What the guard reads from an agent's state, and what it keeps there."""

import operator
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NotRequired, TypedDict

from langchain.agents.middleware.types import AgentState, PrivateStateAttr
from langchain_core.messages import AIMessage, BaseMessage
from langgraph.config import get_config

from guardrail import Action, Channel, Verdict
from guardrail.conversation.enforcement import Withheld
from guardrail.conversation.extraction import Piece
from guardrail.conversation.notices import with_reference
from guardrail.conversation.screening import Steps, most_severe
from guardrail.verdict import digest_of

from .. import upstream
from ..messages import record_calls, refusal
from ..screening import Options, RunScreening

HELD, APPROVED, FAILED = "guardrail_held", "guardrail_approved", "guardrail_failed"
ORIGINS = "guardrail_origins"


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


class PausingState(GuardState):
    guardrail_held: NotRequired[Annotated[list[Held], PrivateStateAttr, operator.add]]
    guardrail_approved: NotRequired[Annotated[list[str], PrivateStateAttr]]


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


def approval_key(channel: str, digest: str) -> str:
    """Return the key under which a person's approval of one text, in this thread, is saved."""
    return digest_of(repr((get_config()["configurable"].get("thread_id"), str(channel), digest)))


def to_hold(found: Iterable[Withheld[BaseMessage]]) -> list[Held]:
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


def screen_loaded_files(screening: RunScreening, state: Mapping[str, Any]) -> Steps[dict[str, Any]]:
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
