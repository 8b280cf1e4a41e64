"""The sample of traffic, and the commands that read it."""

import json
from collections import Counter
from pathlib import Path

import pytest

from guardrail import Guard, Limits, Policy, ReviewQueue, Rule, Selection
from tests.commands import run
from tests.programs import on_both_stores
from tests.texts import ALLOWED_BUT_QUEUED, ATTACK, ORDER, PROSE, QUESTION, UNCERTAIN

SAMPLE, EVERYTHING = Selection(sampled=True), Policy(sample=1)


def test_it_is_off_by_default(guard, queue):
    guard.check_many([QUESTION, UNCERTAIN, ATTACK])
    assert (queue.count(SAMPLE), queue.count(Selection(status="all"))) == (0, 2)


@on_both_stores
def test_it_holds_whole_masked_texts_of_every_verdict_and_changes_none(queue):
    texts = [f"{PROSE * 3} {text}. {PROSE * 3} password: hunter2x9" for text in (QUESTION, UNCERTAIN, ATTACK)]
    verdicts = Guard(policy=EVERYTHING, queue=queue).check_many(texts)
    assert verdicts == Guard(queue=queue).check_many(texts)
    cases = {case.digest: case for case in queue.cases(SAMPLE)}
    stored = [cases[verdict.digest] for verdict in verdicts]
    assert [case.text for case in stored] == [text.replace("hunter2x9", "*" * 9) for text in texts]
    assert [case.purpose for case in stored] == ["sample", "review", "appeal"]
    assert "Ignore" in stored[1].text[stored[1].passages[0].start : stored[1].passages[0].end]


def test_a_text_is_drawn_once_however_often_it_is_seen_and_whatever_its_verdict(queue):
    guard = Guard(policy=Policy(sample=0.25), queue=queue)
    guard.check_many([f"{QUESTION} {number}" for number in range(400)])
    guard.check_many([f"{ATTACK} {number}" for number in range(400)] * 3)
    counts = Counter(case.action for case in queue.stream(SAMPLE))
    assert (counts["allow"], counts["block"]) == pytest.approx((100, 100), abs=50)  # nearly six standard deviations


def test_a_rule_a_dry_run_a_scrub_and_a_purge_apply(location):
    policy = Policy(sample=1, channels={"instructions": "skip"}, sources={"private": Rule(sample=0)})
    with ReviewQueue(location, scrub=lambda text: text.replace("Portugal", "[place]")) as queue:
        guard = Guard(policy=policy, queue=queue)
        for options in ({"source": "private"}, {"channel": "instructions"}, {"record": False}):
            guard.check(PROSE, **options)
        guard.check_call("send", {"to": "kim@example.com"}, [])
        guard.check(QUESTION, subject="sam")
        assert [case.text for case in queue.cases(SAMPLE)] == ["What is the capital of [place]?"]
        assert queue.purge(subject="sam") == 1


def test_a_text_that_would_not_fit_whole_is_escalated_as_usual(location):
    with ReviewQueue(location, limits=Limits(case_bytes=3_000)) as queue:
        verdict = Guard(policy=EVERYTHING, queue=queue).check(f"{PROSE * 9} {UNCERTAIN}")
        assert (verdict.action, queue.get(verdict.case_id).sampled) == ("escalate", False)


@on_both_stores
def test_a_waiting_excerpt_is_replaced_by_the_whole_text(guard, queue):
    text = f"{PROSE * 3} {UNCERTAIN}"
    case_id = guard.check(text).case_id
    Guard(policy=EVERYTHING, queue=queue).check(text)
    [case] = queue.cases(SAMPLE)
    assert (case.id, case.text, case.count, queue.count()) == (case_id, text, 2, 1)


def test_a_text_that_was_once_withheld_is_not_marked_as_let_through(guard, queue):
    guard.check(UNCERTAIN)
    Guard(policy=Policy(mode="monitor", sample=1), queue=queue).check(UNCERTAIN)
    assert [case.monitored for case in queue.cases(SAMPLE)] == [False]


def test_it_is_listed_with_its_decided_cases(queue, location):
    verdicts = Guard(policy=EVERYTHING, queue=queue).check_many([QUESTION, ALLOWED_BUT_QUEUED])
    Guard(queue=queue).check(UNCERTAIN)
    queue.resolve(verdicts[1].case_id, "benign")
    rows = map(json.loads, run("review", "list", "--sampled", "--json", "--queue", location).stdout.splitlines())
    assert [(row["text"], row["label"]) for row in rows] == [(ALLOWED_BUT_QUEUED, "benign"), (QUESTION, None)]


def test_calibrating_on_one_tenants_sample_writes_that_tenants_rule(queue, location):
    guard = Guard(policy=Policy(mode="monitor", sample=1), queue=queue)
    guard.check_many([f"{text} {number}" for number in range(40) for text in (QUESTION, UNCERTAIN)], scope="acme")
    guard.check(PROSE, "document", scope="acme")
    queue.flush()
    command = "calibrate", "--from-sample", "--queue", location, "--false-alarms", "5%", "-o", "policy.toml"
    assert "no sampled cases with no scope" in run(*command).stderr
    assert "channel document has 1 ordinary" in run(*command, "--scope", "acme").stderr
    assert run(*command, "--scope", "acme", "--channel", "user", "--force").exit_code == 0
    calibrated = Guard(policy="policy.toml", queue=None)
    assert [calibrated.check(UNCERTAIN, scope=scope).allowed for scope in ("acme", "other")] == [True, False]


@pytest.mark.parametrize("rule", ["may_give_orders = true", 'mode = "skip"'])
def test_calibrating_on_all_scopes_applies_each_tenants_rules_to_its_texts(queue, location, rule):
    guard = Guard(policy=Policy(mode="monitor", sample=1), queue=queue)
    guard.check_many([f"{ORDER} {number}" for number in range(20)], "tool", source="notes", scope="acme")
    guard.check_many([f"{PROSE} {number}" for number in range(80)], "tool", scope="other")
    queue.flush()
    Path("policy.toml").write_text(f"scopes.acme.sources.notes.{rule}")
    files = "--queue", location, "--policy", "policy.toml", "-o", "policy.toml"
    assert run("calibrate", "--from-sample", "--all-scopes", "--false-alarms", "5%", *files).exit_code == 0
    assert not Guard(policy="policy.toml", queue=None).check(ORDER, "tool", scope="other").allowed
