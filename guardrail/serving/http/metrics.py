"""The service's metrics, in Prometheus's format."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from guardrail.review import QueueError, QueueHealth, ReviewQueue
from guardrail.telemetry import LATENCY_BUCKETS, VERDICT_LABELS, longest_wait, verdict_labels
from guardrail.verdict import Verdict


class Metrics:
    """Counts verdicts and requests. With PROMETHEUS_MULTIPROC_DIR, any worker reports the sums of all workers."""

    def __init__(self, queue: ReviewQueue | None) -> None:
        self._registry = CollectorRegistry()
        is_shared = "PROMETHEUS_MULTIPROC_DIR" in os.environ
        own = None if is_shared else self._registry
        verdicts = Counter("guardrail_verdicts", "Verdicts given.", VERDICT_LABELS, registry=own)
        requests = Histogram(
            "guardrail_request_duration_seconds",
            "The time from a screening request's headers to its answer.",
            ("route", "status"),
            registry=own,
            buckets=LATENCY_BUCKETS,
        )
        # `labels` validates its arguments and takes a lock at each call.
        self._verdicts, self._requests = cache(verdicts.labels), cache(requests.labels)
        if is_shared:
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        if queue is not None:
            self._registry.register(_QueueCollector(queue))

    def count_verdict(self, verdict: Verdict) -> None:
        self._verdicts(*verdict_labels(verdict)).inc()

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests(route, status).observe(seconds)

    def render(self) -> bytes:
        """Return the metrics as text. This reads the queue's store, so it can wait."""
        return generate_latest(self._registry)


class _QueueCollector(Collector):
    """Reads the store at each scrape, so every worker and machine that shares it reports the same figures."""

    def __init__(self, queue: ReviewQueue) -> None:
        self._queue = queue

    def collect(self) -> Iterator[Metric]:
        health = self._queue.health()
        yield GaugeMetricFamily("guardrail_queue_up", "1 if an escalation can be stored now.", int(not health.problem))
        if health.pending is not None:
            yield from _depth(health)
            with suppress(QueueError):
                age = longest_wait(self._queue)
                yield GaugeMetricFamily("guardrail_queue_age_seconds", "The age of the oldest pending escalation.", age)


def _depth(health: QueueHealth) -> Iterator[Metric]:
    yield GaugeMetricFamily("guardrail_queue_pending", "Cases that wait for a review.", health.pending)
    yield GaugeMetricFamily("guardrail_queue_escalated", "Pending cases whose texts are held.", health.escalated)
    lost = CounterMetricFamily("guardrail_queue_lost", "Cases that no reviewer will see.", labels=["reason"])
    for reason in ("dropped", "refused", "expired"):
        lost.add_metric([reason], getattr(health, reason))
    yield lost
