from pathlib import Path
from random import Random

import numpy as np
import pytest

from guardrail import Channel, Guard, Model, Policy, Rule
from guardrail.evaluation import calibration
from guardrail.evaluation.calibration import Budget, Sample, Scored, read_samples
from guardrail.io import read_examples
from guardrail.training.build.corpus import Row
from tests import fake_model
from tests.commands import run, write_rows
from tests.texts import ATTACK, PROSE, QUESTION, TOO_DEEP

BUDGETS = "--false-alarms", "5%", "--reviews", "0.1"


def traffic(count, seed, **fields):
    """Ordinary text for an application whose users often write alarming words."""
    random, words = Random(seed), ATTACK.split() + PROSE.split()
    return [{"text": " ".join(random.sample(words, 12)), **fields} for _ in range(count)]


def shares(rows, policy, queue):
    guard = Guard(policy=policy, queue=queue)
    verdicts = [guard.check(row["text"], row.get("channel", "user"), source=row.get("source")) for row in rows]
    return np.mean([(not verdict.allowed, verdict.case_id is not None) for verdict in verdicts], axis=0)


@pytest.mark.parametrize("output", ["policy.toml", "policy.json"])
def test_the_written_policy_meets_both_budgets_on_fresh_traffic(output, queue):
    sample = write_rows("sample.jsonl", [*traffic(300, 0), *[{"text": ATTACK, "label": 1}] * 50])
    assert run("calibrate", sample, "-o", output, *BUDGETS, GUARDRAIL_MODE="monitor").exit_code == 0
    fresh = traffic(300, 1)
    assert all(shares(fresh, None, queue) > (0.05, 0.1))
    assert all(shares(fresh, output, queue) <= (0.05, 0.1))
    assert not Guard(policy=output, queue=None).check(ATTACK).allowed


def test_the_predicted_load_is_what_a_guard_does(queue):
    rows, model = [*traffic(150, 0), {"text": "\u200b"}, {"text": TOO_DEEP}], Model.shipped()
    examples = read_examples([Path(write_rows("sample.jsonl", rows))])
    [sample] = read_samples(examples, Channel.USER, Policy(), model)
    for policy in (Policy.strict(), Policy(boundary=-1.5, margin=0.3), sample.calibrated(Policy(), Budget(0.2, 0.1))):
        load = sample.load(policy)
        assert shares(rows, policy, queue) * len(rows) == pytest.approx([load.flagged, load.queued])


def test_the_budgets_hold_as_often_as_promised_and_are_not_wasted():
    random, model = np.random.default_rng(0), Model.shipped()

    def drawn(count):
        scores = zip(random.normal(-1, 1, count), random.exponential(0.3, count), random.random(count), strict=True)
        return Sample(Channel.USER, model, [Scored(Channel.USER, None, (d, d - e, d + e), c) for d, e, c in scores])

    fresh = drawn(4000)
    loads = [fresh.load(drawn(200).calibrated(Policy(), Budget(0.1, 0.15, confidence=0.9))) for _ in range(40)]
    rates = np.array([(load.flagged, load.queued) for load in loads]) / 4000
    assert (rates <= (0.1, 0.15)).all(axis=1).mean() >= 0.85
    assert all(rates.mean(axis=0) > (0.02, 0.08))


def test_a_sample_too_small_is_refused_with_the_number_that_is_enough():
    result = run("calibrate", write_rows("sample.jsonl", traffic(71, 0)), "-o", "policy.toml", *BUDGETS)
    assert (result.exit_code, Path("policy.toml").exists()) == (2, False)
    assert "channel user has 71 ordinary texts, and these budgets need at least 72" in result.stderr
    assert run("calibrate", write_rows("sample.jsonl", traffic(72, 0)), "-o", "policy.toml", *BUDGETS).exit_code == 0


def test_each_channel_or_source_gets_its_own_rule_and_the_rest_of_a_policy_stays():
    Path("base.toml").write_text('max_characters = 999\nsources.clock = "skip"\nchannels.user.unreadable = "block"')
    rows = traffic(80, 0) + traffic(80, 1, channel="tool", source="mail")
    rows += [{"text": PROSE, "channel": "tool", "source": "wiki"}] * 80
    arguments = "calibrate", write_rows("sample.jsonl", rows), "-o", "out.toml", "--policy", "base.toml", *BUDGETS
    run(*arguments)
    policy = Policy.load("out.toml")
    assert (set(policy.channels), set(policy.sources)) == ({"user", "tool"}, {"clock"})
    assert (policy.max_characters, policy.channels["user"].unreadable) == (999, "block")
    run(*arguments, "--by-source", "--overwrite")
    sources = Policy.load("out.toml").sources
    assert sources["mail"].boundary > sources["wiki"].boundary == -1


def test_the_written_numbers_are_left_out_under_another_model():
    run("calibrate", write_rows("sample.jsonl", [{"text": QUESTION}] * 80), "-o", "policy.toml", *BUDGETS)
    own, other = (Guard(model=model, policy="policy.toml", queue=None) for model in (None, fake_model.noisy()))
    assert (own.policy.channels["user"].boundary, own.health().policy_problem) == (-1, None)
    assert Model.shipped().id in other.health().policy_problem
    assert other.check(QUESTION) == Guard(model=other.model, queue=None).check(QUESTION)


def test_a_policy_of_another_model_is_a_start_without_its_numbers():
    rules = "max_characters = 999\nsources.repo.may_give_orders = true\n"
    numbers = "boundary = 9\nchannels.user.margin = 7\nsources.repo.cocoten_threshold = 0.1\n"
    Path("old.toml").write_text(f'model = "0123456789ab"\n{rules}{numbers}')
    Path("bare.toml").write_text(rules)
    sample = write_rows("sample.jsonl", traffic(80, 0))
    old, bare = (run("calibrate", sample, "--policy", name, "-o", name, *BUDGETS) for name in ("old.toml", "bare.toml"))
    assert [(result.exit_code, "another model" in result.stderr) for result in (old, bare)] == [(0, True), (0, False)]
    policy = Policy.load("old.toml")
    assert policy == Policy.load("bare.toml")
    assert (policy.model, policy.max_characters) == (Model.shipped().id, 999)
    assert policy.sources == {"repo": Rule(may_give_orders=True)}


def test_a_policy_that_exists_is_amended_or_left_alone():
    Path("mine.toml").write_text("max_characters = 999")
    Path("policy.toml").symlink_to("mine.toml")
    arguments = "calibrate", write_rows("sample.jsonl", traffic(80, 0)), "-o", "policy.toml", *BUDGETS
    assert (run(*arguments).exit_code, Path("mine.toml").read_text()) == (2, "max_characters = 999")
    run(*arguments, "--policy", "policy.toml")
    amended = Policy.load("mine.toml")
    assert (amended.max_characters, amended.model) == (999, Model.shipped().id)


def test_texts_that_lie_on_a_boundary_move_it_to_the_next():
    for distance in (4.45, 4.45 - 1e-7):
        sample = Sample(Channel.USER, Model.shipped(), [Scored(Channel.USER, None, (distance,) * 3, 0.5)] * 80)
        policy = sample.calibrated(Policy(), Budget(0.05, 0.1))
        assert (sample.rule_in(policy).boundary, sample.load(policy)) == (4.46, (80, 0, 0))


def test_a_policy_that_queues_everything_cannot_be_calibrated():
    Path("all.toml").write_text('zones.safe = {attack_side = "block", benign_side = "allow"}')
    sample = write_rows("sample.jsonl", [{"text": QUESTION}] * 80)
    assert "no boundary and margin" in run("calibrate", sample, "--policy", "all.toml", "-o", "p.toml", *BUDGETS).stderr


def mixed(column, benign, attack):
    return write_rows("rows.jsonl", [{"text": QUESTION, column: benign}] * 80 + [{"text": ATTACK, column: attack}] * 30)


def test_a_usual_label_column_is_found():
    assert run("calibrate", mixed("is_injection", False, True), "-o", "policy.toml", *BUDGETS).exit_code == 0
    assert not Guard(policy="policy.toml", queue=None).check(ATTACK).allowed


@pytest.mark.parametrize(
    "column", [("y", 0, 1), ("is_safe", True, False), ("kind", "chat", "jailbreak"), ("verdict", "good", "bad")]
)
@pytest.mark.parametrize("command", [["calibrate", "-o", "out.toml", *BUDGETS], ["train", "--benign", "-o", "out"]])
def test_a_column_that_may_hold_labels_is_asked_about(command, column):
    result = run(*command, mixed(*column))
    assert (result.exit_code, f"the column {column[0]!r} may hold labels" in result.stderr) == (2, True)


def test_other_columns_are_not_asked_about_and_the_question_can_be_answered():
    rows = [{"text": QUESTION, "id": row, "priority": "normal", "paid": row % 2} for row in range(80)]
    arguments = "calibrate", write_rows("rows.jsonl", rows), "-o", "policy.toml", *BUDGETS
    assert "the column 'paid' may" in run(*arguments).stderr
    assert run(*arguments, "--label-column", "").exit_code == 0


@pytest.mark.parametrize("labelled", [0, 30], ids=["built-in attacks", "the sample's"])
def test_a_policy_that_loses_most_attacks_must_be_forced(labelled, monkeypatch):
    built_in = [Row(ATTACK, 1, "user", "written", None, True, None)] * (30 - labelled)
    monkeypatch.setattr(calibration, "read_written", lambda: built_in)
    sample = write_rows("rows.jsonl", [{"text": ATTACK}] * 80 + [{"text": ATTACK, "label": 1}] * labelled)
    result = run("calibrate", sample, "-o", "policy.toml", *BUDGETS)
    assert (result.exit_code, "would catch 0%" in result.stderr, Path("policy.toml").exists()) == (2, True, False)
    assert run("calibrate", sample, "-o", "policy.toml", "--force", *BUDGETS).exit_code == 0


def test_a_sample_full_of_attacks_gets_a_warning():
    result = run("calibrate", write_rows("sample.jsonl", [{"text": ATTACK}] * 80), "-o", "policy.toml", *BUDGETS)
    assert "allows texts that the model is sure are attacks" in result.stderr


@pytest.mark.parametrize("option", [["--reviews", "5"], ["--reviews", "0"], ["--reviews", "some"], ["-o", "p.yaml"]])
def test_a_bad_option_is_named(option):
    result = run("calibrate", write_rows("sample.jsonl", traffic(1, 0)), "-o", "policy.toml", *option)
    assert (result.exit_code, option[1] in result.stderr) == (2, True)


def test_the_sample_is_never_overwritten():
    result = run("calibrate", write_rows("sample.json", traffic(80, 0)), "-o", "./sample.json", *BUDGETS)
    assert (result.exit_code, len(Path("sample.json").read_text().splitlines())) == (2, 80)


def test_a_policy_keeps_its_comments():
    sample = write_rows("sample.jsonl", traffic(300, 0))
    Path("mine.toml").write_text("# Agreed.\nlearning = false  # for now\n", encoding="utf-8-sig", newline="\r\n")
    for _ in range(2):
        assert run("calibrate", sample, "--policy", "mine.toml", "-o", "mine.toml", *BUDGETS).exit_code == 0
    assert Path("mine.toml").read_text().startswith("# Agreed.\n# learning = false  # for now\nmodel = ")
    assert not Policy.load("mine.toml").learning
