"""What the guard measures, and its export through OpenTelemetry when the host has set that up.

Every label comes from a closed set, so none holds text, a source, a scope or a subject.
"""

import bisect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakSet

from guardrail.review import QueueError, ReviewQueue, Selection
from guardrail.verdict import Action, Verdict

if TYPE_CHECKING:
    from opentelemetry.metrics import CallbackOptions, Counter, Histogram, Observation

VERDICT_LABELS = "action", "would_action", "channel", "cause", "stage"
LATENCY_BUCKETS = 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0
"""In seconds."""
_MAX_AGE = 2**26  # seconds, which is two years
_QUEUES: WeakSet[ReviewQueue] = WeakSet()


class _Instruments(NamedTuple):
    verdicts: "Counter"
    duration: "Histogram"


def verdict_labels(verdict: Verdict) -> tuple[str, ...]:
    """Return the values of `VERDICT_LABELS`."""
    return verdict.action.value, verdict.would_action.value, verdict.channel.value, verdict.cause.value, verdict.stage


def longest_wait(queue: ReviewQueue) -> float:
    """Return the seconds since the oldest pending escalation was first seen, or 0 if there is none."""
    now = datetime.now(UTC)

    def none_is_older(age: int) -> bool:
        return not queue.cases(Selection(action=Action.ESCALATE, until=now - timedelta(seconds=age)), limit=1)

    return 0 if none_is_older(0) else bisect.bisect_left(range(_MAX_AGE), True, key=none_is_older)


def is_set_up() -> bool:
    """Return whether the host has imported OpenTelemetry's metrics SDK. Until then, nothing is imported or recorded."""
    return "opentelemetry.sdk.metrics" in sys.modules


def watch(queue: ReviewQueue) -> None:
    """Report a queue's depth and age for as long as the queue exists."""
    _QUEUES.add(queue)
    if is_set_up():
        _instruments()


def record(verdict: Verdict, seconds: float) -> None:
    """Count a verdict and the time that it took. Call this only if `is_set_up()`."""
    instruments = _instruments()
    instruments.verdicts.add(1, dict(zip(VERDICT_LABELS, verdict_labels(verdict), strict=True)))
    instruments.duration.record(seconds, {"channel": verdict.channel.value, "stage": verdict.stage})


@cache
def _instruments() -> _Instruments:
    from opentelemetry.metrics import get_meter

    meter = get_meter("guardrail")  # if the host sets its provider later, this meter follows
    pending = _gauge(lambda queue: queue.count(), sum)
    escalated = _gauge(lambda queue: queue.count(Selection(action=Action.ESCALATE)), sum)
    meter.create_observable_gauge("guardrail.queue.pending", [pending], "{case}", "Cases that wait for a review.")
    meter.create_observable_gauge("guardrail.queue.escalated", [escalated], "{case}", "Pending cases that are held.")
    meter.create_observable_gauge(
        "guardrail.queue.age", [_gauge(longest_wait, max)], "s", "The age of the oldest pending escalation."
    )
    histogram = partial(meter.create_histogram, "guardrail.check.duration", "s", "The time that a verdict took.")
    try:
        duration = histogram(explicit_bucket_boundaries_advisory=LATENCY_BUCKETS)
    except TypeError:  # the host chooses the version, and those before 1.30 take no buckets
        duration = histogram()
    return _Instruments(meter.create_counter("guardrail.verdicts", "{verdict}", "Verdicts given."), duration)


def _gauge(
    read: Callable[[ReviewQueue], float], combine: Callable[[list[float]], float]
) -> Callable[["CallbackOptions"], Iterator["Observation"]]:
    """Return a callback that reads one figure from each store, and combines them. A failing store is left out."""
    from opentelemetry.metrics import Observation

    def observe(_: "CallbackOptions") -> Iterator[Observation]:
        figures: dict[str, float] = {}
        for queue in list(_QUEUES):
            with suppress(QueueError):
                if queue.location not in figures:
                    figures[queue.location] = read(queue)
        if figures:
            yield Observation(combine(list(figures.values())))

    return observe
