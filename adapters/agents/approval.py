"""Pause an agent before a held tool call runs. One node finds the calls, and the next one asks about them.

Resuming runs a node again. So the verdicts are checkpointed first, and a change in them cannot lose a rejection.
"""

import asyncio
from typing import Annotated, Any, NotRequired, TypedDict

from langchain.agents.middleware import AgentMiddleware
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, ToolCall, ToolMessage

from guardrail import Action, Verdict
from guardrail.conversation.notices import with_reference

from ..calls import notice_for, proposal
from ..screening import Options
from .middleware import APPROVED, CALL, agent_gate, approval_key, begin, has_checkpointer
from .pausing import PausingState, ask, review_request

HELD_CALLS = "guardrail_held_calls"


class HeldCall(TypedDict):
    call: ToolCall
    text: str
    """The call and the passages that it came from."""
    verdict: dict[str, Any]


class ApprovalState(PausingState):
    guardrail_held_calls: NotRequired[Annotated[list[HeldCall], PrivateStateAttr]]


class _CallMiddleware(AgentMiddleware[ApprovalState, Any, Any]):
    state_schema = ApprovalState

    def __init__(self, options: Options) -> None:
        self._options = options


class GuardHoldCalls(_CallMiddleware):
    """Finds the calls in the model's answer that need a person."""

    def after_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        screening, held = begin(self._options, state), []
        for call in _unanswered_calls(state["messages"]) if has_checkpointer() else ():
            gate = agent_gate(screening, state, proposal(call))
            # Any other call gets its recorded verdict when it is about to run.
            if gate.needs_check and gate.would_hold():
                verdict, text = gate.decide(record=True)
                if verdict.action is Action.ESCALATE:
                    held.append(HeldCall(call=call, text=text, verdict=verdict.model_dump(mode="json")))
        return {HELD_CALLS: held} if held or state.get(HELD_CALLS) else None

    async def aafter_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await asyncio.to_thread(self.after_model, state, runtime)


class GuardAskCalls(_CallMiddleware):
    """Asks about all held calls in one interrupt. A rejected call gets a notice as its result, so it never runs."""

    def after_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        if not (held := state.get(HELD_CALLS)):
            return None
        requests = [
            review_request(self._options.guard, each["text"], each["call"]["name"], [each["verdict"]], each["call"])
            for each in held
        ]
        approved, notices = list(state.get(APPROVED, ())), []
        unanswered = {call["id"] for call in _unanswered_calls(state["messages"])}
        for each, decision in zip(held, ask(requests, ["approve", "reject"]), strict=True):
            verdict = Verdict(**each["verdict"])
            if decision["type"] == "approve":
                approved.append(approval_key(CALL, verdict.digest))
            elif each["call"]["id"] in unanswered:
                notice = with_reference(self._options.wording.refused_call, verdict)
                notices.append(notice_for(proposal(each["call"]), notice))
        return {"messages": notices, APPROVED: approved, HELD_CALLS: []}

    async def aafter_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return self.after_model(state, runtime)


def _unanswered_calls(messages: list[Any]) -> list[ToolCall]:
    """Return the calls in the model's last answer that other middleware has not already answered."""
    answered = set()
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return [call for call in message.tool_calls if call["id"] not in answered]
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
    return []
