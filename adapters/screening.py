"""Connect a `Screening` to a LangChain run: read the caller from its config, send it events, and raise its errors."""

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import (
    ensure_config,
    get_async_callback_manager_for_config,
    get_callback_manager_for_config,
    var_child_runnable_config,
)

from guardrail import Channel, Guard, Model, Policy, Rule, Verdict
from guardrail.conversation.extraction import Piece
from guardrail.conversation.notices import Wording
from guardrail.conversation.screening import Caller, Screening, Steps, most_severe
from guardrail.engine import attribution
from guardrail.judge import is_giving_opinion

from .errors import error_for
from .upstream import without_framework_prompts

SCOPE_KEY, SUBJECT_KEY, THREAD_KEY = "guardrail_scope", "guardrail_subject", "thread_id"
EVENT_NAME = "guardrail_verdict"

Channels = Mapping[str, Channel | str]


@cache
def default_guard() -> Guard:
    """Return the process's one default guard, so that all integrations share its cache and its queue."""
    return Guard()


@cache
def _skipping_guard() -> Guard:
    return Guard(model=Model({}), policy=Policy(channels=dict.fromkeys(Channel, Rule(mode="skip"))), queue=None)


@dataclass(frozen=True)
class Options:
    """The options that every integration takes."""

    guard: Guard
    wording: Wording
    redact: bool
    channels: Mapping[str, Channel]

    @classmethod
    def of(
        cls, guard: Guard | None, wording: Wording | None = None, redact: bool = False, channels: Channels | None = None
    ) -> Self:
        """Validate a user's arguments, and fill in the defaults."""
        if not isinstance(guard, Guard | None):
            raise TypeError(f"guard must be a guardrail.Guard, got {type(guard).__name__}")
        if not isinstance(wording, Wording | None):
            raise TypeError(f"wording must be a Wording, got {type(wording).__name__}")
        if not isinstance(channels, Mapping | None):
            raise TypeError(f"channels must map keys to channels, got {type(channels).__name__}")
        named = {key: Channel(channel) for key, channel in (channels or {}).items()}
        return cls(guard or default_guard(), wording or Wording(), redact, named)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # copies of a chain share the guard, whose queue holds a connection


enclosing: ContextVar["RunScreening | None"] = ContextVar("guardrail_screening", default=None)
"""The screening of the guarded chain, tool or agent step that is running."""


class RunScreening(Screening):
    """The screening of one LangChain call. Calls that are nested in a guarded chain or agent share what has passed.

    Args:
        options: The integration's options.
        config: The call's config.
        outer: The enclosing call's screening. By default that of the current context.
    """

    guard: Guard

    def __init__(
        self, options: Options, config: RunnableConfig | None = None, outer: "RunScreening | None" = None
    ) -> None:
        if is_giving_opinion():  # a judge must read the flagged text; shown a notice, it would find nothing wrong
            options = replace(options, guard=_skipping_guard())
        self.options = options
        self._config = config or {}
        outer = outer or enclosing.get()
        caller = _caller((self._config, var_child_runnable_config.get() or {}), outer.caller if outer else Caller())
        if outer and (outer.guard is not options.guard or outer.caller.scope != caller.scope):
            outer = None
        super().__init__(options.guard, options.wording, options.redact, caller, outer)
        self.passed_messages: dict[int, Any] = outer.passed_messages if outer else {}
        """Snapshots of the messages that have passed, by `id()`, so that nested calls need not walk them again."""
        self.screens_output = False
        """Whether the integration will screen the output of the tool or retriever that it is running."""
        self.pending: dict[Piece, None] = {}
        """The results and documents that have arrived meanwhile. They are checked if a model starts before that."""
        self._outer_pending = outer.pending if outer else {}

    def require_clean(self, pieces: Iterable[Piece], *, admit: bool = False, merged: bool = False) -> Steps[None]:
        """Check new pieces that no notice can replace, and raise a `GuardError` if any may not pass."""
        pieces = list(pieces)
        if flags := (yield from self.flags(pieces, new=True, merged=merged)):
            raise error_for(most_severe(flags))
        if admit:
            self.admit(pieces)

    def mark_withheld(self, pieces: Iterable[Piece]) -> None:
        """Tell the enclosing tool or retriever that these pieces were withheld, so that they need not stop it."""
        pending = self._outer_pending
        for piece in pieces:
            pending.pop(piece, None)
            if piece.channel is Channel.TOOL:  # a pending error may since have been put into a message
                for error in [each for each in list(pending) if each.text in piece.text]:
                    pending.pop(error, None)

    def send_event(self, verdict: Verdict) -> None:
        """Send a verdict into the run as a custom event."""
        manager = get_callback_manager_for_config(ensure_config(self._config))
        manager.on_custom_event(EVENT_NAME, _event(verdict), run_id=manager.parent_run_id)

    def _without_trusted_instructions(self, text: str) -> str:
        return without_framework_prompts(text)

    def _publish(self, verdict: Verdict) -> None:
        self.send_event(verdict)

    async def _apublish(self, verdict: Verdict) -> None:
        manager = get_async_callback_manager_for_config(ensure_config(self._config))
        await manager.on_custom_event(EVENT_NAME, _event(verdict), run_id=manager.parent_run_id)


def _event(verdict: Verdict) -> dict[str, Any]:
    return verdict.model_dump(mode="json") | attribution(verdict)


def _caller(configs: tuple[RunnableConfig, RunnableConfig], outer: Caller) -> Caller:
    """Read the caller from the call's config, then from the surrounding run's, then from the enclosing screening."""
    return Caller(
        _setting(configs, SCOPE_KEY, outer.scope),
        _setting(configs, SUBJECT_KEY, outer.subject),
        _setting(configs, THREAD_KEY, outer.thread),
        _run_id(configs[0]) or _run_id(configs[1]),
    )


def _setting(configs: tuple[RunnableConfig, ...], key: str, inherited: str | None) -> str | None:
    for config in configs:
        value = (config.get("metadata") or {}).get(key)
        if value is None and isinstance(callbacks := config.get("callbacks"), BaseCallbackManager):
            value = callbacks.inheritable_metadata.get(key)  # retrievers pass on their callbacks, not their config
        if value is not None:
            return str(value)
    if inherited is not None:
        return inherited
    for config in configs:
        if (value := (config.get("configurable") or {}).get(key)) is not None:
            if key != THREAD_KEY:  # servers let their clients set `configurable`, so it is not trusted
                raise ValueError(f'{key} belongs in the config\'s "metadata", not in "configurable"')
            return str(value)
    return None


def _run_id(config: RunnableConfig) -> str | None:
    """Return the run's own id if the caller chose one, or else the id of its parent."""
    run_id = config.get("run_id") or getattr(config.get("callbacks"), "parent_run_id", None)
    return str(run_id) if run_id else None
