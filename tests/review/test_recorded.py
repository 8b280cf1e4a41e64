"""Appeals and samples, which are stored but are not work; and the count of the work that there is."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import select

from guardrail import Limits, ReviewQueue, Selection
from guardrail.review import client
from guardrail.review.limits import CASE_OVERHEAD
from guardrail.review.store import schema
from tests.programs import on_both_stores
from tests.review.parts import add, case, texts

pytestmark = on_both_stores
APPEAL, SAMPLE = {"action": "block", "purpose": "appeal"}, {"action": "allow", "purpose": "sample"}
ALL = Selection(status="all")
THREE_CASES = 3 * CASE_OVERHEAD + 800


def ago(**time):
    return datetime.now(UTC) - timedelta(**time)


def test_they_come_last_and_are_not_waiting(queue):
    appeal, *_ = add(queue, case("appeal", **APPEAL), case("sample", **SAMPLE), case("noted", action="allow"))
    queue.resolve(add(queue, case("decided")), "attack")
    assert texts(queue.cases(ALL)) == ["noted", "decided", "sample", "appeal"]
    assert texts(queue.pending()) == texts(queue.cases(Selection(purpose="review"))) == ["noted"]
    assert texts(queue.stream(Selection(purpose="sample"))) == ["sample"]
    health, workload = queue.health(), queue.workload()
    assert (health.pending, health.recorded, workload.waiting, workload.last_day.arrived) == (1, 2, 1, 2)

    queue.resolve(appeal, "benign", was="pending")
    assert [queue.count(Selection(purpose="appeal", status=status)) for status in ("pending", "decided")] == [0, 1]
    queue.undo(appeal)
    queue.resolve(queue.pending()[0].id, "benign")
    assert (queue.count(), queue.count(Selection(purpose="appeal")), queue.health().data_loss) == (0, 1, None)


def test_they_give_way_first_the_oldest_first_and_evict_no_work(location):
    with ReviewQueue(location, limits=Limits(store_bytes=THREE_CASES)) as queue:

        def after(text, **fields):
            add(queue, case(text, **fields))
            return "".join(texts(queue.cases(ALL)))

        assert [after(text, **APPEAL) for text in "abcd"] == ["a", "ba", "cba", "dcb"]
        assert (after("n", action="allow"), after("E"), after("s", **SAMPLE)) == ("ndc", "End", "Ens")
        assert (after("F", distance=0.9), after("t", **SAMPLE)) == ("EFn", "EFn")
        health = queue.health()
        assert (health.dropped, health.refused, health.recorded) == (0, 0, 0)


def test_one_batch_of_them_stays_within_the_cap(location):
    with ReviewQueue(location, limits=Limits(subject_bytes=THREE_CASES)) as queue:
        add(queue, *(case(str(number), subject="flooder", **APPEAL) for number in range(9)), case("other", **APPEAL))
        assert queue.count(ALL) == 4


def test_they_use_up_no_share_of_a_source(location):
    with ReviewQueue(location, limits=Limits(scope_bytes=4 * THREE_CASES)) as queue:
        add(queue, *(case(str(number), source="mail", **SAMPLE) for number in range(9)))
        assert queue.find(add(queue, case("noted", source="mail", action="allow")))
        assert queue.count(ALL) == 5


def test_a_sources_new_appeal_replaces_its_oldest_sample(location):
    with ReviewQueue(location, limits=Limits(scope_bytes=4 * THREE_CASES)) as queue:
        add(queue, case("other", **SAMPLE))
        for number in range(6):
            add(queue, case(str(number), source="mail", **SAMPLE))
        add(queue, case("appeal", source="mail", **APPEAL))
        assert texts(queue.cases(ALL)) == ["appeal", "5", "4", "3", "other"]


def test_they_leave_room_in_the_batch(queue, monkeypatch):
    monkeypatch.setattr(client, "_BATCH_BYTES", 10_000)
    with queue._client._locked():  # so that the batch is not written meanwhile
        assert [queue.note(case(text, **SAMPLE)) for text in "abc"] == [True, True, False]
        assert queue.note(case("noted", action="allow"))
    assert queue.health().dropped == 0


def test_a_sighting_that_matters_more_replaces_them_and_they_expire(queue):
    for fields, kept in [
        (SAMPLE, "sample"),
        (APPEAL, "appeal"),
        (SAMPLE, "appeal"),
        ({}, "review"),
        (APPEAL, "review"),
    ]:
        assert queue.get(*add(queue, case("text", **fields))).purpose == kept
    add(queue, case("old", seen=ago(days=31), **SAMPLE))
    assert ([each.count for each in queue.cases(ALL)], queue.health().expired) == ([5], 0)
    queue.resolve(queue.pending()[0].id, "attack")
    with queue._client.transaction() as connection:
        assert connection.execute(select(schema.accounts)).all() == []


def test_the_workload_counts_each_arrival_once_and_each_loss_by_scope(location):
    with ReviewQueue(location, limits=Limits(scope_bytes=THREE_CASES, lifetime=timedelta(days=5))) as queue:
        add(queue, case("expired", seen=ago(days=6), scope="blog"), case("evicted", action="allow", seen=ago(days=2)))
        oldest, decided, *_ = add(queue, case("oldest", seen=(first := ago(days=3))), *map(case, "abc"))
        queue.resolve(decided, "attack")
        workload = queue.workload()
        assert workload.oldest == (oldest, first)
        assert workload.last_day._asdict() == {"arrived": 3, "decided": 1, "refused": 1, "dropped": 1, "expired": 1}
        assert sum(flow.arrived for flow in workload.days.values()) == 6
        assert workload.days[ago(days=6).date()].arrived == 1
        assert queue.workload(scopes=["blog"]).last_day == (0, 0, 0, 0, 1)
        assert queue.commonest("scope") == [(None, 2)]
        queue.purge(scope="blog")
        assert queue.workload(scopes=["blog"]).last_day == (0, 0, 0, 0, 0)
