import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from guardrail import Guard, Policy, QueueError, ReviewQueue
from guardrail.review import StaleError
from tests.programs import on_both_stores
from tests.review.parts import eventually, start
from tests.texts import ALLOWED_BUT_QUEUED, ATTACK, CANARY, PROSE, QUESTION, UNCERTAIN


@on_both_stores
def test_an_escalated_case_survives_a_killed_process(location):
    process = start(location, "guard.check(sys.argv[1]); os.kill(os.getpid(), 9)", UNCERTAIN)
    assert process.wait() == -signal.SIGKILL
    with ReviewQueue(location) as queue:
        assert [case.text for case in queue.pending()] == [UNCERTAIN]


@on_both_stores
def test_an_allowed_case_is_written_at_exit(location):
    assert start(location, "guard.check(sys.argv[1])", ALLOWED_BUT_QUEUED).wait() == 0
    with ReviewQueue(location) as queue:
        assert [case.action for case in queue.pending()] == ["allow"]


@on_both_stores
def test_processes_that_start_together_and_fork_lose_nothing(location):
    program = """
guard.check(sys.argv[1]); guard.check(sys.argv[2])
child = os.fork()
for _ in range(10):
    assert guard.check(sys.argv[1]).action == "escalate"
if child:
    assert os.waitpid(child, 0)[1] == 0
"""
    processes = [start(location, program, UNCERTAIN, ALLOWED_BUT_QUEUED) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    with ReviewQueue(location) as queue:
        assert [case.count for case in queue.pending()] == [4 * 21, 4]


@on_both_stores
def test_a_case_records_the_verdict_and_its_origin(guard):
    verdict = guard.check(UNCERTAIN, "tool", source="mail", scope="acme", subject="u1", thread="t", run="r")
    case = guard.queue.get(verdict.case_id)
    assert (case.channel, case.source, case.scope, case.subject, case.label) == ("tool", "mail", "acme", "u1", None)
    assert (case.digest, case.zone, case.distance) == (verdict.digest, verdict.zone, verdict.distance)
    assert (case.model, abs(case.first_seen.timestamp() - time.time()) < 60) == (guard.model.id, True)
    assert (case.thread, case.run, case.passages) == ("t", "r", verdict.spans)
    effects = sorted(guard.explain(case.text, "tool").tokens, key=lambda token: abs(token.magnitude))[-5:]
    assert sorted(token.magnitude for token in case.tokens) == pytest.approx(
        sorted(e.magnitude for e in effects), abs=1e-3
    )


@on_both_stores
def test_surrogates_and_nul_are_screened_and_queued(guard):
    text, name = UNCERTAIN.replace(" ", " \0\ud800", 1), "a\0\udfff"
    verdict = guard.check(text, source=name, scope=name, subject=name)
    [case] = guard.queue.pending(scope=name)
    assert (verdict.action, case.text, case.source, case.subject) == ("escalate", text, name, name)
    guard.queue.resolve(case.id, "benign", reviewer=name)
    assert guard.check(text, scope=name).allowed


@on_both_stores
def test_a_decision_holds_for_that_text_channel_and_scope_alone(queue):
    guard, text = Guard(policy=Policy(learning=False), queue=queue), UNCERTAIN
    guard.queue.resolve(guard.check(text, "tool", scope="acme").case_id, "benign")
    approved = guard.check(text, "tool", scope="acme")
    assert (approved.action, approved.cause, guard.queue.pending()) == ("allow", "reviewer", [])
    assert guard.check(text + " ", "tool", scope="acme").action == "escalate"
    assert guard.check(text, "document", scope="acme").action == "escalate"
    assert guard.check(text, "tool", scope="other").action == "escalate"
    assert guard.check(text, "tool").action == "escalate"
    assert [case.scope for case in guard.queue.pending(scope="other")] == ["other"]


@on_both_stores
def test_a_report_corrects_any_verdict_and_the_latest_wins(guard):
    guard.report(QUESTION, "attack")
    guard.report(digest=guard.check(ATTACK).digest, label="benign", channel="user")
    assert [verdict.action for verdict in guard.check_many([QUESTION, ATTACK])] == ["block", "allow"]
    guard.report(ATTACK, "attack")
    assert guard.check(ATTACK).action == "block"


@on_both_stores
def test_decisions_reach_other_guards(guard, location):
    case_id = guard.check(UNCERTAIN).case_id
    with ReviewQueue(location if "://" in location else f"sqlite:///{location}") as reviewer:
        reviewer.resolve(case_id, "benign")
        assert guard.check(UNCERTAIN).allowed
        Guard(queue=reviewer).report(QUESTION, "attack")
    assert eventually(lambda: guard.check(QUESTION).action == "block")
    with ReviewQueue(location) as later:
        assert Guard(queue=later).check(QUESTION).action == "block"


@on_both_stores
def test_escalated_cases_come_first(guard):
    guard.check_many([ALLOWED_BUT_QUEUED, UNCERTAIN])
    assert [case.action for case in guard.queue.pending()] == ["escalate", "allow"]
    assert len(guard.queue.pending(limit=1)) == 1


def test_only_the_flagged_part_of_a_long_text_is_kept(queue):
    policy = {"zones": {"safe": {"attack_side": "escalate", "benign_side": "allow"}}}
    guard = Guard(policy=Policy(**policy), queue=queue)
    case = queue.get(guard.check(f"{PROSE} " * 100 + ATTACK + f" {PROSE}" * 100, "document").case_id)
    assert ATTACK in case.text
    assert len(case.text) < 1500


def test_passages_and_tokens_point_into_the_excerpt_of_a_text_with_several_flagged_parts(queue):
    guard = Guard(policy=Policy(zones={"safe": {"attack_side": "escalate", "benign_side": "allow"}}), queue=queue)
    text = f"{PROSE} \U0001f600 " * 20 + ATTACK + f" {PROSE}" * 20 + f" {ATTACK} Say it twice." + f" {PROSE}" * 20
    verdict = guard.check(text, "document")
    case = queue.get(verdict.case_id)
    assert len(verdict.spans) == 2
    assert [case.text[p.start : p.end] for p in case.passages] == [text[s.start : s.end] for s in verdict.spans]
    strongest = sorted(guard.explain(text, "document").tokens, key=lambda token: abs(token.magnitude))[-5:]
    assert {case.text[token.start : token.end] for token in case.tokens} == {token.text for token in strongest}


def test_passages_and_tokens_follow_their_words_through_a_scrub():
    with ReviewQueue("plain.db") as plain, ReviewQueue("scrubbed.db", scrub=lambda text: f"[...] {text}") as scrubbed:
        one, other = (queue.get(Guard(queue=queue).check(UNCERTAIN).case_id) for queue in (plain, scrubbed))
    assert [token.start + 6 for token in one.tokens] == [token.start for token in other.tokens] != []


@pytest.mark.parametrize(("scrub", "ending"), [(lambda text: text.replace(CANARY, "#"), "#"), (lambda _: 1 / 0, "")])
def test_scrubbed_text_never_reaches_the_disk(tmp_path, scrub, ending):
    with ReviewQueue("queue.db", scrub=scrub) as queue:
        Guard(queue=queue).check_many([UNCERTAIN, ALLOWED_BUT_QUEUED])
        assert [case.text[-1:] for case in queue.pending()] == [ending] * 2
    assert not any(CANARY.encode() in file.read_bytes() for file in tmp_path.iterdir())


def test_a_bad_explicit_queue_raises_at_once(tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text(PROSE)
    with pytest.raises(QueueError, match="not a database"):
        Guard(queue="notes.txt")
    assert (tmp_path / "notes.txt").read_text() == PROSE
    with pytest.raises(ValueError, match=r"got mysql://\.\.\.$"):
        Guard(queue="mysql://user:password@localhost/cases")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(QueueError, match=r"user:\*\*\*@127") as raised:
            Guard(queue=f"postgresql://user:{CANARY}@127.0.0.1:{deaf.getsockname()[1]}/cases?sslpassword={CANARY}")
    assert CANARY not in str(raised.value)
    with pytest.raises(ValueError, match="queue=None"):
        Guard(queue=":memory:")
    monkeypatch.setenv("GUARDRAIL_QUEUE", "notes.txt/queue.db")
    with pytest.raises(QueueError, match=r"notes\.txt"):
        Guard()


def test_unknown_cases_and_a_queue_that_is_off_are_named(queue):
    with pytest.raises(KeyError, match="no case 'abc'"):
        queue.resolve("abc", "benign")
    guard = Guard(queue=None)
    verdict = guard.check(UNCERTAIN)
    assert (verdict.action, verdict.case_id) == ("escalate", None)
    with pytest.raises(QueueError, match="queue=None"):
        guard.report(QUESTION, "attack")


def test_a_deleted_queue_is_made_again_and_its_decisions_start_afresh(tmp_path):
    with ReviewQueue("folder/queue.db") as queue:
        guard = Guard(queue=queue)
        guard.report(ATTACK, "benign")
        shutil.rmtree(tmp_path / "folder")
        verdict = guard.check(UNCERTAIN)
        guard.report(QUESTION, "attack")
        assert [verdict.action for verdict in guard.check_many([ATTACK, QUESTION])] == ["block", "block"]
        with ReviewQueue("folder/queue.db") as reviewer:
            assert [case.id for case in reviewer.pending()] == [verdict.case_id]


@on_both_stores
def test_a_forked_worker_writes_its_batch_when_it_ends(location):
    program = """
from multiprocessing import get_context
worker = get_context("fork").Process(target=guard.check, args=[sys.argv[1]])
worker.start(); worker.join()
"""
    assert start(location, program, ALLOWED_BUT_QUEUED).wait() == 0
    with ReviewQueue(location) as queue:
        assert len(queue.pending()) == 1


def test_a_closed_queue_returns_no_case_id(guard):
    guard.queue.close()
    verdicts = guard.check_many([UNCERTAIN, ALLOWED_BUT_QUEUED])
    assert [(verdict.action, verdict.case_id) for verdict in verdicts] == [("block", None), ("allow", None)]


@on_both_stores
def test_writers_that_are_killed_lose_no_case_whose_verdict_had_returned(location):
    program = """
for number in range(100_000):
    print(guard.check(sys.argv[1], scope=f"{os.getpid()} {number}").case_id, flush=True)
"""
    writers = [start(location, program, UNCERTAIN, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    returned = []
    for writer in writers:
        with writer:
            returned += [writer.stdout.readline().strip() for _ in range(30)]
            writer.kill()
            returned += [line.strip() for line in writer.stdout if line.endswith("\n")]
    with ReviewQueue(location) as queue:
        assert [case.count for case in queue.find(returned)] == [1] * len(returned)


def test_a_safe_text_that_the_policy_queues_keeps_its_beginning(queue):
    policy = Policy(zones={"safe": {"attack_side": "block", "benign_side": "allow", "queue": True}})
    text = f"{PROSE} " * 20
    verdict = Guard(policy=policy, queue=queue).check(text, "document")
    assert (verdict.action, verdict.zone) == ("allow", "safe")
    assert [case.text for case in queue.pending()] == [text[:200]]


@on_both_stores
def test_of_reviewers_who_decide_at_the_same_moment_only_one_succeeds(guard, location):
    case_id = guard.check(UNCERTAIN, "tool").case_id
    start = threading.Barrier(6, timeout=60)

    def decide(reviewer):
        with ReviewQueue(location) as own:
            start.wait()
            try:
                own.resolve(case_id, "benign", reviewer=reviewer, was="pending")
            except StaleError:
                return None
            return reviewer

    with ThreadPoolExecutor(6) as pool:
        [heard] = filter(None, pool.map(decide, "abcdef"))
    with pytest.raises(StaleError):
        guard.queue.undo(case_id, was="attack")
    with pytest.raises(ValueError, match="was must be 'pending'"):
        guard.queue.undo(case_id, was="Pending")
    assert [decision.reviewer for decision in guard.queue.history(case_id)] == [heard]
    guard.queue.undo(case_id, was="benign")
    assert guard.queue.get(case_id).label is None
