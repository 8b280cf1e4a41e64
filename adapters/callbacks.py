"""A callback handler that stops any model call which holds flagged text."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import RunnableConfig

from guardrail import Channel, Guard

from .errors import error_for
from .hooks import Work, hook
from .screening import Channels, Screen, Screening, Steps, enclosing, gravest
from .treatments.inputs import screen_variables
from .treatments.messages import find_withheld
from .treatments.tools import error_pieces
from .walker import Piece, description_piece, document_pieces
from .walker.variables import key_channels, named_variables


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
        self.screen = Screen.of(guard, channels=channels)
        self._running: dict[UUID, tuple[dict[str, Any], str | None]] = {}
        self._screenings: dict[UUID | None, Screening] = {}

    @hook
    def on_chain_start(self, serialized: Any, inputs: Any, **run: Any) -> Work:
        """A template's documents are screened before it merges them, whichever step they came from."""
        if run.get("run_type") != "prompt":
            self._enter_chain(run)
            return None
        screening = self._screening(run)
        channels = key_channels(serialized, self.screen.channels)
        return screening, screen_variables(screening, named_variables(serialized, inputs), channels)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        self._screenings.pop(run_id, None)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._screenings.pop(run_id, None)

    @hook
    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **run: Any) -> Work:
        screening, parameters = self._screening(run), run.get("invocation_params") or {}
        tools = [*(parameters.get("tools") or ()), *(parameters.get("functions") or ())]
        steps = self._before_model(screening, messages, map(description_piece, tools))
        return screening, self._then_expect_answer(steps, screening, run["run_id"])

    @hook
    def on_llm_start(self, serialized: Any, prompts: list[str], **run: Any) -> Work:
        screening = self._screening(run)
        return screening, self._before_model(screening, [], (Piece(prompt, Channel.USER) for prompt in prompts))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if screening := self._screenings.pop(run_id, None):
            for generation in chain.from_iterable(response.generations):
                if isinstance(generation, ChatGeneration):
                    screening.origins.note_answer(generation.message)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._screenings.pop(run_id, None)

    # Documents and results are screened as they arrive: merged into a prompt, their orders would look like the user's.

    def on_retriever_start(self, serialized: Any, query: str, *, run_id: UUID, **run: Any) -> None:
        self._running[run_id] = run, None

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **run: Any) -> None:
        self._running[run_id] = run, serialized.get("name")

    @hook
    def on_retriever_end(self, documents: Sequence[Document], *, run_id: UUID, **_: Any) -> Work:
        run, _source = self._running.pop(run_id, ({}, None))
        return self._arrived(run, (piece for document in documents for piece in document_pieces(document)))

    @hook
    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> Work:
        run, tool = self._running.pop(run_id, ({}, None))
        return self._arrived(run, self._screening(run).origins.output_pieces(output, tool, run.get("inputs")))

    @hook
    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> Work:
        run, tool = self._running.pop(run_id, ({}, None))
        return self._arrived(run, error_pieces(error, tool, run.get("inputs")))

    def on_retriever_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._running.pop(run_id, None)

    def _arrived(self, run: dict[str, Any], pieces: Iterable[Piece]) -> Work:
        if (around := enclosing.get()) and around.will_treat:
            return None
        screening = self._screening(run)
        return screening, screening.require_clean(pieces, admit=True)

    def _before_model(
        self, screening: Screening, conversations: list[list[BaseMessage]], others: Iterable[Piece]
    ) -> Steps[None]:
        for conversation in conversations:
            for withheld in (yield from find_withheld(screening, conversation, new=True)).values():
                raise error_for(gravest(withheld.flags))
        yield from screening.require_clean(others)

    def _then_expect_answer(self, steps: Steps[None], screening: Screening, run_id: UUID) -> Steps[None]:
        yield from steps
        self._screenings[run_id] = screening  # only now, because a call that is stopped reports no end

    def _screening(self, run: dict[str, Any]) -> Screening:
        return Screening(self.screen, config_of(run), enclosing.get() or self._screenings.get(run.get("parent_run_id")))

    def _enter_chain(self, run: dict[str, Any]) -> None:
        """The steps of a chain share what has passed in it."""
        self._screenings[run["run_id"]] = self._screenings.get(run.get("parent_run_id")) or self._screening(run)


def config_of(run: dict[str, Any]) -> RunnableConfig:
    return {"metadata": run.get("metadata") or {}, "run_id": run.get("run_id") or run.get("parent_run_id")}
