"""A callback handler that stops any model call which holds flagged text."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.tracers.context import register_configure_hook

from guardrail import Channel, Guard

from .errors import error_for
from .screening import Screen, Screening, enclosing, gravest, output_is_treated
from .treatments.messages import find_withheld
from .treatments.tools import ToolCall
from .walker import Piece, description_piece, document_pieces


class GuardCallbackHandler(BaseCallbackHandler):
    """Raises `InputBlocked` or `ReviewPending` at a flagged prompt, document, tool result or tool description.

    A callback cannot change what a model is sent, so this can only stop the run. Pass it in the call's config, where
    it reaches every nested model. Its methods are synchronous on purpose: LangChain swallows the errors of an
    asynchronous handler in a synchronous call.
    """

    raise_error = True
    # Otherwise an asynchronous run would hop to a thread for every event, each streamed token included.
    run_inline = True
    ignore_chain = True

    def __init__(self, guard: Guard | None = None) -> None:
        self._screen = Screen.of(guard)
        self._running: dict[UUID, tuple[Screening, str | None]] = {}

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **run: Any) -> None:
        screening = self._screening(run)
        for conversation in messages:
            for withheld in screening.run(find_withheld(screening, conversation, new=True)).values():
                raise error_for(gravest(withheld.flags))
        parameters = run.get("invocation_params") or {}
        _require_clean(screening, map(description_piece, parameters.get("tools") or parameters.get("functions") or ()))

    def on_llm_start(self, serialized: Any, prompts: list[str], **run: Any) -> None:
        _require_clean(self._screening(run), (Piece(prompt, Channel.USER) for prompt in prompts))

    # Documents and results are screened as they arrive: merged into a prompt, their orders would look like the user's.

    def on_retriever_start(self, serialized: Any, query: str, *, run_id: UUID, **run: Any) -> None:
        self._start(run_id, run, None)

    def on_retriever_end(self, documents: Sequence[Document], *, run_id: UUID, **run: Any) -> None:
        if started := self._running.pop(run_id, None):
            pieces = [piece for document in documents for piece in document_pieces(document)]
            _require_clean(started[0], pieces)
            started[0].admit(pieces)

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **run: Any) -> None:
        self._start(run_id, run, serialized.get("name"))

    def on_tool_end(self, output: Any, *, run_id: UUID, **run: Any) -> None:
        if started := self._running.pop(run_id, None):
            call = ToolCall(*started)
            started[0].run(call.treat(output))
            if call.flags:
                raise error_for(gravest(call.flags))

    def on_retriever_error(self, error: BaseException, *, run_id: UUID, **run: Any) -> None:
        self._running.pop(run_id, None)

    on_tool_error = on_retriever_error

    def _start(self, run_id: UUID, run: dict[str, Any], source: str | None) -> None:
        if not output_is_treated.get():
            self._running[run_id] = self._screening(run), source

    def _screening(self, run: dict[str, Any]) -> Screening:
        return Screening(self._screen, {"metadata": run.get("metadata") or {}})


def _require_clean(screening: Screening, pieces: Iterable[Piece]) -> None:
    if flags := screening.run(screening.flags(pieces, new=True)):
        raise error_for(gravest(flags))


_net: ContextVar["Net | None"] = ContextVar("guardrail_net", default=None)
register_configure_hook(_net, inheritable=True)


class Net(GuardCallbackHandler):
    """The handler under a guarded chain or agent, for text that arrives by a way that could not be wrapped."""

    def __init__(self, screening: Screening) -> None:
        self._running = {}
        self._own = screening
        self._left_to_caller: list[Piece] = []

    def on_retriever_end(self, documents: Sequence[Document], *, run_id: UUID, **run: Any) -> None:
        if run_id not in self._running:
            self._left_to_caller += [document_pieces(document)[0] for document in documents]
        super().on_retriever_end(documents, run_id=run_id, **run)

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **run: Any) -> None:
        if self._left_to_caller:
            self._screen_early("\n".join(message.text for conversation in messages for message in conversation))
        super().on_chat_model_start(serialized, messages, **run)

    def on_llm_start(self, serialized: Any, prompts: list[str], **run: Any) -> None:
        self._screen_early("\n".join(prompts))
        super().on_llm_start(serialized, prompts, **run)

    def _screen_early(self, prompt: str) -> None:
        """A tool or retriever is showing documents to a model of its own, before its caller could treat them."""
        used = [piece for piece in self._left_to_caller if piece.text in prompt]
        _require_clean(self._own, used)
        self._own.admit(used)

    @contextmanager
    def cast(self) -> Iterator[None]:
        """Cover every run that starts in this context, even one that is given callbacks of its own."""
        tokens = _net.set(self), enclosing.set(self._own)
        try:
            yield
        finally:
            _net.reset(tokens[0])
            enclosing.reset(tokens[1])

    def _screening(self, run: dict[str, Any]) -> Screening:
        return self._own
