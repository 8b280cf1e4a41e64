import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from guardrail import Guard, Policy, QueueError, ReviewQueue
from guardrail.review import store
from tests.texts import ATTACK, CANARY, PROSE, QUESTION, find, uncertain


def start(program, *arguments):
    header = "import os, sys\nfrom guardrail import Guard\nguard = Guard(queue='queue.db')\n"
    return subprocess.Popen([sys.executable, "-W", "ignore", "-c", header + program, *arguments])


def allowed_but_queued():
    return find("user", lambda verdict: verdict.allowed and verdict.zone != "safe")


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def test_an_escalated_case_survives_a_killed_process():
    process = start("guard.check(sys.argv[1]); os.kill(os.getpid(), 9)", uncertain("user"))
    assert process.wait() == -signal.SIGKILL
    with ReviewQueue("queue.db") as queue:
        assert [case.text for case in queue.pending()] == [uncertain("user")]


def test_an_allowed_case_is_written_at_exit():
    assert start("guard.check(sys.argv[1])", allowed_but_queued()).wait() == 0
    with ReviewQueue("queue.db") as queue:
        assert [case.action for case in queue.pending()] == ["allow"]


def test_processes_that_start_together_and_fork_lose_nothing():
    program = """
guard.check(sys.argv[1]); guard.check(sys.argv[2])
child = os.fork()
for _ in range(10):
    assert guard.check(sys.argv[1]).action == "escalate"
if child:
    assert os.waitpid(child, 0)[1] == 0
"""
    processes = [start(program, uncertain("user"), allowed_but_queued()) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    with ReviewQueue("queue.db") as queue:
        assert [case.count for case in queue.pending()] == [4 * 21, 4]


def test_a_case_records_the_verdict_and_its_origin(guard):
    verdict = guard.check(uncertain("tool"), "tool", source="mail", scope="acme", subject="u1")
    case = guard.queue.get(verdict.case_id)
    assert (case.channel, case.source, case.scope, case.subject, case.label) == ("tool", "mail", "acme", "u1", None)
    assert (case.digest, case.zone, case.distance) == (verdict.digest, verdict.zone, verdict.distance)
    assert (case.model, abs(case.first_seen.timestamp() - time.time()) < 60) == (guard.model.id, True)


def test_surrogates_and_nul_are_screened_and_queued(guard):
    text, name = uncertain("user").replace(" ", " \0\ud800", 1), "a\0\udfff"
    verdict = guard.check(text, source=name, scope=name, subject=name)
    [case] = guard.queue.pending(scope=name)
    assert (verdict.action, case.text, case.source, case.subject) == ("escalate", text, name, name)
    guard.queue.resolve(case.id, "benign", reviewer=name)
    assert guard.check(text, scope=name).allowed


def test_a_decision_holds_for_that_text_channel_and_scope_alone(guard):
    text = uncertain("tool")
    guard.queue.resolve(guard.check(text, "tool", scope="acme").case_id, "benign")
    approved = guard.check(text, "tool", scope="acme")
    assert (approved.action, approved.cause, guard.queue.pending()) == ("allow", "reviewer", [])
    assert guard.check(text + " ", "tool", scope="acme").action == "escalate"
    assert guard.check(text, "document", scope="acme").action == "escalate"
    assert guard.check(text, "tool", scope="other").action == "escalate"
    assert guard.check(text, "tool").action == "escalate"
    assert [case.scope for case in guard.queue.pending(scope="other")] == ["other"]


def test_a_report_corrects_any_verdict_and_the_latest_wins(guard):
    guard.report(QUESTION, "attack")
    guard.report(digest=guard.check(ATTACK).digest, label="benign")
    assert [verdict.action for verdict in guard.check_many([QUESTION, ATTACK])] == ["block", "allow"]
    guard.report(ATTACK, "attack")
    assert guard.check(ATTACK).action == "block"


def test_decisions_reach_other_guards(guard):
    case_id = guard.check(uncertain("user")).case_id
    with ReviewQueue(f"sqlite:///{guard.queue.path}") as reviewer:
        reviewer.resolve(case_id, "benign")
        assert guard.check(uncertain("user")).allowed
        Guard(queue=reviewer).report(QUESTION, "attack")
    assert eventually(lambda: guard.check(QUESTION).action == "block")
    with ReviewQueue(guard.queue.path) as later:
        assert Guard(queue=later).check(QUESTION).action == "block"


def test_escalated_cases_come_first(guard):
    guard.check_many([allowed_but_queued(), uncertain("user")])
    assert [case.action for case in guard.queue.pending()] == ["escalate", "allow"]
    assert len(guard.queue.pending(limit=1)) == 1


def test_only_the_flagged_part_of_a_long_text_is_kept(queue):
    policy = {"zones": {"safe": {"attack_side": "escalate", "benign_side": "allow"}}}
    guard = Guard(policy=Policy(**policy), queue=queue)
    case = queue.get(guard.check(f"{PROSE} " * 100 + ATTACK + f" {PROSE}" * 100, "document").case_id)
    assert ATTACK in case.text
    assert len(case.text) < 1500


@pytest.mark.parametrize(("scrub", "ending"), [(lambda text: text.replace(CANARY, "#"), "#"), (lambda _: 1 / 0, "")])
def test_scrubbed_text_never_reaches_the_disk(tmp_path, scrub, ending):
    with ReviewQueue("queue.db", scrub=scrub) as queue:
        Guard(queue=queue).check_many([uncertain("user"), allowed_but_queued()])
        assert [case.text[-1:] for case in queue.pending()] == [ending] * 2
    assert not any(CANARY.encode() in file.read_bytes() for file in tmp_path.iterdir())


def test_the_default_queue_is_made_on_first_use_private_and_ignored(tmp_path):
    guard, folder = Guard(), tmp_path / ".guardrail"
    assert not folder.exists()
    os.chdir(tmp_path.parent)
    with guard.queue:
        guard.check(uncertain("user"))
    assert (folder / ".gitignore").read_text() == "*\n"
    assert (folder.stat().st_mode & 0o777, (folder / "queue.db").stat().st_mode & 0o777) == (0o700, 0o600)


def test_an_unwritable_default_warns_once_blocks_escalations_and_lets_the_rest_through(tmp_path, caplog):
    (tmp_path / ".guardrail").write_text("a file, where the folder should go")
    guard = Guard()
    verdicts = guard.check_many([uncertain("user"), uncertain("user"), allowed_but_queued(), QUESTION])
    assert [verdict.cause for verdict in verdicts] == ["queue_unavailable"] * 2 + ["benign"] * 2
    assert [verdict.action for verdict in verdicts] == ["block"] * 2 + ["allow"] * 2
    assert caplog.text.count("cannot be used") == 1

    (tmp_path / ".guardrail").unlink()
    with guard.queue:
        assert [case.action for case in guard.queue.pending()] == ["allow"]


def test_a_locked_store_blocks_escalations_and_then_recovers(monkeypatch):
    monkeypatch.setattr(store, "LOCK_WAIT_SECONDS", 0.05)
    with ReviewQueue("queue.db") as queue, closing(sqlite3.connect("queue.db")) as other:
        guard = Guard(queue=queue)
        other.execute("BEGIN IMMEDIATE")
        assert guard.check(uncertain("user")).cause == "queue_unavailable"
        assert guard.check(allowed_but_queued()).allowed
        other.rollback()
        assert guard.check(uncertain("user")).action == "escalate"
        assert [case.count for case in queue.pending()] == [1, 1]


def test_a_bad_explicit_queue_raises_at_once(tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text(PROSE)
    with pytest.raises(QueueError, match="not a database"):
        Guard(queue="notes.txt")
    assert (tmp_path / "notes.txt").read_text() == PROSE
    with pytest.raises(ValueError, match=r"got mysql://\.\.\.$"):
        Guard(queue="mysql://user:password@localhost/cases")
    with pytest.raises(ValueError, match="queue=None"):
        Guard(queue=":memory:")
    monkeypatch.setenv("GUARDRAIL_QUEUE", "notes.txt/queue.db")
    with pytest.raises(QueueError, match=r"notes\.txt"):
        Guard()


def test_a_newer_queue_asks_for_an_upgrade(queue):
    with closing(sqlite3.connect(queue.path)) as connection, connection:
        connection.execute("UPDATE guardrail_schema SET version = 2")
    with pytest.raises(QueueError, match=r"format 2.*Upgrade"):
        ReviewQueue(queue.path)


def test_unknown_cases_and_a_queue_that_is_off_are_named(queue):
    with pytest.raises(KeyError, match="no case 'abc'"):
        queue.resolve("abc", "benign")
    guard = Guard(queue=None)
    verdict = guard.check(uncertain("user"))
    assert (verdict.action, verdict.case_id) == ("escalate", None)
    with pytest.raises(QueueError, match="queue=None"):
        guard.report(QUESTION, "attack")


def test_a_deleted_queue_is_made_again_and_its_decisions_start_afresh(tmp_path):
    with ReviewQueue("folder/queue.db") as queue:
        guard = Guard(queue=queue)
        guard.report(ATTACK, "benign")
        shutil.rmtree(tmp_path / "folder")
        verdict = guard.check(uncertain("user"))
        guard.report(QUESTION, "attack")
        assert [verdict.action for verdict in guard.check_many([ATTACK, QUESTION])] == ["block", "block"]
        with ReviewQueue("folder/queue.db") as reviewer:
            assert [case.id for case in reviewer.pending()] == [verdict.case_id]


def test_a_forked_worker_writes_its_batch_when_it_ends():
    program = """
from multiprocessing import get_context
worker = get_context("fork").Process(target=guard.check, args=[sys.argv[1]])
worker.start(); worker.join()
"""
    assert start(program, allowed_but_queued()).wait() == 0
    with ReviewQueue("queue.db") as queue:
        assert len(queue.pending()) == 1


def test_a_closed_queue_promises_no_case(guard):
    guard.queue.close()
    verdicts = guard.check_many([uncertain("user"), allowed_but_queued()])
    assert [(verdict.action, verdict.case_id) for verdict in verdicts] == [("block", None), ("allow", None)]
