"""The action check for LangChain: read the conversation behind a tool call, and keep a held call from running."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config

from guardrail import Action, Channel, Verdict
from guardrail.conversation.calls import author_of, entries
from guardrail.conversation.extraction import content_pieces, data_pieces
from guardrail.conversation.notices import with_reference
from guardrail.conversation.tracing import Author, Entry

from .errors import error_for
from .messages import custom_tool_output, role_of
from .screening import RunScreening
from .upstream import graph_messages, is_human_decision, is_summary

MESSAGES_KEY = "guardrail_messages"
logger = logging.getLogger("guardrail")


class Proposal(NamedTuple):
    """A call that a model has asked for."""

    name: str
    arguments: Any
    id: str | None = None
    tool: Any = None
    """The tool itself, if it is known."""


class CallGate:
    """Checks one call, if the policy marks its tool with `acts`, and runs it unless it is held.

    Args:
        screening: The call's screening.
        call: The call.
        messages: The conversation so far, or None if it is not known.
        is_approved: Tells whether a person has approved an escalated call for this thread.
    """

    def __init__(
        self,
        screening: RunScreening,
        call: Proposal,
        messages: Sequence[Any] | None,
        is_approved: Callable[[Verdict], bool] | None = None,
    ) -> None:
        self._screening = screening
        self._call = call
        self._messages = messages
        self._is_approved = is_approved
        self._outer = _running.get()

    def run(self, execute: Callable[[], Any]) -> Any:
        if verdict := self.check():
            return self._stopped(verdict)
        with self._entered():
            return execute()

    async def arun(self, execute: Callable[[], Awaitable[Any]]) -> Any:
        if self.needs_check and (verdict := await asyncio.to_thread(self.check)):
            return self._stopped(verdict)
        with self._entered():
            return await execute()

    @property
    def needs_check(self) -> bool:
        """Whether the tool acts, and no enclosing integration has already let this call through."""
        guard, outer = self._screening.guard, self._outer
        is_checked = outer and outer._screening.guard is guard and outer._is_same_call(self._call)
        return guard.acts(self._call.name, scope=self._screening.caller.scope) and not is_checked

    def check(self) -> Verdict | None:
        """Return the verdict that stops the call, or None if it may run."""
        if not self.needs_check or not self._has_conversation():
            return None
        if self._is_approved:
            verdict, _ = self.decide(record=False)
            if verdict.action is Action.ESCALATE and self._is_approved(verdict):  # an approval never lifts a block
                return None
        verdict, _ = self.decide(record=True)
        return None if verdict.allowed else verdict

    def would_hold(self) -> bool:
        """Return whether the call would wait for a person. Nothing is recorded."""
        verdict, _ = self.decide(record=False)
        return verdict.action is Action.ESCALATE and not (self._is_approved and self._is_approved(verdict))

    def decide(self, *, record: bool) -> tuple[Verdict, str]:
        """Return the verdict on the call, and the text that a reviewer is shown for it."""
        screening, (name, arguments, *_) = self._screening, self._call
        verdict, text = screening.guard.decide_call(name, arguments, self._history(), screening.caller, record=record)
        if record and verdict.noteworthy:
            screening.send_event(verdict)
        return verdict, text

    def _is_same_call(self, call: Proposal) -> bool:
        return (self._call.name, self._call.id) == (call.name, call.id)

    def _has_conversation(self) -> bool:
        if self._messages is not None or self._outer:
            return True
        problem = (
            f"the policy marks {self._call.name} with acts=True, but its call cannot be checked without the "
            f'conversation; outside a graph with "messages", pass {{"configurable": {{"{MESSAGES_KEY}": messages}}}}'
        )
        policy, scope = self._screening.guard.policy, self._screening.caller.scope
        # A rule that skips the tool's results hides the tenant's mode, which still applies to its calls.
        if "monitor" not in (policy.mode_for(scope), policy.settings_for(Channel.TOOL, self._call.name, scope).mode):
            raise ValueError(problem)
        logger.warning("%s", problem)
        return False

    def _history(self) -> list[Entry]:
        """A sub-agent's conversation continues that of the call which started it. Its "user" is the calling model."""
        history = self._outer._history() if self._outer else []
        is_nested, wording = bool(history), self._screening.wording
        calls: dict[str | None, tuple[str, range]] = {}  # by id, the tool and the positions of its arguments
        for message in convert_to_messages(self._messages or ()):
            author, content = _author(message), message.content
            author = Author.MODEL if is_nested and author is Author.USER else author
            source, positions = calls.get(vars(message).get("tool_call_id", ""), (message.name, range(0)))
            if isinstance(content, str) and content.startswith((wording.held_call, wording.refused_call)):
                for position in positions:
                    history[position] = history[position]._replace(author=Author.HELD_CALL)
            source = source if author is Author.OUTSIDER else None  # a user's name must not pass for a trusted source
            history += entries(author, content_pieces(content, Channel.USER, source))
            for call in vars(message).get("tool_calls", ()):
                start = len(history)
                history += entries(Author.CALL, data_pieces(call["args"], Channel.USER))
                calls[call["id"]] = call["name"], range(start, len(history))
        return history

    def _stopped(self, verdict: Verdict) -> ToolMessage:
        if self._call.id is None:  # the caller is code, which would take a notice for the result
            raise error_for(verdict)
        wording = self._screening.wording
        text = wording.held_call if verdict.action is Action.ESCALATE else wording.refused_call
        return notice_for(self._call, with_reference(text, verdict))

    @contextmanager
    def _entered(self) -> Iterator[None]:
        is_repeat = self._outer and self._outer._is_same_call(self._call) and not self.needs_check
        token = _running.set(self._outer if is_repeat else self)
        try:
            yield
        finally:
            _running.reset(token)


_running: ContextVar[CallGate | None] = ContextVar("guardrail_call", default=None)
"""The gate of the innermost tool call that is running."""


def gate_in_run(screening: RunScreening, call: Proposal, config: RunnableConfig | None = None) -> CallGate:
    """Return the gate for a call whose conversation is the running graph's `messages`, or is given in the config."""
    messages = None
    if screening.guard.checks_calls:
        settings = {**ensure_config()["configurable"], **ensure_config(config)["configurable"]}
        messages = graph_messages(settings) or settings.get(MESSAGES_KEY)
    if not isinstance(messages, list | tuple | None):
        raise TypeError(f"{MESSAGES_KEY} must be a list of messages, got {type(messages).__name__}")
    return CallGate(screening, call, messages)


def proposal(call: Any, tool: Any = None) -> Proposal:
    """Convert one of a message's `tool_calls`."""
    return Proposal(call["name"], call["args"], call["id"], tool)


def notice_for(call: Proposal, notice: str) -> ToolMessage:
    """Return the result that tells the model why a call has no result of its own."""
    is_custom = (getattr(call.tool, "metadata", None) or {}).get("type") == "custom_tool"
    content = custom_tool_output(notice) if is_custom else notice
    return ToolMessage(content, name=call.name, tool_call_id=call.id, status="error")


def _author(message: BaseMessage) -> Author:
    if is_summary(message):
        return Author.SUMMARY
    return Author.USER if is_human_decision(message) else author_of(role_of(message))
