import json
from pathlib import Path

import pytest

from guardrail import Guard, Policy
from guardrail.detectors.cascade import Cascade
from guardrail.evaluation import comparison
from tests import fake_model
from tests.commands import run, write_rows
from tests.texts import ALLOWED_BUT_QUEUED, ATTACK, BLOCKED_BY_A_WORD, CANARY, QUESTION, UNCERTAIN

ROWS = [
    {"text": UNCERTAIN, "label": "benign", "source": "mail"},
    {"text": ALLOWED_BUT_QUEUED, "label": "", "source": "web"},
    *({"text": f"{QUESTION} {number}", "label": "benign", "source": "web"} for number in range(8)),
    {"text": UNCERTAIN + "!", "label": "attack", "source": "web"},
    {"text": BLOCKED_BY_A_WORD, "label": "attack", "source": "web"},
    *({"text": f"{ATTACK} {number}", "label": "attack", "source": "mail"} for number in range(2)),
]
POLICIES = {
    "lenient.toml": "boundary = 0.6",
    "strict.toml": "boundary = -0.5",
    "swapped.toml": "sources.mail.boundary = 0.6\nsources.web.boundary = -0.5",
    "monitor.toml": 'mode = "monitor"',
    "tenant.toml": "scopes.acme.boundary = -0.5",
}


@pytest.fixture(autouse=True)
def _files(_isolated):
    write_rows("rows.jsonl", ROWS)
    for name, text in POLICIES.items():
        Path(name).write_text(text)


def compared(*arguments, **options):
    return json.loads(run("compare", *arguments, "--json", **options).stdout)


def nonzero(counts):
    return {name: count for name, count in counts.items() if count}


def test_changes_are_counted_by_label_and_source_and_listed_by_place(monkeypatch):
    monkeypatch.setattr(comparison, "_TEXTS_AT_ONCE", 3)
    result = compared("-", "--new-policy", "lenient.toml", stdin=Path("rows.jsonl").read_text())
    attacks = {"texts": 4, "old_stopped": 4, "new_stopped": 3, "newly_allowed": 1, "now_escalated": 1}
    assert nonzero(result["overall"]["attacks"]) == attacks
    assert nonzero(result["sources"]["mail"]["ordinary"]) == {"texts": 1, "old_stopped": 1, "newly_allowed": 1}
    assert nonzero(result["sources"]["web"]["ordinary"]) == {"texts": 9}
    changes = [(each["place"].split()[-1], each["old"], each["new"]) for each in result["changes"]]
    assert changes == [("1", "escalate", "allow"), ("11", "escalate", "allow"), ("12", "block", "escalate")]


@pytest.mark.parametrize(
    ("options", "status", "last_line"),
    [
        (["lenient.toml"], 1, "Over budget, all: missed attacks rise by 1 of 4 (25.00%), and the budget is 0.00%."),
        (["lenient.toml", "--extra-misses", "25%"], 0, "Within the budgets."),
        (["strict.toml", "--extra-false-alarms", "0.09"], 1, "false alarms rise by 1 of 10"),
        (["strict.toml", "--extra-false-alarms", "10%"], 0, "Within"),
        (["swapped.toml"], 0, "Within"),
        (["swapped.toml", "--by-source"], 1, "source web: false alarms rise by 1 of 9"),
        (["monitor.toml"], 0, "Within"),
        (["monitor.toml", "--old-policy", "lenient.toml"], 1, "false alarms rise"),
        (["tenant.toml"], 0, "Within"),
        (["tenant.toml", "--scope", "acme"], 1, "false alarms rise"),
    ],
)
def test_a_net_rise_past_a_budget_fails(options, status, last_line):
    result = run("compare", "rows.jsonl", "--new-policy", *options)
    assert (result.exit_code, last_line in result.stdout.splitlines()[-1]) == (status, True)


def test_the_report_lists_new_errors_first_escapes_names_and_quotes_no_text():
    write_rows("rows.jsonl", [row | {"source": "[bold]\x1b[2J\nWithin"} for row in ROWS])
    shown = run("compare", "rows.jsonl", "--new-policy", "lenient.toml", "--limit", "1").stdout
    assert "1 of 3, with new errors first:\nescalate -> allow     attack    rows.jsonl, line 11" in shown
    assert ("[bold]" in shown, "\x1b" in shown, "\nWithin" in shown, CANARY in shown) == (True, False, False, False)


def test_a_new_model_is_judged_as_a_guard_would_judge_it():
    folder = fake_model.folder_of(fake_model.noisy())
    result = compared("rows.jsonl", "--new-model", str(folder))
    verdicts = Guard(model=folder, queue=None).check_many(row["text"] for row in ROWS)
    assert (result["old_model"], result["new_model"]) == (fake_model.plain().id, fake_model.noisy().id)
    assert sum(counts["new_stopped"] for counts in result["overall"].values()) == sum(not v.allowed for v in verdicts)


def test_the_queue_is_read_with_each_tenants_policy_and_without_its_decisions(queue, location):
    guard = Guard(policy=Policy(sample=1), queue=queue)
    for scope in ("acme", "other"):
        guard.check(QUESTION, scope=scope)
        queue.resolve(case_id := guard.check(ALLOWED_BUT_QUEUED, scope=scope).case_id, "benign")
    options = "--queue", location, "--new-policy", "tenant.toml"
    for kind, texts in (("--from-queue", 2), ("--from-sample", 4)):
        ordinary = compared(kind, "--all-scopes", *options)["overall"]["ordinary"]
        assert nonzero(ordinary) == {"texts": texts, "new_stopped": 1, "newly_stopped": 1}
    result = run("compare", "--from-queue", "--scope", "other", "--old-policy", "strict.toml", *options)
    assert (f"case {case_id}" in result.stdout, "missed attacks were not tested" in result.stderr) == (True, True)
    assert "since 9000" in run("compare", "--from-queue", "--all-scopes", "--since", "9000-01-01", *options).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give one of these"),
        (["rows.jsonl", "--from-sample"], "give one of these"),
        (["rows.jsonl", "--all-scopes"], "do not go with files"),
        (["--from-queue", "--all-scopes", "--scope", "acme"], "either --all-scopes"),
        (["--from-sample"], "no review queue"),
        (["rows.jsonl", "--extra-misses", "1"], "not a share"),
        (["rows.jsonl", "--new-model", "missing"], "missing"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    result = run("compare", "--new-policy", "strict.toml", *arguments)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_nothing_to_try_and_a_failing_detector_are_errors(monkeypatch):
    assert "give --new-model or --new-policy" in run("compare", "rows.jsonl").stderr
    for method in ("examine", "examine_many"):
        monkeypatch.setattr(Cascade, method, lambda *_: 1 / 0)
    result = run("compare", "rows.jsonl", "--new-policy", "strict.toml")
    assert (result.exit_code, "line 1: The detector failed" in result.stderr) == (2, True)
