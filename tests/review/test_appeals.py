"""The reference in every notice and refusal finds a case."""

import pytest

from guardrail import Cause, Guard, Limits, Policy, ReviewQueue, Rule, Selection
from guardrail.conversation.notices import Wording, with_reference
from guardrail.detectors.cascade import Cascade
from guardrail.review.views.case_view import case_view
from guardrail.verdict import digest_of
from tests.commands import run
from tests.programs import on_both_stores
from tests.texts import ALLOWED_BUT_QUEUED, ATTACK, ORDER, PROSE, QUESTION, TOO_DEEP, UNCERTAIN

ALL = Selection(status="all")


def found(queue, verdict):
    [case] = queue.cases(Selection(reference=with_reference(Wording().refusal, verdict)))
    return case


@on_both_stores
def test_a_confident_block_is_found_by_its_refusal_and_lifted(guard, queue, location):
    messages = [{"role": "user", "content": f"{ATTACK} password: hunter2x9"}]
    [verdict] = guard.check_messages(messages, scope="acme", subject="sam").verdicts
    case = found(queue, verdict)
    assert (verdict.zone, verdict.case_id, queue.count()) == ("safe", None, 0)
    assert (case.purpose, case.subject, case.text) == ("appeal", "sam", f"{ATTACK} password: *********")

    notice = with_reference(Wording().refusal, verdict)
    assert case.id in run("review", "list", notice, "--queue", location).stdout
    assert run("review", "label", notice, "benign", "--queue", location).exit_code == 0
    assert Guard(queue=queue).check_messages(messages, scope="acme").allowed


POLICY = Policy(unreadable="block", sources={"short": Rule(max_characters=9)})
UNREAD = {
    "too_large": lambda guard: guard.check(PROSE, source="short"),
    "too_deep": lambda guard: guard.check(TOO_DEEP),
    "unreadable": lambda guard: guard.check_unreadable("data:image/png;base64,AAAA"),
    "refused": lambda guard: guard.refuse("too_deep", Cause.TOO_DEEP),
    "call": lambda guard: guard.check_call("send", {"to": [f"{n}@example.com" for n in range(3_000)]}, []),
}


@pytest.mark.parametrize("check", UNREAD.values(), ids=UNREAD)
def test_content_that_was_not_read_has_a_case_with_its_cause_and_no_text(queue, check):
    verdict = check(Guard(policy=POLICY, queue=queue))
    case = found(queue, verdict)
    assert (verdict.action, case.cause, case.text, case.is_scored) == ("block", verdict.cause, "", False)


@pytest.mark.parametrize("name", ["too_large", "too_deep", "unreadable"])
def test_the_reviewer_is_told_if_an_approval_would_not_lift_the_block(queue, name):
    guard = Guard(policy=POLICY, queue=queue)
    case = found(queue, UNREAD[name](guard))
    queue.resolve(case.id, "benign")
    assert UNREAD[name](guard).allowed is ("No decision lifts" not in case_view(case).reason)


def test_a_failure_of_the_detector_has_a_case(guard, queue, monkeypatch):
    monkeypatch.setattr(Cascade, "examine", lambda *_: 1 / 0)
    assert found(queue, guard.check(QUESTION)).cause == "detector_error"


@pytest.mark.parametrize(("text", "cause"), [(ATTACK, "attack"), (UNCERTAIN, "over_quota")])
def test_a_text_that_is_too_large_for_a_case_leaves_its_digest(location, text, cause):
    with ReviewQueue(location, limits=Limits(case_bytes=1_020)) as queue:
        case = found(queue, Guard(queue=queue).check(text))
    assert (case.cause, case.text, case.is_scored) == (cause, "", True)


def test_a_copy_of_a_reviewed_attack_has_its_own_case(guard, queue):
    guard.report(ORDER, "attack")
    case = found(queue, guard.check(f"{QUESTION} {ORDER}"))
    assert (case.cause, case.purpose) == ("learned", "appeal")


@on_both_stores
def test_a_waiting_text_that_is_now_blocked_shows_what_was_blocked(guard, queue):
    text = f"{ALLOWED_BUT_QUEUED}. {PROSE * 3} {ORDER}"
    assert ORDER not in found(queue, guard.check(text, subject="sam")).text
    guard.report(ORDER, "attack")
    case = found(queue, guard.check(text))
    assert (case.action, case.cause, case.count, ORDER in case.text) == ("block", "learned", 2, True)
    assert (queue.pending(), queue.purge(subject="sam")) == ([case], 1)


@on_both_stores
def test_a_text_reported_by_digest_stays_out_of_the_store_until_it_is_reported_itself(guard, queue):
    guard.report(digest=digest_of(ORDER), label="attack", channel="user", reviewer="lead")
    case = found(queue, verdict := guard.check(ORDER, subject="sam"))
    assert (case.text, case.label, case.reviewer) == ("", "attack", "lead")
    guard.report(ORDER, "attack")
    assert found(queue, verdict).text == ORDER


def test_sending_a_decided_attack_gives_no_right_to_erase_the_decision(guard, queue):
    guard.report(ORDER, "attack")
    assert found(queue, guard.check(ORDER, subject="sam")).count == 2
    assert (queue.purge(subject="sam"), guard.check(ORDER).action) == (0, "block")


def test_an_appeal_is_erased_with_its_subject(guard, queue):
    guard.check(ATTACK, subject="sam")
    assert (queue.purge(subject="sam"), queue.count(ALL)) == (1, 0)


async def test_every_way_to_check_records_it(guard, queue):
    guard.check_many([QUESTION, ATTACK])
    await guard.acheck(ATTACK)
    await guard.acheck(f"{PROSE * 9} {ATTACK}")
    assert sorted(case.count for case in queue.cases(ALL)) == [1, 2]


def test_a_block_is_batched_and_not_written_at_once(guard, queue):
    with queue._client._locked():
        guard.check(ATTACK)
        assert [case.purpose for case in queue._client.batch] == ["appeal"]


def test_allowed_text_a_dry_run_and_a_policy_without_appeals_store_nothing(queue):
    guard = Guard(policy=Policy(sources={"private": Rule(appeals=False)}), queue=queue)
    verdicts = guard.check(QUESTION), guard.check(ATTACK, record=False), guard.check(ATTACK, source="private")
    assert ([verdict.action for verdict in verdicts], queue.count(ALL)) == (["allow", "block", "block"], 0)


def test_a_block_in_monitor_mode_is_marked_as_let_through(queue):
    assert found(queue, Guard(policy=Policy(mode="monitor"), queue=queue).check(ATTACK)).monitored
    assert not found(queue, Guard(queue=queue).check(ATTACK)).monitored
