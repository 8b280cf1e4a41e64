import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta
from random import Random

import psycopg
import pytest
from sqlalchemy import select

from guardrail import Guard, Limits, Policy, QueueError, ReviewQueue, Selection
from guardrail.review import Decision
from guardrail.review.limits import CASE_OVERHEAD
from guardrail.review.store import backends, schema
from tests.programs import on_both_stores
from tests.review.parts import add, case, eventually, start, texts
from tests.texts import ALLOWED_BUT_QUEUED, ATTACK, CANARY, PROSE, QUESTION, UNCERTAIN

pytestmark = on_both_stores
THREE_CASES = 3 * CASE_OVERHEAD + 800
LONG_AGO = datetime.now(UTC) - timedelta(days=31)


def flood(guard, times, **origin):
    return [guard.check(UNCERTAIN + " " * number, **origin) for number in range(times)]


def test_a_flooder_is_blocked_past_the_quota_and_others_are_still_reviewed(location):
    with ReviewQueue(location, limits=Limits(subject_bytes=THREE_CASES)) as queue:
        guard = Guard(policy=Policy(learning=False), queue=queue)
        verdicts = flood(guard, 5, subject="flooder")
        assert [verdict.action for verdict in verdicts] == ["escalate"] * 3 + ["block"] * 2
        assert (verdicts[-1].cause, verdicts[-1].case_id) == ("over_quota", None)
        assert flood(guard, 1, subject="flooder")[0].action == "escalate"  # a repeat takes no room
        assert flood(guard, 1, subject="flooder", scope="other")[0].action == "escalate"
        assert guard.check(UNCERTAIN + "\n", subject="bystander").action == "escalate"
        assert (guard.health().ok, guard.health().queue.refused) == (True, 2)

        queue.resolve(verdicts[0].case_id, "attack")
        assert guard.check(UNCERTAIN + "\t", subject="flooder").action == "escalate"


@pytest.mark.parametrize("kind", ["source", "thread"])
def test_one_source_or_thread_leaves_the_others_their_room(location, kind):
    with ReviewQueue(location, limits=Limits(scope_bytes=4 * THREE_CASES)) as queue:
        guard = Guard(policy=Policy(learning=False), queue=queue)
        verdicts = flood(guard, 20, **{kind: "flooder"})
        assert [verdict.cause for verdict in verdicts] == ["uncertain"] * 4 + ["over_quota"] * 16
        assert guard.check(UNCERTAIN + "\n", **{kind: "bystander"}).action == "escalate"
        assert guard.check(UNCERTAIN + "\r").action == "escalate"
        queue.resolve(verdicts[0].case_id, "attack")
        assert flood(guard, 5, **{kind: "flooder"})[-1].case_id


def test_the_allowed_cases_of_one_source_leave_room_too(location):
    with ReviewQueue(location, limits=Limits(scope_bytes=4 * THREE_CASES)) as queue:
        add(queue, *(case(str(number), action="allow", source="flooder") for number in range(20)))
        assert queue.find(add(queue, case("theirs", action="allow", source="bystander")))


@pytest.mark.parametrize("names", [(), ("source", "thread", "subject")])
def test_padded_texts_with_no_name_or_ever_new_ones_leave_room_for_ordinary_ones(location, names):
    with ReviewQueue(location, limits=Limits(scope_bytes=100_000)) as queue:
        for number, size in enumerate([19_000] * 6 + [4_100] * 20):
            queue.hold(case(str(number).ljust(size), **dict.fromkeys(names, str(number))))
        assert {verdict.action for verdict in flood(Guard(queue=queue), 20)} == {"escalate"}


@pytest.mark.parametrize("cap", ["scope_bytes", "store_bytes"])
@pytest.mark.parametrize("origin", [{}, {"subject": "kim"}, {"source": "mail"}])
def test_a_flood_with_no_subject_or_source_does_not_shut_out_honest_escalations(location, cap, origin):
    limits = Limits(**{cap: 300 * CASE_OVERHEAD})
    with ReviewQueue(location, limits=limits) as queue:
        guard = Guard(queue=queue)

        def unnamed(numbers):
            queue.hold(*(case(f"flood {number}", thread=str(number)) for number in numbers))

        before = guard.check(UNCERTAIN, **origin)
        for first in range(0, 600, 100):
            unnamed(range(first, first + 100))
        after = guard.check(f"{UNCERTAIN} ", **origin)
        unnamed(range(600, 700))
        assert (after.action, len(queue.find([before.case_id, after.case_id]))) == ("escalate", 2)
        health = guard.health()
        assert (health.ok, health.queue.escalated + health.queue.refused) == (True, 702)
        assert health.queue.pending_bytes <= getattr(limits, cap)


def test_only_escalations_with_no_name_are_evicted_and_only_for_one_within_its_own_quota(location):
    with ReviewQueue(location, limits=Limits(scope_bytes=400 * CASE_OVERHEAD, subject_bytes=THREE_CASES)) as queue:
        guard, other_scope = Guard(queue=queue), add(queue, *(case(str(n), scope="other") for n in range(390)))
        queue.hold(*(case(f"flood {number}") for number in range(400)))
        named = [verdict.case_id for verdict in flood(guard, 3, subject="kim")]
        waiting = queue.count()
        assert (guard.check(f"{UNCERTAIN}\n", subject="kim").cause, queue.count()) == ("over_quota", waiting)
        for first in range(400, 1_000, 100):
            queue.hold(*(case(f"flood {number}") for number in range(first, first + 100)))
        assert len(queue.find(named + other_scope)) == 393


def test_a_full_scope_leaves_the_others_their_room(location):
    with ReviewQueue(location, limits=Limits(scope_bytes=THREE_CASES)) as queue:
        guard = Guard(queue=queue)
        assert flood(guard, 4, scope="noisy")[-1].cause == "over_quota"
        assert (flood(guard, 3, scope="quiet")[-1].action, guard.health().ok) == ("escalate", True)


@pytest.mark.parametrize("cap", ["store_bytes", "scope_bytes"])
def test_a_full_store_shows_in_its_health_and_allowed_traffic_goes_on(location, cap):
    with ReviewQueue(location, limits=Limits(**{cap: THREE_CASES})) as queue:
        guard = Guard(queue=queue)
        assert flood(guard, 4)[-1].cause == "over_quota"
        assert guard.check(ALLOWED_BUT_QUEUED).allowed
        health = guard.health()
        assert (health.ok, health.queue.escalated, health.queue.refused, health.queue.dropped) == (False, 3, 1, 1)
        assert "full" in health.queue.problem


def test_allowed_cases_are_evicted_least_informative_first_and_are_counted(location):
    with ReviewQueue(location, limits=Limits(store_bytes=THREE_CASES)) as queue:
        add(queue, *(case(name, action="allow", distance=-d) for name, d in [("near", 0.1), ("far", 3), ("mid", 1)]))
        add(queue, case("late", action="allow"))
        queue.hold(case("held"))
        assert (texts(queue.pending()), queue.health().dropped) == (["held", "near", "mid"], 2)


def test_a_flooder_loses_their_own_allowed_cases_and_not_those_of_others(location):
    with ReviewQueue(location, limits=Limits(subject_bytes=THREE_CASES)) as queue:
        add(queue, case("theirs", action="allow", subject="b", distance=-9), case("own", action="allow", subject="a"))
        add(queue, *(case(f"held {number}", subject="a") for number in range(4)))
        assert sorted(texts(queue.pending())) == ["held 0", "held 1", "held 2", "theirs"]


def test_flagged_passages_too_long_to_show_block_and_are_never_cut(location):
    with ReviewQueue(location, limits=Limits(case_bytes=CASE_OVERHEAD + 20)) as queue:
        assert (Guard(queue=queue).check(UNCERTAIN).cause, queue.pending()) == ("over_quota", [])


def test_an_escalation_outranks_other_sightings_of_its_text(queue):
    add(queue, case("text", action="allow", subject="a"))
    queue.hold(case("text", subject="b").model_copy(update={"text": "with its context"}))
    add(queue, case("text", action="allow"))
    [stored] = queue.pending()
    assert (stored.action, stored.count, stored.text) == ("escalate", 3, "with its context")
    assert queue.purge(subject="a") == 1


def test_the_accounts_match_the_cases_after_any_mix_of_work(location):
    random, limits = Random(0), Limits(subject_bytes=5_000, scope_bytes=12_000, store_bytes=20_000)
    with ReviewQueue(location, limits=limits) as queue:
        for _ in range(150):
            origin = {"scope": random.choice([None, "a", "b"]), "subject": random.choice([None, "x", "y"])}
            origin |= {"source": random.choice([None, ""]), "thread": random.choice([None, ""])}
            actions = random.choices(["allow", "allow", "escalate"], k=random.randint(1, 4))
            add(queue, *(case("w" * random.randrange(25), action=action, **origin) for action in actions))
            assert queue.health().pending_bytes <= limits.store_bytes + 4 * 1_100  # cases of the same batch are spared
            if random.random() < 0.3:
                queue.resolve(chosen := random.choice(queue.pending()).id, "attack")
                if random.random() < 0.3:
                    queue.undo(chosen)
        names = "".join(each.text + (each.scope or "") + (each.subject or "") for each in queue.pending())
        health = queue.health()
        assert health.pending_bytes == len(names) + health.pending * CASE_OVERHEAD
        assert min(health.dropped, health.refused) > 0
        queue.purge(older_than=timedelta(0))
        with queue._client.transaction() as connection:
            assert connection.execute(select(schema.accounts)).all() == []


def test_pending_cases_expire_still_withheld_and_decisions_stay(location):
    with ReviewQueue(location, limits=Limits(lifetime=timedelta(seconds=1))) as queue:
        guard = Guard(queue=queue)
        queue.resolve(decided := guard.check(UNCERTAIN, scope="a").case_id, "benign")
        waiting = guard.check(UNCERTAIN).case_id
        assert eventually(lambda: not queue.find([waiting]))
        assert (queue.health().expired, guard.check(UNCERTAIN).action) == (1, "escalate")
        assert guard.check(UNCERTAIN, scope="a").allowed
        queue.undo(decided)
        assert queue.get(decided).label is None
        assert eventually(lambda: not queue.find([decided]))


def test_each_undoing_gives_a_case_the_same_lifetime(queue):
    queue.merge([Decision(case_id=(old := case("old", seen=LONG_AGO)).id, scope=None, label="benign")])
    add(queue, old)
    for _ in range(3):
        queue.undo(old.id)
        queue.resolve(old.id, "benign")
    with queue._client.transaction() as connection:
        expires_at = connection.scalar(select(schema.cases.c.expires_at))
    assert abs(expires_at - datetime.now(UTC) - timedelta(days=30)) < timedelta(hours=1)


def test_a_case_lives_as_long_as_its_writer_said_from_its_last_sighting(location):
    with ReviewQueue(location, limits=Limits(lifetime=timedelta(days=90))) as patient, ReviewQueue(location) as usual:
        add(patient, case("kept", seen=LONG_AGO))
        add(usual, case("gone", seen=LONG_AGO), case("seen again", seen=LONG_AGO), case("seen again"))
        assert sorted(texts(usual.pending())) == ["kept", "seen again"]


def test_a_purge_meets_every_condition_and_no_more(location):
    with ReviewQueue(location, limits=Limits(lifetime=None)) as queue:
        add(queue, case("a x", scope="a", subject="x"), case("b x", scope="b", subject="x"), case("a", scope="a"))
        add(queue, case("both", subject="y"), case("both", subject="z"), case("old", seen=LONG_AGO))
        queue.resolve(add(queue, case("old, just decided", seen=LONG_AGO)), "attack")
        assert texts(queue.cases(Selection(subject="z"))) == ["both"]
        assert queue.purge(scope="a", subject="x") == queue.purge(subject="z") == 1
        assert (queue.purge(older_than=timedelta(days=30)), queue.purge(scope="b")) == (1, 1)
        assert texts(queue.cases(Selection(status="all"))) == ["a", "old, just decided"]
        with pytest.raises(ValueError, match="say what to purge"):
            queue.purge()


def test_a_purge_takes_decisions_and_examples_from_every_process(guard, location):
    similar = UNCERTAIN + " "
    guard.report(UNCERTAIN, "benign", scope="acme", subject="u1")
    guard.report(digest=guard.check(ATTACK).digest, label="benign", channel="user", scope="acme")
    guard.report(QUESTION, "attack", scope="other")
    assert [verdict.allowed for verdict in guard.check_many([similar, ATTACK], scope="acme")] == [True, True]
    with ReviewQueue(location) as elsewhere:
        elsewhere.purge(subject="u1")
        assert eventually(lambda: not guard.check(similar, scope="acme", record=False).allowed)
        assert guard.check(ATTACK, scope="acme").allowed
        elsewhere.purge(scope="acme")
    assert eventually(lambda: not guard.check(ATTACK, scope="acme").allowed)
    assert guard.check(QUESTION, scope="other").action == "block"


def test_purged_text_is_gone_from_the_disk(queue, location):
    add(queue, *(case(f"{PROSE} {number} {CANARY * (number % 2)}", subject=str(number % 2)) for number in range(300)))
    queue.resolve([each.id for each in queue.cases(limit=100)], "attack")

    def stored():
        if "://" not in location:
            # By another process: closing a file here would drop this one's SQLite locks.
            with start(
                location, "for name in os.listdir(): os.write(1, open(name, 'rb').read())", stdout=subprocess.PIPE
            ) as reader:
                return reader.stdout.read()
        with psycopg.connect(location) as connection:
            connection.execute("ANALYZE; CHECKPOINT")
            assert not connection.execute("SELECT FROM pg_stats WHERE attname IN ('text', 'subject')").fetchall()
            return connection.execute("SELECT pg_read_binary_file(pg_relation_filepath('guardrail_cases'))").fetchone()[
                0
            ]

    assert CANARY.encode() in stored()
    assert queue.purge(subject="1") == 150
    assert CANARY.encode() not in stored()


def test_a_purge_finds_whoever_reported_a_text_of_any_size(location):
    with ReviewQueue(location, limits=Limits(case_bytes=CASE_OVERHEAD + 200)) as queue:
        guard = Guard(queue=queue)
        case_id = guard.check(UNCERTAIN, subject="sender").case_id
        for text in (UNCERTAIN, PROSE):
            guard.report(text, "attack", subject="reporter")
        assert (queue.get(case_id).count, queue.purge(subject="reporter"), guard.check(PROSE).allowed) == (1, 2, True)


def test_a_purge_during_an_export_says_that_it_is_not_finished_and_escalations_go_on(location, monkeypatch):
    monkeypatch.setattr(backends, "LOCK_WAIT_SECONDS", 0.1)
    with ReviewQueue(location) as queue:
        add(queue, *(case(str(number), subject="u1") for number in range(500)))
        with closing(queue.stream()) as export:
            next(export)
            with pytest.raises(QueueError, match="purge again"):
                queue.purge(subject="u1")
            assert (queue.count(), Guard(queue=queue).check(UNCERTAIN).action) == (0, "escalate")
        assert queue.purge(subject="u1") == 0
