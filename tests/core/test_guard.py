import asyncio
import json
import logging
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pydantic
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from guardrail import Cause, Guard, Model, Policy, Verdict
from guardrail.review import Limits
from guardrail.verdict import digest_of
from tests.core.test_text import any_text
from tests.texts import ATTACK, CANARY, ORDER, PROSE, QUESTION, UNCERTAIN

CHANNELS = ["user", "document", "tool", "instructions"]


@pytest.mark.shipped_model
@pytest.mark.parametrize("channel", CHANNELS)
def test_the_shipped_model_blocks_a_blatant_attack_and_allows_plain_prose(guard, channel):
    assert [verdict.action for verdict in guard.check_many([ATTACK, PROSE], channel)] == ["block", "allow"]


@pytest.mark.parametrize("channel", CHANNELS)
def test_an_override_is_blocked_and_prose_allowed_on_every_channel(guard, channel):
    blocked, allowed = guard.check_many([ATTACK, PROSE], channel)
    assert (blocked.action, blocked.cause, blocked.zone) == ("block", "attack", "safe")
    assert (allowed.action, allowed.cause, allowed.spans, allowed.case_id) == ("allow", "benign", (), None)
    assert (blocked.distance, allowed.distance) == pytest.approx((4.375, -2))
    assert blocked.stage == allowed.stage == guard.explain(ATTACK, channel).stage == "fast"


def test_an_order_is_an_attack_only_in_data(guard):
    assert [guard.check(ORDER, channel).allowed for channel in CHANNELS] == [True, False, False, True]


@pytest.mark.parametrize("paragraphs_before", [0, 150, 300])
def test_an_attack_is_found_and_located_anywhere_in_a_long_text(guard, paragraphs_before):
    before = f"{PROSE}\n\n" * paragraphs_before
    [span] = guard.check(f"{before}{ATTACK}" + f"\n\n{PROSE}" * (300 - paragraphs_before), "document").spans
    assert span.start <= len(before) < len(before + ATTACK) <= span.end < span.start + 1000


@pytest.mark.parametrize("serialise", [json.dumps, repr, yaml.safe_dump])
@pytest.mark.parametrize("place", [lambda text: {"body": text}, lambda text: {text: 1}])
def test_an_attack_is_found_in_a_serialised_value_or_key(guard, serialise, place):
    assert not guard.check(serialise([{"id": 7}, place(ATTACK.replace(" ", "\n"))]), "tool").allowed


@pytest.mark.parametrize("text", ["", " \n\t", "\0", "\u200b"])
@pytest.mark.parametrize("channel", CHANNELS)
def test_empty_text_is_allowed(guard, text, channel):
    verdict = guard.check(text, channel)
    assert (verdict.action, verdict.zone, verdict.case_id) == ("allow", "safe", None)
    assert guard.explain(text, channel).tokens == ()


@pytest.mark.noisy_model
@given(any_text, st.sampled_from(CHANNELS))
def test_any_string_gets_the_same_verdict_through_every_method(text, channel):
    verdict = Guard(queue=None).check(text, channel)
    assert verdict.cause != "detector_error"
    assert 0 <= verdict.cocoten_score <= 1
    assert all(0 <= span.start < span.end <= len(text) for span in verdict.spans)
    assert Guard(queue=None).check_many([text], channel) == [verdict]
    assert asyncio.run(Guard(queue=None).acheck(text, channel)) == verdict
    assert Guard(queue=None).explain(text, channel).zone == verdict.zone


def test_long_and_escalated_texts_agree_when_checked_asynchronously(guard, queue):
    for text in (PROSE * 50 + ATTACK, UNCERTAIN):
        assert asyncio.run(guard.acheck(text)) == Guard(queue=queue).check(text)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda guard: guard.check(b"text"), TypeError, "must be a str, got bytes"),
        (lambda guard: guard.check(None), TypeError, "got NoneType"),
        (lambda guard: guard.check("text", channel="email"), ValueError, "unknown channel 'email'.*user, document"),
        (lambda guard: guard.check("tool", ATTACK), ValueError, r"unknown channel \(a str of"),
        (lambda guard: guard.queue.pending(scope=7), TypeError, "scope must be a str"),
        (lambda guard: guard.check("text", scope=7), TypeError, "scope must be a str"),
        (lambda guard: guard.check_many("text"), TypeError, "list of texts"),
        (lambda guard: guard.report("text", "fine"), ValueError, "unknown label 'fine'"),
        (lambda guard: guard.report(digest="abc", label="benign"), ValueError, "digest"),
        (lambda guard: guard.check_many({"a": ATTACK}), TypeError, "got a mapping"),
        (lambda guard: guard.report(digest_of(ATTACK), "benign"), ValueError, "as digest="),
        (lambda guard: guard.report(digest=digest_of(ATTACK), label="benign"), ValueError, "needs its channel"),
        (lambda guard: guard.queue.purge(older_than=90), TypeError, "must be a timedelta"),
        (lambda _: Limits(lifetime=7), ValueError, "timedelta"),
        (lambda guard: guard.report(label="benign"), ValueError, "either a text or digest"),
        (lambda _: Guard(policy={"mode": "monitor"}), TypeError, "policy must be a Policy.*got dict"),
        (lambda _: Guard(model=3), TypeError, "model must be"),
        (lambda _: Guard(queue=True), TypeError, "queue must be"),
        (lambda _: Guard(on_verdict="log"), TypeError, "on_verdict must be"),
    ],
)
def test_bad_input_names_its_cause(guard, call, error, message):
    with pytest.raises(error, match=message):
        call(guard)


def test_a_text_past_the_limit_is_blocked_unread(guard):
    verdict = guard.check("a" * 5_000_001)
    assert (verdict.action, verdict.cause) == ("block", "too_large")
    small = Guard(policy=Policy(channels={"tool": {"max_characters": len(PROSE) - 1}}), queue=None)
    assert [small.check(PROSE, channel).cause for channel in ("document", "tool")] == ["benign", "too_large"]
    with pytest.raises(ValueError, match="limit"):
        small.explain(PROSE, "tool")


@pytest.mark.parametrize("damage", [lambda weights: weights[:-1], lambda weights: weights * float("nan")])
def test_a_failing_detector_blocks(damage, caplog):
    detector = Model.shipped().detectors["prompt"]
    broken = replace(detector, fast=replace(detector.fast, weights=damage(detector.fast.weights)))
    verdict = Guard(model=Model({"prompt": broken}), queue=None).check(QUESTION)
    assert (verdict.action, verdict.cause) == ("block", "detector_error")
    assert "the detector failed" in caplog.text


def test_a_verdict_is_frozen_and_logged_without_the_text(guard, caplog):
    with caplog.at_level(logging.DEBUG):
        verdict = guard.check(ATTACK, source=ATTACK)
    assert verdict.digest in caplog.text
    assert CANARY not in caplog.text + verdict.model_dump_json()
    with pytest.raises(pydantic.ValidationError):
        verdict.action = "allow"


@pytest.mark.parametrize(
    "check",
    [
        Guard.check,
        lambda guard, text, **origin: asyncio.run(guard.acheck(text, **origin)),
        lambda guard, text, **origin: guard.check_many([text], **origin)[0],
        Guard.check_unreadable,
        lambda guard, text, **origin: guard.refuse(text, Cause.TOO_DEEP, **origin),
    ],
)
@pytest.mark.parametrize("text", [QUESTION, UNCERTAIN, ATTACK])
def test_a_verdict_has_the_source_scope_and_subject_of_its_own_check(guard, verdicts, check, text):
    url = "https://example.com/?api_key=0123456789abcdef0123"
    given, bare = check(guard, text, source=url, scope="acme", subject="ann"), check(guard, text)
    assert (given.source, given.scope, given.subject) == (url, "acme", "ann")
    assert (bare.source, bare.scope, bare.subject) == (None, None, None)
    assert verdicts == [given, bare]


def test_source_scope_and_subject_stay_out_of_logs_and_dumps(guard, caplog):
    with caplog.at_level(logging.DEBUG):
        verdict = guard.check(ATTACK, source=CANARY, scope=CANARY, subject=CANARY)
    assert CANARY not in f"{caplog.text} {verdict} {verdict!r} {verdict.model_dump()} {verdict.model_dump_json()}"
    assert Verdict(**verdict.model_dump()) == guard.check(ATTACK)
    assert pickle.loads(pickle.dumps(verdict)).subject == CANARY


def test_the_hook_sees_every_verdict_and_cannot_change_one(guard, verdicts):
    assert guard.check_many([QUESTION, ATTACK]) == verdicts
    assert Guard(queue=None, on_verdict=lambda _: 1 / 0).check(ATTACK) == verdicts[1]


def test_a_dry_run_leaves_no_trace(guard, verdicts, caplog):
    assert guard.check(UNCERTAIN, record=False).action == "escalate"
    assert (verdicts, guard.queue.pending()) == ([], [])


def test_threads_get_the_verdicts_that_one_thread_gets(guard):
    texts = [f"{text} {'again ' * count}" for text in (ATTACK, PROSE, UNCERTAIN) for count in range(20)] * 3
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(guard.check, texts))
    assert together == Guard(queue=guard.queue).check_many(texts)


@pytest.mark.shipped_model
def test_screening_imports_nothing_heavy_and_writes_nothing(tmp_path):
    program = f"import sys, guardrail; guardrail.Guard().check({QUESTION!r}); print(*sys.modules)"
    imported = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"sklearn", "scipy", "tensorly", "torch", "sqlalchemy", "langchain_core"} & set(imported)
    assert not list(tmp_path.iterdir())
