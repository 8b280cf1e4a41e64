"""Second opinions: what the user's function is shown, and how it is called.

The function runs in its own thread, with a time limit, and once for each text. The engine applies its answer.
"""

import inspect
import logging
import os
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from guardrail._utils.arguments import named
from guardrail._utils.cache import LRUCache
from guardrail._utils.lazy import LazyModule
from guardrail.channels import Channel
from guardrail.detectors.detector import Detector
from guardrail.review.cases import case_id
from guardrail.text import Tokens
from guardrail.text.characters import is_hidden
from guardrail.text.folding import fold
from guardrail.verdict import Label, Span, widened

if TYPE_CHECKING:
    import asyncio
else:
    asyncio = LazyModule("asyncio")

logger = logging.getLogger("guardrail")

MAX_CALLS = 64  # at once. Calls that have timed out count too, because their threads cannot be stopped.
MAX_SHOWN = 12_000  # characters
_CACHED_ANSWERS = 20_000
_LOOP_CHECK_SECONDS = 1.0
_CONTEXT_CHARACTERS = 500
_GAP = "\n[...]\n"
_DECODED_HEADER = "\n\n[The same with encodings and disguises undone, in lower case and with each digit as 0:]\n"


@dataclass(frozen=True)
class Doubt:
    """The argument of a second opinion: a text that the detector is not sure of."""

    text: str = field(repr=False)
    """The whole text or, if it is long, every flagged passage with its context. Treat it as hostile.

    Invisible characters are written as escapes. If anything is hidden or encoded, the decoded words follow.
    """
    channel: Channel
    """The channel to judge it by. This is `instructions` for a source that the policy lets give orders."""
    scope: str | None
    """The tenant."""


SecondOpinion = Callable[[Doubt], str | Awaitable[str | None] | None]
"""A function, sync or async, that returns "benign", "attack", or None to leave the text to a reviewer."""


class Question(NamedTuple):
    """An escalated text, as the engine passes it. The judge's thread makes a `Doubt` of it, which can be slow."""

    text: str
    digest: str
    channel: Channel
    scope: str | None
    flagged: Sequence[Span]
    detector: Detector

    @property
    def key(self) -> str:
        return case_id(self.digest, self.channel, self.scope)


class _Answer(NamedTuple):
    """Wraps a label, so that the cache can tell an answer of None from no answer."""

    label: Label | None


class _Call:
    """One running call of the opinion. Concurrent checks of the same text share its answer and its deadline."""

    def __init__(self, timeout: float) -> None:
        self._deadline = time.monotonic() + timeout
        self.answer: Future[Label | None] = Future()
        self.answer.set_running_or_notify_cancel()  # so that a caller who gives up cannot cancel it for the others

    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0.0)


_current_call: ContextVar[_Call | None] = ContextVar("guardrail_opinion", default=None)


def is_giving_opinion() -> bool:
    """Whether the caller runs inside a second opinion. False in a task that outlives the opinion that started it."""
    call = _current_call.get()
    return call is not None and not call.answer.done()


class Judge:
    """Calls a second opinion and caches its answers. Every failure is logged, and answered with None.

    Each operation on the cache and on the running calls is atomic, so there is no lock for a fork to inherit.
    """

    def __init__(self, opinion: SecondOpinion, timeout: float) -> None:
        _require_opinion(opinion)
        self.opinion = opinion
        self._timeout = timeout
        self._answers = LRUCache[str, _Answer](_CACHED_ANSWERS)
        # Keyed by process id, because a forked child has none of its parent's threads.
        self._calls: dict[int, dict[str, _Call]] = {}

    def cached_answer(self, question: Question) -> Label | None:
        answer = self._answers.get(question.key)
        return answer.label if answer else None

    def ask(self, question: Question) -> Label | None:
        if (call := self._start_or_join(question, None)) is None:
            return self.cached_answer(question)
        with self._logging_timeout(question):
            return call.answer.result(call.seconds_left())
        return None

    async def aask(self, question: Question) -> Label | None:
        if (call := self._start_or_join(question, asyncio.get_running_loop())) is None:
            return self.cached_answer(question)
        try:
            with self._logging_timeout(question):
                return await asyncio.wait_for(asyncio.wrap_future(call.answer), call.seconds_left())
        except asyncio.CancelledError:
            # No case will be queued. With a cached answer, `still_allows` would later pass the text without one.
            call.answer.add_done_callback(lambda _: self._answers.put(question.key, None))
            raise
        return None

    @contextmanager
    def _logging_timeout(self, question: Question) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            _log_failure(question, f"took more than {self._timeout:g} seconds")

    def _start_or_join(self, question: Question, loop: "asyncio.AbstractEventLoop | None") -> _Call | None:
        """Return the call to wait for, or None if the answer is cached or the opinion cannot be called now."""
        key, calls, new = question.key, self._calls.setdefault(os.getpid(), {}), _Call(self._timeout)
        if self._answers.get(key) or is_giving_opinion():
            return None
        if (call := calls.setdefault(key, new)) is not new:
            if call.seconds_left():
                return call
            _log_failure(question, "has not returned from an earlier call")
            return None

        def finish(label: Label | None) -> None:
            del calls[key]
            if call.seconds_left():
                call.answer.set_result(label)
            else:
                call.answer.set_exception(TimeoutError())

        def work() -> None:
            _current_call.set(call)
            finish(self._answer(question, call, loop))

        if self._answers.get(key):  # another call has finished since the check above
            finish(self.cached_answer(question))
        elif len(calls) > MAX_CALLS:
            _log_failure(question, f"is busy with {MAX_CALLS} other texts")
            finish(None)
        else:
            try:
                # An empty context keeps the caller's callbacks and config out. A pool's threads would delay exit.
                threading.Thread(target=Context().run, args=[work], name="guardrail-opinion", daemon=True).start()
            except RuntimeError:
                _log_failure(question, "could not be given a thread")
                finish(None)
        return call

    def _answer(self, question: Question, call: _Call, loop: "asyncio.AbstractEventLoop | None") -> Label | None:
        try:
            answer = self._call_opinion(question, call, loop)
            if not call.seconds_left():
                return None
            if not (answer is None or (isinstance(answer, str) and answer in tuple(Label))):
                _log_failure(question, f"gave a {type(answer).__name__} other than 'benign', 'attack' or None")
                return None
        except BaseException as error:  # noqa: BLE001 (nothing above this thread could handle it)
            if call.seconds_left():
                # Only the type is logged, because an exception's message can quote the text.
                _log_failure(question, f"failed with {type(error).__name__}")
            return None
        label = None if answer is None else Label(answer)
        self._answers.put(question.key, _Answer(label))
        return label

    def _call_opinion(self, question: Question, call: _Call, loop: "asyncio.AbstractEventLoop | None") -> object:
        tokens = question.detector.tokens(question.text)
        if (text := _excerpt(tokens, question.flagged)) is None:
            _log_failure(question, "was not asked, as the flagged passages are too long to show")
            return None
        answer = self.opinion(Doubt(text, question.channel, question.scope))
        return _await(answer, call.seconds_left(), loop) if inspect.isawaitable(answer) else answer


def _await(answer: Awaitable[object], seconds: float, loop: "asyncio.AbstractEventLoop | None") -> object:
    """Await an async opinion. Use the caller's event loop if there is one, as the opinion's clients are bound to it."""
    limited = asyncio.wait_for(answer, seconds)
    if loop is None:
        return asyncio.run(limited)
    result = asyncio.run_coroutine_threadsafe(limited, loop)
    while not (result.done() or loop.is_closed()):  # a loop can close without ending its tasks
        wait([result], _LOOP_CHECK_SECONDS)
    return result.result(0)


def _excerpt(tokens: Tokens, flagged: Sequence[Span]) -> str | None:
    """The text of a `Doubt`. None if the flagged passages do not all fit: an opinion on some cannot clear all."""
    whole = [Span(start=0, end=len(tokens.text))]
    for windows in (whole, widened(flagged, _CONTEXT_CHARACTERS)):
        written = _GAP.join(tokens.text[window.start : window.end] for window in windows)
        if not 0 < len(written) <= MAX_SHOWN:
            continue
        shown = _escape_hidden(written)
        if shown != written or _was_decoded(tokens):
            decoded = (tokens.words_between(window.start, window.end) for window in windows)
            shown += _DECODED_HEADER + _GAP.join(map(_escape_hidden, decoded))
        if len(shown) <= MAX_SHOWN:
            return shown
    return None


def _escape_hidden(text: str) -> str:
    """A model's tokenizer may drop invisible characters, and its client may refuse a lone surrogate."""
    return "".join(ascii(c)[1:-1] if is_hidden(c) and c != "\r" else c for c in text)


def _was_decoded(tokens: Tokens) -> bool:
    return "".join(tokens.words) != "".join(fold(tokens.text).split())


def _log_failure(question: Question, problem: str) -> None:
    logger.warning("the second opinion %s, so %s stays escalated", problem, question.digest)


def _require_opinion(opinion: object) -> None:
    expected, got = "second_opinion must be a function that takes one Doubt", type(opinion).__name__
    if isinstance(opinion, type):
        raise TypeError(f"{expected}, got the class {opinion.__name__}; pass an instance")
    if hasattr(opinion, "invoke"):
        raise TypeError(f"{expected}, got {got}; for a chat model, pass langchain_guardrail.ChatOpinion(model)")
    if not callable(opinion):
        raise TypeError(f"{expected}, got {got}")
    try:
        with suppress(ValueError):  # compiled functions may have no signature
            inspect.signature(opinion).bind(None)
    except TypeError as error:
        raise TypeError(f"{expected}, but this one cannot: {error}") from None


def require_timeout(seconds: object) -> None:
    """Raise TypeError or ValueError unless `seconds` is a positive, finite number."""
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TypeError(f"second_opinion_timeout must be a number of seconds, got {type(seconds).__name__}")
    if not 0 < seconds <= threading.TIMEOUT_MAX:
        raise ValueError(f"second_opinion_timeout must be positive and finite, got {named(seconds)}")
