"""A guarded chain or graph."""

from collections.abc import Iterator
from typing import Any

from langchain_core.load import dumpd
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs

from guardrail.conversation.screening import Steps

from ..callbacks import FallbackCallback
from ..inputs import key_channels, screen_input
from ..screening import Options, RunScreening
from .base import AnyRunnable, Call, InputWrapper, Wrap, is_combinator

# Nothing else is forwarded: a method that runs the chain, or returns part of it, would bypass the guard.
_GRAPH_STATE = frozenset(
    {
        "checkpointer",
        "get_state",
        "aget_state",
        "get_state_history",
        "aget_state_history",
        "update_state",
        "aupdate_state",
    }
)


class GuardedChain(InputWrapper):
    """Screens the input, runs a copy whose parts are guarded, and adds a fallback callback."""

    def __init__(self, original: AnyRunnable, with_guarded_parts: AnyRunnable, options: Options, wrap: Wrap) -> None:
        self.original = original
        self.guard_options = options
        self.wrap = wrap
        self.name = getattr(original, "name", None)
        self._with_guarded_parts = with_guarded_parts
        self._bound_metadata = _bound_metadata(original)
        self._channels = key_channels([dumpd(template) for template in _templates(original)], options.channels)

    def with_config(self, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        # Not every runnable shows what was bound to it, so the metadata is noted here too.
        derived = super().with_config(config, **kwargs)
        derived._bound_metadata |= {**(config or {}), **kwargs}.get("metadata") or {}
        return derived

    def _guard_derived(self, runnable: AnyRunnable) -> AnyRunnable:
        derived = super()._guard_derived(runnable)
        if isinstance(derived, GuardedChain):
            derived._bound_metadata = self._bound_metadata | derived._bound_metadata
        return derived

    def _begin(self, config: RunnableConfig | None) -> RunScreening:
        if self._bound_metadata:
            config = merge_configs({"metadata": self._bound_metadata}, config)
        return RunScreening(self.guard_options, config)

    def _screen_call(self, screening: RunScreening, input: Any, kwargs: dict[str, Any]) -> Steps[Call]:
        screened = yield from screen_input(screening, input, self._channels)
        return Call(self._with_guarded_parts, screened, kwargs, FallbackCallback(screening))

    def __getattr__(self, name: str) -> Any:
        if name in _GRAPH_STATE:
            return getattr(self.original, name)
        raise AttributeError(f"a guarded chain has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"guarded({self.original!r})"


def _templates(part: Any) -> Iterator[ChatPromptTemplate]:
    """Yield the templates in a chain. The fallback callback sees any that are inside a function when they run."""
    if isinstance(part, ChatPromptTemplate):
        yield part
    elif is_combinator(part):
        yield from _templates([value for name, value in vars(part).items() if name not in ("kwargs", "config")])
    elif isinstance(part, list | tuple | dict):
        for item in part.values() if isinstance(part, dict) else part:
            yield from _templates(item)


def _bound_metadata(runnable: Any) -> dict[str, Any]:
    """Return the metadata that `with_config` has bound inside the guard, such as the scope."""
    fields = getattr(runnable, "__dict__", {})
    inner = fields.get("bound") or fields.get("runnable")
    config = fields.get("config")
    own = config.get("metadata") if isinstance(config, dict) else None
    return {**(_bound_metadata(inner) if inner else {}), **(own or {})}
