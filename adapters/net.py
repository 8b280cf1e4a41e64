"""The handler under every wrapper and agent, for text that reaches a model by a way that could not be wrapped."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.messages import BaseMessage
from langchain_core.tracers.context import register_configure_hook

from .callbacks import GuardCallbackHandler, config_of
from .hooks import Work
from .screening import Screening, Steps, enclosing
from .walker import Piece

_innermost: ContextVar["Net | None"] = ContextVar("guardrail_net", default=None)
register_configure_hook(_innermost, inheritable=True)


class Net(GuardCallbackHandler):
    """As a context manager it covers every run that starts inside, even one that is given callbacks of its own.

    Args:
        screening: The wrapper's.
        treating: The wrapper will treat the output of the tool or retriever that runs under this net. So nothing is
            raised as results arrive, only if a model starts before they have been treated.
    """

    def __init__(self, screening: Screening, *, treating: bool = False) -> None:
        self.screen = screening.screen
        self._running = {}
        self._screenings = {}
        self._outer = screening
        screening.will_treat = treating

    def __enter__(self) -> None:
        self._tokens = _innermost.set(self), enclosing.set(self._outer)

    def __exit__(self, *_: object) -> None:
        _innermost.reset(self._tokens[0])
        enclosing.reset(self._tokens[1])

    def _arrived(self, run: dict[str, Any], pieces: Iterable[Piece]) -> Work:
        if self._outer.will_treat and _innermost.get() is self:
            self._outer.untreated.update(dict.fromkeys(pieces))
        return super()._arrived(run, pieces)

    def _before_model(
        self, screening: Screening, conversations: list[list[BaseMessage]], others: Iterable[Piece]
    ) -> Steps[None]:
        yield from screening.require_clean(self._outer.untreated, admit=True)
        yield from super()._before_model(screening, conversations, others)

    def _screening(self, run: dict[str, Any]) -> Screening:
        return Screening(self.screen, config_of(run), self._outer)

    def _enter_chain(self, run: dict[str, Any]) -> None:
        """The wrapper's screening is shared already."""


class AnswerNet(Net):
    """Under a model whose input has just been treated. It only notes what the model answers."""

    def _before_model(
        self, screening: Screening, conversations: list[list[BaseMessage]], others: Iterable[Piece]
    ) -> Steps[None]:
        yield from ()


class NodeNet(Net):
    """Under a `ToolNode`, whose tools run side by side. One's result must not stop another, which never sees it."""

    def __init__(self, screening: Screening) -> None:
        super().__init__(screening, treating=True)
        self._node_run: UUID | None = None

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **run: Any) -> None:
        self._node_run = self._node_run or run.get("parent_run_id")
        super().on_tool_start(serialized, input_str, run_id=run_id, **run)

    def _arrived(self, run: dict[str, Any], pieces: Iterable[Piece]) -> Work:
        is_own_tool = self._node_run is not None and run.get("parent_run_id") == self._node_run
        return None if is_own_tool else super()._arrived(run, pieces)
