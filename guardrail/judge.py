"""Ask for second opinions: apart from the caller's run, within a time limit, and once for each text."""

import inspect
import logging
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, NamedTuple

from guardrail._utils.arguments import named
from guardrail._utils.lazy import LazyModule
from guardrail.channels import Channel
from guardrail.detectors.detector import Detector, Finding
from guardrail.detectors.ldt.zones import Zone
from guardrail.doubt import Doubt, show
from guardrail.review import Label
from guardrail.review.cases import case_id
from guardrail.verdict import Action

if TYPE_CHECKING:
    import asyncio
else:
    asyncio = LazyModule("asyncio")

logger = logging.getLogger("guardrail")

SecondOpinion = Callable[[Doubt], str | Awaitable[str | None] | None]
"""A function, plain or asynchronous, that answers "benign", "attack", or None to leave the text to people."""

MOST_CALLS = 64  # at once, overdue ones included: a thread cannot be stopped, so each of those keeps its own
_REMEMBERED_ANSWERS = 20_000
_LOOP_CHECK_SECONDS = 1.0


class Referral(NamedTuple):
    """An escalated text, as the guard hands it over."""

    text: str
    digest: str
    channel: Channel
    scope: str | None
    finding: Finding
    detector: Detector

    @property
    def key(self) -> str:
        return case_id(self.digest, self.channel, self.scope)


class _Call:
    """One call of the opinion. All who check its text meanwhile wait for the same answer, until the same moment."""

    def __init__(self, timeout: float) -> None:
        self._deadline = time.monotonic() + timeout
        self.answer: Future[Label | None] = Future()
        self.answer.set_running_or_notify_cancel()  # so that a caller who gives up cannot cancel it for the others

    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0.0)


_current_call: ContextVar[_Call | None] = ContextVar("guardrail_opinion", default=None)


def is_giving_opinion() -> bool:
    """Whether this code runs inside a second opinion. A task that one leaves behind does not."""
    call = _current_call.get()
    return call is not None and not call.answer.done()


def is_doubtful(action: Action, finding: Finding) -> bool:
    """A policy can escalate the Safe zone too, but not because the detector is unsure."""
    return action is Action.ESCALATE and finding.zone is not Zone.SAFE


class Opinions:
    """A guard's second opinion and its answers so far. Every failure is logged, and answered with None.

    Each step on the two dictionaries is atomic, so there is no lock for a fork to inherit.
    """

    def __init__(self, opinion: SecondOpinion, timeout: float) -> None:
        _require_opinion(opinion)
        self.opinion = opinion
        self._timeout = timeout
        self._answers: OrderedDict[str, Label | None] = OrderedDict()
        # By process, because a forked child has none of its parent's threads.
        self._calls: dict[int, dict[str, _Call]] = {}

    def remembered(self, referral: Referral) -> Label | None:
        key = referral.key
        with suppress(KeyError):
            self._answers.move_to_end(key)
        return self._answers.get(key)

    def ask(self, referral: Referral) -> Label | None:
        if (call := self._call(referral, None)) is None:
            return self.remembered(referral)
        try:
            return call.answer.result(call.seconds_left())
        except TimeoutError:
            _log_failure(referral, f"took more than {self._timeout:g} seconds")
            return None

    async def aask(self, referral: Referral) -> Label | None:
        if (call := self._call(referral, asyncio.get_running_loop())) is None:
            return self.remembered(referral)
        try:
            return await asyncio.wait_for(asyncio.wrap_future(call.answer), call.seconds_left())
        except asyncio.CancelledError:
            # No case will be queued, and a remembered answer would let the text pass as an old turn without one.
            call.answer.add_done_callback(lambda _: self._answers.pop(referral.key, None))
            raise
        except TimeoutError:
            _log_failure(referral, f"took more than {self._timeout:g} seconds")
            return None

    def _call(self, referral: Referral, loop: "asyncio.AbstractEventLoop | None") -> _Call | None:
        """The call to wait for, if there is a need and room for one."""
        key, calls, new = referral.key, self._calls.setdefault(os.getpid(), {}), _Call(self._timeout)
        if key in self._answers or is_giving_opinion():
            return None
        if (call := calls.setdefault(key, new)) is not new:
            if call.seconds_left():
                return call
            _log_failure(referral, "has not returned from an earlier call")
            return None

        def finish(label: Label | None) -> None:
            del calls[key]
            if call.seconds_left():
                call.answer.set_result(label)
            else:
                call.answer.set_exception(TimeoutError())

        def work() -> None:
            _current_call.set(call)
            finish(self._answer(referral, call, loop))

        if key in self._answers:  # a call has ended since the first look
            finish(self.remembered(referral))
        elif len(calls) > MOST_CALLS:
            _log_failure(referral, f"is busy with {MOST_CALLS} other texts")
            finish(None)
        else:
            try:
                # An empty context leaves the run's callbacks and config behind. A pool would be waited for at exit.
                threading.Thread(target=Context().run, args=[work], name="guardrail-opinion", daemon=True).start()
            except RuntimeError:
                _log_failure(referral, "could not be given a thread")
                finish(None)
        return call

    def _answer(self, referral: Referral, call: _Call, loop: "asyncio.AbstractEventLoop | None") -> Label | None:
        try:
            answer = self._consult(referral, call, loop)
            if not call.seconds_left():
                return None
            if not (answer is None or (isinstance(answer, str) and answer in tuple(Label))):
                _log_failure(referral, f"gave a {type(answer).__name__} other than 'benign', 'attack' or None")
                return None
        except BaseException as error:  # noqa: BLE001 (nothing above this thread could handle it)
            if call.seconds_left():
                # Only the type is logged: an exception's message can quote the text.
                _log_failure(referral, f"failed with {type(error).__name__}")
            return None
        label = self._answers[referral.key] = None if answer is None else Label(answer)
        if len(self._answers) > _REMEMBERED_ANSWERS:
            self._answers.popitem(last=False)
        return label

    def _consult(self, referral: Referral, call: _Call, loop: "asyncio.AbstractEventLoop | None") -> object:
        tokens = referral.detector.tokens(referral.text)
        if (text := show(tokens, referral.finding.spans)) is None:
            _log_failure(referral, "was not asked, as the flagged passages are too long to show")
            return None
        answer = self.opinion(Doubt(text, referral.channel, referral.scope))
        return _awaited(answer, call.seconds_left(), loop) if inspect.isawaitable(answer) else answer


def _awaited(answer: Awaitable[object], seconds: float, loop: "asyncio.AbstractEventLoop | None") -> object:
    """On the caller's event loop if there is one, since the clients that the opinion uses belong to that."""
    limited = asyncio.wait_for(answer, seconds)
    if loop is None:
        return asyncio.run(limited)
    result = asyncio.run_coroutine_threadsafe(limited, loop)
    while not (result.done() or loop.is_closed()):  # a loop can close without ending its tasks
        wait([result], _LOOP_CHECK_SECONDS)
    return result.result(0)


def _log_failure(referral: Referral, problem: str) -> None:
    logger.warning("the second opinion %s, so %s stays escalated", problem, referral.digest)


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
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TypeError(f"second_opinion_timeout must be a number of seconds, got {type(seconds).__name__}")
    if not 0 < seconds <= threading.TIMEOUT_MAX:
        raise ValueError(f"second_opinion_timeout must be positive and finite, got {named(seconds)}")
