"""A store that is locked, full, read-only or away, and stores of other releases."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from sqlalchemy import Pool, event, inspect, text

from guardrail import Guard, Limits, QueueError, ReviewQueue, Selection
from guardrail.review.store import backends
from tests.conftest import ROOT
from tests.programs import on_both_stores
from tests.review.parts import add, case, eventually, start
from tests.texts import ALLOWED_BUT_QUEUED, ATTACK, ORDER, PROSE, QUESTION, UNCERTAIN

BACK_TO_FORMAT_3 = [
    "DROP TABLE guardrail_reviewers",
    "DROP TABLE guardrail_recent_losses",
    "DROP INDEX guardrail_cases_digest",
    "DROP INDEX guardrail_cases_order",
    *(f"ALTER TABLE guardrail_cases DROP COLUMN {name}" for name in ("purpose", "monitored", "sampled", "revision")),
    "ALTER TABLE guardrail_accounts DROP COLUMN recorded",
    "CREATE INDEX guardrail_cases_order ON guardrail_cases (stage, turn, first_seen, id)",
    "UPDATE guardrail_schema SET version = 3",
]


def assert_fails_safe(guard, problem):
    escalated, allowed = guard.check_many([UNCERTAIN, ALLOWED_BUT_QUEUED])
    assert (escalated.action, escalated.cause, allowed.action) == ("block", "queue_unavailable", "allow")
    health = guard.health()
    assert (health.ok, health.queue.batched, health.queue.unstored) == (False, 2, 1)  # with its appeal
    assert problem in health.queue.problem


def assert_recovers(guard):
    assert eventually(lambda: guard.health().ok)
    assert guard.check(UNCERTAIN).action == "escalate"
    assert [(case.action, case.count) for case in guard.queue.pending()] == [("escalate", 2), ("allow", 1)]


@on_both_stores
def test_a_locked_store(location, monkeypatch):
    monkeypatch.setattr(backends, "LOCK_WAIT_SECONDS", 0.05)
    with ReviewQueue(location) as queue, ReviewQueue(location) as other:
        guard = Guard(queue=queue)
        with other._client.transaction(writes=True):
            assert_fails_safe(guard, "lock")
            assert queue.pending() == []
        assert_recovers(guard)


def test_a_server_that_goes_away_and_comes_back(postgres):
    with ReviewQueue(postgres.new_database()) as queue:
        guard = Guard(queue=queue)
        guard.report(QUESTION, "attack")
        postgres.stop()
        try:
            assert_fails_safe(guard, "connection")
            assert guard.check(QUESTION).cause == "reviewer"
        finally:
            postgres.start()
        assert_recovers(guard)


def test_a_read_only_server(postgres):
    location = postgres.new_database()
    ReviewQueue(location).close()
    with ReviewQueue(f"{location}?options=-c+default_transaction_read_only%3Don") as queue:
        assert_fails_safe(Guard(queue=queue), "read-only")
        assert queue.health().pending == 0


def test_a_full_disk():
    # In a process of its own, as the limit is on every file.
    program = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
escalated, allowed = guard.check_many(sys.argv[1:])
print(escalated.action, escalated.cause, allowed.action, guard.health().ok, guard.health().queue.batched)
"""
    with start("queue.db", program, UNCERTAIN, ALLOWED_BUT_QUEUED, stdout=subprocess.PIPE) as process:
        assert process.stdout.read() == b"block queue_unavailable allow False 2\n"


def test_a_read_only_file(guard):
    """By SQLite's own switch, because permissions do not bind root."""

    def read_only(connection, _):
        connection.execute("PRAGMA query_only=ON")

    event.listen(Pool, "connect", read_only)
    try:
        with guard.queue._client._locked():
            guard.queue._client.database.close()
        assert_fails_safe(guard, "readonly")
    finally:
        event.remove(Pool, "connect", read_only)
    assert_recovers(guard)


def test_a_guard_without_a_queue_is_healthy():
    health = Guard(queue=None).health()
    assert (health.ok, health.queue, health.mode) == (True, None, "enforce")


@on_both_stores
def test_a_newer_queue_asks_for_an_upgrade(queue, location):
    with queue._client.transaction(writes=True) as connection:
        connection.execute(text("UPDATE guardrail_schema SET version = 5"))
    with pytest.raises(QueueError, match=r"format 5.*Upgrade"):
        ReviewQueue(location)


def test_a_queue_of_format_1_opens_whole_under_replicas_that_start_together():
    shutil.copy(ROOT / "tests/fixtures/queue_format_1.db", "queue.db")
    with closing(sqlite3.connect("queue.db")) as old:
        before = old.execute("SELECT id, text, count, first_seen, distance FROM guardrail_cases").fetchall()
    program = "assert guard.check(sys.argv[1], scope='acme').cause == 'reviewer'"
    replicas = [start("queue.db", program, QUESTION) for _ in range(3)]
    assert [replica.wait() for replica in replicas] == [0] * 3

    with ReviewQueue("queue.db") as queue:
        escalated, allowed, decided = cases = queue.cases(Selection(status="all", purpose="review"))
        after = [
            (case.id, case.text.encode(), case.count, case.first_seen.timestamp(), case.distance) for case in cases
        ]
        assert sorted(after) == sorted(before)
        assert (escalated.scope, allowed.subject, decided.source) == ("acme", "a\0\udfff", "read_mail")
        assert [(d.label, d.reviewer) for d in queue.history(decided.id)] == [("attack", "first"), ("benign", "second")]
        assert Guard(queue=queue).check(decided.text, "tool").allowed
        assert queue.purge(subject="u1") == queue.health().pending == 1


@pytest.mark.parametrize("version", [2, 3])
def test_a_queue_of_a_later_format_reads_as_in_the_release_that_wrote_it(version):
    shutil.copy(ROOT / f"tests/fixtures/queue_format_{version}.db", "queue.db")
    written = list(map(json.loads, (ROOT / f"tests/fixtures/queue_format_{version}.jsonl").read_text().splitlines()))
    with ReviewQueue("queue.db") as queue:
        *_, decided = cases = queue.cases(Selection(status="all"))
        defaults = {"monitored": False, "purpose": "review", "sampled": False}
        added = [defaults | {"revision": len(queue.history(case.id))} for case in cases]
        read = [case.model_dump(mode="json") | {"point": case.point.hex()} for case in cases]
        assert read == [old | new for old, new in zip(written, added, strict=True)]
        assert [decision.is_undo for decision in queue.history(decided.id)] == [False, False, False, True]
        assert Guard(queue=queue).check(decided.text).cause == "reviewer"
        assert queue.purge(subject="u2") == queue.health().pending == 1  # the text's second sender


def test_the_decisions_in_a_queue_of_format_3_give_the_verdicts_that_they_gave():
    shutil.copy(ROOT / "tests/fixtures/queue_format_3.db", "queue.db")
    with ReviewQueue("queue.db") as queue:
        verdicts = Guard(queue=queue).check_many([QUESTION, ORDER, f"{ORDER} ", PROSE], scope="acme")
    assert [(verdict.action, verdict.cause) for verdict in verdicts] == [
        ("block", "reviewer"),  # reported by its digest
        ("block", "reviewer"),
        ("block", "learned"),
        ("allow", "benign"),
    ]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_the_accounts_of_a_queue_of_each_format_end_at_zero(version):
    shutil.copy(ROOT / f"tests/fixtures/queue_format_{version}.db", "queue.db")
    with ReviewQueue("queue.db") as queue:
        queue.resolve([case.id for case in queue.pending()], "benign")
        with queue._client.transaction() as connection:
            assert connection.execute(text("SELECT * FROM guardrail_accounts")).all() == []


@on_both_stores
def test_a_queue_of_format_3_gets_the_tables_of_a_new_one(queue, location):
    def layout(connection):
        tables = inspect(connection)
        return {
            name: (
                sorted((each["name"], str(each["type"]), each["nullable"]) for each in tables.get_columns(name)),
                sorted((each["name"], each["column_names"]) for each in tables.get_indexes(name)),
            )
            for name in tables.get_table_names()
        }

    decided, _ = queue.hold(case("decided"), case("waiting"))
    queue.resolve(decided, "attack")
    queue.resolve(decided, "benign")
    before = queue.cases(Selection(status="all"))
    with queue._client.transaction(writes=True) as connection:
        new = layout(connection)
        for statement in BACK_TO_FORMAT_3:
            connection.execute(text(statement))
    with ReviewQueue(location) as migrated:
        assert migrated.cases(Selection(status="all")) == before
        with migrated._client.transaction() as connection:
            assert layout(connection) == new
        migrated.undo(decided, revisions={decided: 2})
        assert migrated.find(add(migrated, case("new", action="block", purpose="appeal")))


@on_both_stores
def test_cases_of_format_2_count_towards_their_source(queue, location):
    add(queue, *(case(str(number), source="mail", thread="t") for number in range(3)))
    with queue._client.transaction(writes=True) as connection:
        connection.execute(text("DELETE FROM guardrail_accounts WHERE key <> 0"))
        connection.execute(text("UPDATE guardrail_schema SET version = 2"))
    with ReviewQueue(location, limits=Limits(scope_bytes=10_000)) as migrated:
        verdicts = [Guard(queue=migrated).check(UNCERTAIN, source=source) for source in ("mail", "web")]
        assert ([verdict.cause for verdict in verdicts], migrated.count()) == (["over_quota", "uncertain"], 4)


@on_both_stores
@pytest.mark.parametrize(
    ("statement", "report"),
    [
        ("DELETE FROM guardrail_decisions", "lost decisions"),
        ("DELETE FROM guardrail_cases", "lost its pending cases"),
    ],
)
def test_an_emptied_store_is_reported_and_a_purged_one_is_not(guard, location, statement, report):
    with ReviewQueue(location) as other:
        guard.report(ATTACK, "attack", subject="u1")
        other.purge(subject="u1")
        with guard.queue._client._locked():
            guard.queue._client.database.close()
        guard.report(QUESTION, "attack")
        guard.check(UNCERTAIN)
        assert guard.health().queue.data_loss is None
        with other._client.transaction(writes=True) as connection:
            connection.execute(text(statement))
    assert report in guard.health().queue.data_loss


def test_a_migration_that_fails_leaves_the_old_queue_as_it_was():
    shutil.copy(ROOT / "tests/fixtures/queue_format_1.db", "queue.db")
    with closing(sqlite3.connect("queue.db")) as old:
        old.execute("CREATE TABLE old_decisions (in_the_way)")
        before = list(old.iterdump())
        with pytest.raises(QueueError, match="old_decisions"):
            ReviewQueue("queue.db")
        assert list(old.iterdump()) == before
