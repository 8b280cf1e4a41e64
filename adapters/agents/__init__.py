"""Guard an agent made by `create_agent`. This needs the `agents` extra."""

from typing import Literal

from langchain.agents.middleware import AgentMiddleware

from guardrail import Guard
from guardrail.conversation import Wording

from ..screening import Options
from .approval import GuardAskCalls, GuardHoldCalls
from .middleware import GuardEntrance, GuardGate, GuardHistory, Middleware
from .pausing import GuardPause, resume_from_queue

__all__ = ["guard_middleware", "resume_from_queue"]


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
        on_escalate: "withhold" goes on without the text or the call. "interrupt" pauses for a person, and needs a
            checkpointer. The interrupt goes to the agent's caller, so use it only where that is not the end user.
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
    if pausing and options.guard.checks_calls:
        outer += [GuardAskCalls(options), GuardHoldCalls(options)]  # hooks after the model run in reverse order
    return [*outer, GuardHistory(options), *others, GuardGate(options)] if others else outer
