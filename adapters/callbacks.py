"""The callback handler, and the fallback callbacks that run under every wrapper and agent.

A fallback callback catches text that reaches a model by a route that could not be wrapped, such as inside a function.
"""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import wraps
from itertools import chain
from types import MethodType
from typing import Any, cast
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tracers.context import register_configure_hook

from guardrail import Channel, Guard
from guardrail.conversation.enforcement import find_withheld
from guardrail.conversation.extraction import Piece
from guardrail.conversation.screening import Steps, most_severe

from .calls import Proposal, gate_in_run
from .documents import document_pieces
from .errors import error_for
from .inputs import screen_variables
from .messages import MESSAGES, record_answer
from .screening import Channels, Options, RunScreening, enclosing
from .tools import description_piece, error_pieces, output_pieces
from .upstream import is_async_dispatch

Work = tuple[RunScreening, Steps[None]] | None

_innermost: ContextVar["FallbackCallback | None"] = ContextVar("guardrail_fallback", default=None)
register_configure_hook(_innermost, inheritable=True)


class _SyncOrAsync:
    """A callback method that is sync, except that an async run can await it when the guard has a second opinion.

    A second opinion takes seconds, and none of LangChain's three kinds of handler can wait for it safely:

    - An inline handler would block the event loop.
    - One that is not inline misses a completion model's start if any other handler, such as a tracer, is inline.
    - An async handler has its errors swallowed in a sync run.
    """

    def __init__(self, plan: Callable[..., Work]) -> None:
        @wraps(plan)
        def run(*args: Any, **kwargs: Any) -> None:
            if work := plan(*args, **kwargs):
                work[0].run(work[1])

        async def arun(*args: Any, **kwargs: Any) -> None:
            if work := plan(*args, **kwargs):
                await work[0].arun(work[1])

        self._run, self._arun = run, arun

    def __get__(self, handler: Any, owner: type | None = None) -> Callable[..., Any]:
        if handler is None:
            return self._run
        is_awaited = handler.options.guard.second_opinion is not None and is_async_dispatch()
        return MethodType(self._arun if is_awaited else self._run, handler)


def _sync_or_async(plan: Callable[..., Work]) -> Callable[..., Any]:
    """Decorate a callback so that it runs sync or async. The callback returns the screening to run, or None."""
    return cast("Callable[..., Any]", _SyncOrAsync(plan))


class GuardCallbackHandler(BaseCallbackHandler):
    """Raises `InputBlocked` or `ReviewPending` at a flagged prompt, document, tool result or tool description.

    A callback cannot change what a model is sent, so this can only stop the run. Pass it in the call's config, where
    it reaches every nested model. Its methods are synchronous on purpose: LangChain swallows the errors of an
    asynchronous handler in a synchronous call. Only a second opinion in an asynchronous call is awaited.

    Args:
        guard: By default one that the whole process shares.
        channels: The channels of prompt templates' variables, as for `guarded`.
    """

    raise_error = True
    # Otherwise an asynchronous run would hop to a thread for every event, each streamed token included.
    run_inline = True

    def __init__(self, guard: Guard | None = None, *, channels: Channels | None = None) -> None:
        self.options = Options.of(guard, channels=channels)
        self._running: dict[UUID, tuple[dict[str, Any], str | None]] = {}
        self._screenings: dict[UUID | None, RunScreening] = {}

    @_sync_or_async
    def on_chain_start(self, serialized: Any, inputs: Any, **run: Any) -> Work:
        """Screen a template's documents before it merges them, whichever step they came from."""
        if run.get("run_type") != "prompt":
            self._enter_chain(run)
            return None
        screening = self._screening(run)
        return screening, screen_variables(screening, serialized, inputs, self.options.channels)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        self._screenings.pop(run_id, None)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._screenings.pop(run_id, None)

    @_sync_or_async
    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **run: Any) -> Work:
        screening, parameters = self._screening(run), run.get("invocation_params") or {}
        tools = [*(parameters.get("tools") or ()), *(parameters.get("functions") or ())]
        steps = self._before_model(screening, messages, map(description_piece, tools))
        return screening, self._then_expect_answer(steps, screening, run["run_id"])

    @_sync_or_async
    def on_llm_start(self, serialized: Any, prompts: list[str], **run: Any) -> Work:
        screening = self._screening(run)
        return screening, self._before_model(screening, [], (Piece(prompt, Channel.USER) for prompt in prompts))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if screening := self._screenings.pop(run_id, None):
            for generation in chain.from_iterable(response.generations):
                if isinstance(generation, ChatGeneration):
                    record_answer(screening.authorship, generation.message)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._screenings.pop(run_id, None)

    # Documents and results are screened as they arrive: merged into a prompt, their orders would look like the user's.

    def on_retriever_start(self, serialized: Any, query: str, *, run_id: UUID, **run: Any) -> None:
        self._running[run_id] = run, None

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **run: Any) -> None:
        """Stop the run at a held call that no wrapper or middleware has checked, such as a sub-agent's."""
        name = serialized.get("name")
        if name and self.options.guard.checks_calls:
            call = Proposal(name, run.get("inputs") or input_str, run.get("tool_call_id"))
            if verdict := gate_in_run(self._screening(run), call).check():
                raise error_for(verdict)
        self._running[run_id] = run, name

    @_sync_or_async
    def on_retriever_end(self, documents: Sequence[Document], *, run_id: UUID, **_: Any) -> Work:
        run, _source = self._running.pop(run_id, ({}, None))
        return self._arrived(run, (piece for document in documents for piece in document_pieces(document)))

    @_sync_or_async
    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> Work:
        run, tool = self._running.pop(run_id, ({}, None))
        return self._arrived(run, output_pieces(self._screening(run).authorship, output, tool, run.get("inputs")))

    @_sync_or_async
    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> Work:
        run, tool = self._running.pop(run_id, ({}, None))
        return self._arrived(run, error_pieces(error, tool, run.get("inputs")))

    def on_retriever_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._running.pop(run_id, None)

    def _arrived(self, run: dict[str, Any], pieces: Iterable[Piece]) -> Work:
        if (around := enclosing.get()) and around.screens_output:
            return None
        screening = self._screening(run)
        return screening, screening.require_clean(pieces, admit=True)

    def _before_model(
        self, screening: RunScreening, conversations: list[list[BaseMessage]], others: Iterable[Piece]
    ) -> Steps[None]:
        for conversation in conversations:
            for withheld in (yield from find_withheld(screening, conversation, MESSAGES, new=True)).values():
                raise error_for(most_severe(withheld.flags))
        yield from screening.require_clean(others)

    def _then_expect_answer(self, steps: Steps[None], screening: RunScreening, run_id: UUID) -> Steps[None]:
        yield from steps
        self._screenings[run_id] = screening  # stored only now, because a stopped call reports no end

    def _screening(self, run: dict[str, Any]) -> RunScreening:
        outer = enclosing.get() or self._screenings.get(run.get("parent_run_id"))
        return RunScreening(self.options, _config_of(run), outer)

    def _enter_chain(self, run: dict[str, Any]) -> None:
        """Let the steps of a chain share what has passed in it."""
        self._screenings[run["run_id"]] = self._screenings.get(run.get("parent_run_id")) or self._screening(run)


class FallbackCallback(GuardCallbackHandler):
    """A context manager that covers every run that starts inside it, even one that is given its own callbacks.

    Args:
        screening: The wrapper's screening.
        screens_output: The wrapper will screen the output of the tool or retriever that runs inside. So nothing is
            raised when results arrive, only if a model starts before they have been screened.
    """

    def __init__(self, screening: RunScreening, *, screens_output: bool = False) -> None:
        self.options = screening.options
        self._running = {}
        self._screenings = {}
        self._outer = screening
        screening.screens_output = screens_output

    def __enter__(self) -> None:
        self._tokens = _innermost.set(self), enclosing.set(self._outer)

    def __exit__(self, *_: object) -> None:
        _innermost.reset(self._tokens[0])
        enclosing.reset(self._tokens[1])

    def _arrived(self, run: dict[str, Any], pieces: Iterable[Piece]) -> Work:
        if self._outer.screens_output and _innermost.get() is self:
            self._outer.pending.update(dict.fromkeys(pieces))
        return super()._arrived(run, pieces)

    def _before_model(
        self, screening: RunScreening, conversations: list[list[BaseMessage]], others: Iterable[Piece]
    ) -> Steps[None]:
        yield from screening.require_clean(self._outer.pending, admit=True)
        yield from super()._before_model(screening, conversations, others)

    def _screening(self, run: dict[str, Any]) -> RunScreening:
        return RunScreening(self.options, _config_of(run), self._outer)

    def _enter_chain(self, run: dict[str, Any]) -> None:
        """Do nothing, because the wrapper's screening is already shared."""


class AnswerCallback(FallbackCallback):
    """For a model whose input has just been screened. It only records what the model answers."""

    def _before_model(
        self, screening: RunScreening, conversations: list[list[BaseMessage]], others: Iterable[Piece]
    ) -> Steps[None]:
        yield from ()


class NodeCallback(FallbackCallback):
    """For a `ToolNode`, whose tools run in parallel. One tool's result must not stop another, which never sees it."""

    def __init__(self, screening: RunScreening) -> None:
        super().__init__(screening, screens_output=True)
        self._node_run: UUID | None = None

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **run: Any) -> None:
        self._node_run = self._node_run or run.get("parent_run_id")
        super().on_tool_start(serialized, input_str, run_id=run_id, **run)

    def _arrived(self, run: dict[str, Any], pieces: Iterable[Piece]) -> Work:
        is_own_tool = self._node_run is not None and run.get("parent_run_id") == self._node_run
        return None if is_own_tool else super()._arrived(run, pieces)


def _config_of(run: dict[str, Any]) -> RunnableConfig:
    return {"metadata": run.get("metadata") or {}, "run_id": run.get("run_id") or run.get("parent_run_id")}
