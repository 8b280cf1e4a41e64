"""PostgreSQL as it is deployed: behind a pooler, with several hosts, roles and encodings, and dropped connections."""

import socket

import psycopg
import pytest

from guardrail import Guard, QueueError, ReviewQueue
from guardrail.review.store.backends import backend_for
from tests.texts import CANARY, UNCERTAIN

behind_pgbouncer = pytest.mark.parametrize("location", ["pgbouncer"], indirect=True)
on_postgres = pytest.mark.parametrize("location", ["postgresql"], indirect=True)


def execute(location, sql):
    with psycopg.connect(location, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.description and cursor.fetchone()[0]


def assert_works(location):
    with ReviewQueue(location) as queue:
        guard, text = Guard(queue=queue), f"{UNCERTAIN} \N{BANANA}"
        queue.resolve(case_id := guard.check(text).case_id, "benign")
        assert (queue.get(case_id).text, guard.check(text).cause, guard.health().ok) == (text, "reviewer", True)
        return queue.location


@behind_pgbouncer
def test_replicas_share_a_pooled_session(guard, location):
    with ReviewQueue(location) as other:
        for number in range(20):
            for name, each in enumerate([guard, Guard(queue=other)]):
                verdicts = each.check_many([UNCERTAIN, UNCERTAIN + " "], scope=f"{name} {number}")
                assert [verdict.action for verdict in verdicts] == ["escalate"] * 2
        assert len(list(other.stream())) == 80


@behind_pgbouncer
def test_a_purge_leaves_no_setting_in_a_pooled_session(guard, location):
    guard.check(UNCERTAIN, subject="u1")
    assert (guard.queue.purge(subject="u1"), execute(location, "SHOW lock_timeout")) == (1, "0")


@on_postgres
def test_a_purge_by_a_role_that_cannot_clear_the_disk_says_so(guard, location):
    def is_on_disk():
        execute(location, "CHECKPOINT")
        return CANARY.encode() in execute(
            location, "SELECT pg_read_binary_file(pg_relation_filepath('guardrail_cases'))"
        )

    guard.check(UNCERTAIN, subject="u1")
    execute(location, "CREATE ROLE clerk LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO clerk")
    with ReviewQueue(location.replace("guardrail@", "clerk@")) as clerk:
        with pytest.raises(QueueError, match=r"still on the disk.*owns the tables"):
            clerk.purge(subject="u1")
        assert (clerk.count(), is_on_disk()) == (0, True)
    assert (guard.queue.purge(subject="u1"), is_on_disk()) == (0, False)


@on_postgres
@pytest.mark.parametrize(
    "call", [lambda guard: guard.check(UNCERTAIN).action == "escalate", lambda guard: guard.queue.tallies() == []]
)
def test_a_dropped_connection_costs_no_call(guard, location, call):
    others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    with guard.queue._client._locked():  # or the background thread might meet it first
        assert execute(location, f"SELECT bool_or(pg_terminate_backend(pid, 5000)) FROM {others}")
        assert call(guard)


@on_postgres
def test_dropped_tables_are_reported(guard, location):
    with guard.queue._client._locked():
        execute(location, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        assert "deleted or replaced" in guard.health().queue.data_loss


@on_postgres
def test_the_first_of_several_hosts_may_be_down(location):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        several = location.replace("@", f":{CANARY}@127.0.0.1:{deaf.getsockname()[1]},")
        assert assert_works(several) == several.replace(CANARY, "***")


@pytest.mark.parametrize(
    ("rest", "host", "port"),
    [
        ("u:p@a,b/db", "a,b", ","),
        ("a:1,[::1]:2,c/db?sslmode=disable", "a,::1,c", "1,2,"),
        ("u:p,q@a:1/db", "a", 1),
        ("u@/db?host=a:1&host=b:2", "a,b", "1,2"),
    ],
)
def test_hosts_reach_the_driver_as_they_were_written(rest, host, port):
    engine = backend_for(f"postgresql://{rest}")._engine
    _, settings = engine.dialect.create_connect_args(engine.url)
    assert (settings["host"], settings["port"], settings["dbname"]) == (host, port, "db")


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_database_of_any_encoding(postgres, encoding):
    assert_works(postgres.new_database(f"ENCODING {encoding} TEMPLATE template0"))
