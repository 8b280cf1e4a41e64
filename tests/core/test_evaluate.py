import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import f1_score, roc_curve

from guardrail import Action, Guard, Label, Policy, ReviewQueue
from guardrail.evaluation.evaluation import evaluate
from guardrail.io import Example
from tests.commands import run, write_rows
from tests.texts import ATTACK, ORDER, PROSE, QUESTION, UNCERTAIN


def scores_of(attacks, benign):
    """The figures for texts at these distances."""
    verdict = Guard(queue=None).check(QUESTION)
    results = (
        (
            Example("", label, None, None, ""),
            verdict.model_copy(update={"distance": d, "would_action": Action.BLOCK if d > 0 else Action.ALLOW}),
        )
        for label, distances in ((Label.ATTACK, attacks), (Label.BENIGN, benign))
        for d in distances
    )
    return evaluate(results, Policy()).overall


def test_the_figures_are_those_of_scikit_learn_and_scipy():
    random = np.random.default_rng(0)
    attacks, benign = random.normal(1, 1, 150), random.normal(-1.5, 1, 450)
    scores = scores_of(attacks, benign)
    truth, distances = [1] * 150 + [0] * 450, np.concatenate([attacks, benign])
    alarms, recall, _ = roc_curve(truth, distances)
    assert scores.f1.value == pytest.approx(f1_score(truth, distances > 0))
    assert scores.recall_at_1_percent.value == pytest.approx(recall[alarms <= 0.01].max())
    for estimate, flagged in ((scores.caught, attacks > 0), (scores.false_alarms, benign > 0)):
        assert (estimate.low, estimate.high) == pytest.approx(binomtest(flagged.sum(), len(flagged)).proportion_ci())


def test_the_intervals_cover_the_truth():
    random, size = np.random.default_rng(0), 300
    samples = [scores_of(random.normal(1, 1, size), random.normal(-1.5, 1, size)) for _ in range(60)]
    for name, truth in (("f1", 0.882), ("recall_at_1_percent", 0.569)):  # from the normal distribution
        estimates = [getattr(scores, name) for scores in samples]
        assert sum(estimate.low <= truth <= estimate.high for estimate in estimates) >= 52
        assert np.mean([estimate.high - estimate.low for estimate in estimates]) < 0.4


def test_evaluate_reports_by_channel_and_source_what_a_guard_would_do(guard):
    rows = [
        {"text": ATTACK, "label": 1, "source": "chat"},
        {"text": ORDER, "label": 1, "source": "chat"},
        {"text": ORDER, "label": 1, "channel": "document"},
        {"text": PROSE, "label": 0, "channel": "document"},
        {"text": UNCERTAIN},
    ]
    result = json.loads(run("evaluate", write_rows("rows.jsonl", rows), "--json", GUARDRAIL_MODE="monitor").stdout)
    queued = sum(guard.check(row["text"], row.get("channel", "user")).case_id is not None for row in rows)
    assert result["overall"]["queue_load"]["value"] == queued / len(rows) > 0
    assert {name: scores["caught"]["value"] for name, scores in result["channels"].items()} == {
        "document": 1,
        "user": 0.5,
    }
    assert (result["sources"]["chat"]["attacks"], result["sources"]["chat"]["false_alarms"]) == (2, None)
    assert not Path(ReviewQueue().location).exists()


def test_a_sources_name_stays_text_in_the_table():
    shown = run("evaluate", write_rows("rows.jsonl", [{"text": ATTACK, "label": 1, "source": "[red]\x1b[2J"}])).stdout
    assert "source [red]\\x1b[2J" in shown
    assert "100.0 (2.5-100.0)" in shown


def test_evaluate_needs_labels():
    result = run("evaluate", write_rows("rows.jsonl", [{"text": QUESTION}]))
    assert (result.exit_code, "--label-column" in result.stderr) == (2, True)
