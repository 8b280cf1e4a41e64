"""What the guard keeps in an agent's state, and the updates that it makes."""

import operator
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NotRequired, TypedDict

from langchain.agents.middleware.types import AgentState, PrivateStateAttr
from langchain_core.messages import AIMessage, BaseMessage

from guardrail import Action, Verdict
from guardrail.verdict import digest_of

from ..screening import Screen, Screening, gravest
from ..treatments.messages import Withheld
from ..walker import Piece
from ..walker.frameworks import instruction_paths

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


def begin(screen: Screen, state: Mapping[str, Any]) -> Screening:
    """A screening that honours the approvals given in this thread, and knows who wrote its messages."""
    screening = Screening(screen)
    origins = screening.origins
    origins.notes.update(state.get(ORIGINS, {}))
    origins.instruction_paths += set(instruction_paths(state)).difference(origins.instruction_paths)
    if answer := next((each for each in reversed(state["messages"]) if isinstance(each, AIMessage)), None):
        origins.note_calls(answer)
    if approved := state.get(APPROVED):

        def is_approved(piece: Piece) -> bool:
            return approval(screening, piece.channel, digest_of(piece.text)) in approved

        screening.is_approved = is_approved
    return screening


def approval(screening: Screening, channel: str, digest: str) -> str:
    return digest_of(repr((screening.config["configurable"].get("thread_id"), str(channel), digest)))


def to_hold(found: Iterable[Withheld]) -> list[Held]:
    """Those of the messages that a person's approval would let through."""
    return [
        Held(
            message=withheld.original.model_copy(update={"id": withheld.replacement.id}),
            is_prompt=withheld.is_prompt,
            source=withheld.flags[0].piece.source,
            texts=[flag.piece.text for flag in withheld.flags],
            verdicts=[flag.verdict.model_dump(mode="json") for flag in withheld.flags],
        )
        for withheld in found
        if gravest(withheld.flags).action is Action.ESCALATE
    ]


def ending_turn(screen: Screen, state: Mapping[str, Any], verdict: Verdict, messages: list[Any]) -> dict[str, Any]:
    """An update that writes `messages`, then a refusal, and ends the turn."""
    update = {"messages": [*messages, screen.wording.refuse(verdict)], "jump_to": "end"}
    # Or the previous turn's would be returned as this turn's answer.
    return update | {"structured_response": None} if "structured_response" in state else update
