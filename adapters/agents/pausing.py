"""Pause an agent at an escalated message, in the shape of LangChain's human-in-the-loop requests."""

import operator
from collections.abc import Mapping
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentMiddleware, hook_config
from langchain.agents.middleware.human_in_the_loop import ActionRequest, DecisionType, HITLRequest, ReviewConfig
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import BaseMessage, ToolCall
from langgraph.types import Command, Interrupt, Overwrite, interrupt

from guardrail import Action, Channel, Guard, Label, Verdict
from guardrail.conversation.extraction import Piece
from guardrail.conversation.screening import Steps, most_severe
from guardrail.review import QueueError
from guardrail.verdict import digest_of

from ..messages import replacement_for
from ..screening import Options, RunScreening
from .middleware import APPROVED, HELD, GuardState, Held, approval_key, begin, ending_turn

ACTION_NAME = "guardrail_review"


class PausingState(GuardState):
    guardrail_held: NotRequired[Annotated[list[Held], PrivateStateAttr, operator.add]]
    guardrail_approved: NotRequired[Annotated[list[str], PrivateStateAttr]]


class GuardPause(AgentMiddleware[PausingState, Any, Any]):
    """Asks about every held message in one interrupt, in a node that does nothing else: resuming runs it again."""

    state_schema = PausingState

    def __init__(self, options: Options) -> None:
        self._options = options

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: PausingState, runtime: Any) -> dict[str, Any] | None:
        screening = begin(self._options, state)
        return screening.run(_review(screening, state))

    @hook_config(can_jump_to=["end"])
    async def abefore_model(self, state: PausingState, runtime: Any) -> dict[str, Any] | None:
        screening = begin(self._options, state)
        return await screening.arun(_review(screening, state))


def resume_from_queue(paused: Interrupt, guard: Guard | None = None) -> Command[Any] | None:
    """Build the command that resumes a paused run, from the decisions in the review queue.

    Args:
        paused: From `result["__interrupt__"]` or `agent.get_state(config).interrupts`.
        guard: The agent's guard, unless that is the default one.

    Returns:
        The command, or None while a decision is missing.

    Raises:
        TypeError: `paused` is not an `Interrupt`.
        ValueError: The interrupt is not the guard's, or the run paused under another queue.
    """
    if not isinstance(paused, Interrupt):
        raise TypeError(f"expected one Interrupt, such as result['__interrupt__'][0], got {type(paused).__name__}")
    guard = Options.of(guard).guard
    decisions = []
    for request in paused.value["action_requests"]:
        if request["name"] != ACTION_NAME:
            raise ValueError(f"this interrupt is not the guard's: it asks about {request['name']!r}")
        labels = {_outcome(guard, case_id, request["args"].get("queue")) for case_id in request["args"]["case_ids"]}
        if Label.ATTACK not in labels and None in labels:
            return None
        decisions.append({"type": "reject" if Label.ATTACK in labels else "approve"})
    return Command(resume={paused.id: {"decisions": decisions}})


def _outcome(guard: Guard, case_id: str, queue_mark: str | None) -> Label | None:
    """Return a case's label. An expired or purged case will never be decided, so it counts as an attack."""
    if found := guard.queue.find([case_id]):
        return found[0].label
    if queue_mark not in (None, _queue_mark(guard)):
        raise ValueError(f"this run paused under another queue than {guard.queue.location}; pass the agent's guard")
    return Label.ATTACK


def _queue_mark(guard: Guard) -> str | None:
    """Return a value that identifies the queue without showing the agent's caller where it is."""
    try:
        return digest_of(guard.queue.location)[:16]
    except QueueError:
        return None


def _review(screening: RunScreening, state: Mapping[str, Any]) -> Steps[dict[str, Any] | None]:
    if not state.get(HELD):
        return None
    present = {message.id for message in state["messages"]}
    held: list[Held] = [entry for entry in state[HELD] if entry["message"].id in present]
    approved = list(state.get(APPROVED, ()))
    messages: list[BaseMessage] = []
    refused = None
    requests = [
        review_request(screening.guard, "\n\n".join(entry["texts"]), entry["source"], entry["verdicts"])
        for entry in held
    ]
    for entry, decision in zip(held, ask(requests, ["approve", "edit", "reject"]), strict=True):
        verdicts = [Verdict(**verdict) for verdict in entry["verdicts"]]
        message, stopped = None, None
        if decision["type"] == "approve":
            approved += [approval_key(verdict.channel, verdict.digest) for verdict in verdicts]
            message = entry["message"]
        elif decision["type"] == "edit":
            message, stopped = yield from _edit(screening, entry, verdicts[0].channel, _edited_text(decision))
        else:
            stopped = verdicts[0].model_copy(update={"action": Action.BLOCK, "would_action": Action.BLOCK})
        messages += [message] if message else []
        if stopped and entry["is_prompt"]:
            refused = stopped
    update = ending_turn(screening.options, state, refused, messages) if refused else {"messages": messages}
    return update | {HELD: Overwrite([]), APPROVED: approved}


def _edit(
    screening: RunScreening, held: Held, channel: Channel, text: str
) -> Steps[tuple[BaseMessage, Verdict | None]]:
    """Screen a person's edit. Return the new message, and the verdict if the edit is flagged."""
    message = held["message"].model_copy(update={"content": text})
    flags = yield from screening.flags([Piece(text, channel, held["source"])], new=True)
    return ((yield from replacement_for(screening, message, flags)), most_severe(flags)) if flags else (message, None)


def ask(requests: list[ActionRequest], allowed: list[DecisionType]) -> list[Any]:
    """Get one decision for each request. Ask again after a malformed answer, as raising would jam the thread."""
    configs = [ReviewConfig(action_name=ACTION_NAME, allowed_decisions=allowed) for _ in requests]
    shown = requests
    while requests:
        match interrupt(HITLRequest(action_requests=shown, review_configs=configs)):
            case {"decisions": [*decisions]} if len(decisions) == len(requests) and all(
                _is_decision(decision) and decision["type"] in allowed for decision in decisions
            ):
                return decisions
        choices = "approve, reject, or edit with edited_action.args.text" if "edit" in allowed else "approve or reject"
        problem = f'The last answer was not understood. Send {{"decisions": [...]}} with {len(requests)} of {choices}. '
        shown = [{**request, "description": problem + request["description"]} for request in requests]
    return []


def review_request(
    guard: Guard, text: str, source: str | None, verdicts: list[dict[str, Any]], call: ToolCall | None = None
) -> ActionRequest:
    """Return the request for a person's decision on a held message, or on a held call."""
    args = {
        "text": text,
        "channel": verdicts[0]["channel"],
        "source": source,
        "case_ids": [verdict["case_id"] for verdict in verdicts],
        "queue": _queue_mark(guard),
    }
    if call:
        args["call"] = {"name": call["name"], "args": call["args"]}
    effect = "run it" if call else "let the model read it"
    return ActionRequest(name=ACTION_NAME, args=args, description=f"{verdicts[0]['reason']} Approve to {effect}.")


def _is_decision(decision: Any) -> bool:
    match decision:
        case {"type": "approve" | "reject"} | {"type": "edit", "edited_action": {"args": {"text": str()}}}:
            return True
    return False


def _edited_text(decision: Any) -> str:
    return str(decision["edited_action"]["args"]["text"])
