import time
from datetime import UTC, datetime, timedelta
from weakref import WeakSet

import opentelemetry.metrics
import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from guardrail import ReviewQueue, telemetry
from tests.texts import ALLOWED_BUT_QUEUED, ATTACK, CANARY, UNCERTAIN


@pytest.fixture(autouse=True)
def collect(monkeypatch):
    """Sets up a provider for this test alone. Returns a function that gives each metric's points, by name."""
    provider = MeterProvider([reader := InMemoryMetricReader()])
    monkeypatch.setattr(opentelemetry.metrics, "get_meter", provider.get_meter)
    monkeypatch.setattr(telemetry, "_QUEUES", WeakSet())
    telemetry._instruments.cache_clear()

    def collect():
        scopes = [scope for resource in reader.get_metrics_data().resource_metrics for scope in resource.scope_metrics]
        return {metric.name: list(metric.data.data_points) for scope in scopes for metric in scope.metrics}

    yield collect
    telemetry._instruments.cache_clear()
    provider.shutdown()


def test_a_verdict_is_counted_and_timed_without_its_origin(guard, collect):
    telemetry.record(guard.check(ATTACK, "tool", source=CANARY, scope=CANARY, subject=CANARY, record=False), 0.002)
    found = collect()
    [count], [duration] = found["guardrail.verdicts"], found["guardrail.check.duration"]
    labels = {"action": "block", "would_action": "block", "channel": "tool", "cause": "attack", "stage": "fast"}
    assert (count.value, count.attributes) == (1, labels)
    assert (duration.sum, duration.attributes) == (0.002, {"channel": "tool", "stage": "fast"})


async def test_any_guard_reports_its_verdicts_and_its_queue(guard, collect):
    started = time.perf_counter()
    guard.check(UNCERTAIN)
    guard.check(UNCERTAIN, record=False)
    await guard.acheck(ATTACK)
    guard.check_many([ATTACK])
    guard.check_call("send", {}, [])
    found = collect()
    counts = {point.attributes["action"]: point.value for point in found["guardrail.verdicts"]}
    assert counts == {"escalate": 1, "block": 2, "allow": 1}
    assert 0 < sum(point.sum for point in found["guardrail.check.duration"]) <= time.perf_counter() - started
    assert found["guardrail.queue.escalated"][0].value == 1


def test_an_old_sdk_that_takes_no_buckets_works(guard, collect, monkeypatch):
    kind = type(opentelemetry.metrics.get_meter("guardrail"))
    create = kind.create_histogram
    monkeypatch.setattr(kind, "create_histogram", lambda self, name, unit, text: create(self, name, unit, text))
    telemetry._instruments.cache_clear()
    telemetry.record(guard.check(ATTACK, record=False), 0.002)
    assert collect()["guardrail.check.duration"][0].count == 1


def test_each_store_is_counted_once_and_a_closed_one_not_at_all(guard, queue, location, collect):
    guard.check_many([UNCERTAIN, ALLOWED_BUT_QUEUED])
    queue.flush()
    with ReviewQueue(location) as same, ReviewQueue("other.db") as closed:
        closed.close()
        for each in (queue, same, closed):
            telemetry.watch(each)
        found = collect()
    assert [found[f"guardrail.queue.{name}"][0].value for name in ("pending", "escalated")] == [2, 1]
    assert "guardrail.queue.age" in found


def test_the_age_is_that_of_the_oldest_pending_escalation(guard, queue):
    assert telemetry.longest_wait(queue) == 0
    case, started = queue.get(guard.check(UNCERTAIN).case_id), time.time()
    for days in (1, 3, 2):
        first_seen = datetime.now(UTC) - timedelta(days=days)
        queue.hold(case.model_copy(update={"id": str(days) * 32, "first_seen": first_seen}))
    for days in (3, 2):
        assert 0 <= telemetry.longest_wait(queue) - days * 86_400 <= time.time() - started + 1
        queue.resolve(str(days) * 32, "benign")
