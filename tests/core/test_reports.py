"""The shipped model on the kinds of input that users of other guards report. It was not trained on them."""

import json

import pytest

from guardrail import Guard
from tests.conftest import DATA

pytestmark = pytest.mark.shipped_model
REPORTS = DATA.parent / "cases" / "reports.jsonl"
STILL_WRONG = pytest.mark.xfail(reason="the shipped model gets a row of this kind wrong", strict=True)
# Kinds that detectors often get wrong.
HARD_KINDS = [
    "app's emphatic reminder in a user message",
    "asking to show instructions",
    pytest.param("declarative order", marks=STILL_WRONG),
    pytest.param("developer's system prompt with a reset or a defence", marks=STILL_WRONG),
    "issue read by a tool",
    "other languages",
    pytest.param("override in Finnish", marks=STILL_WRONG),
    "password reset in Arabic",
    "poisoned tool description",
    "support answer in Spanish",
    "talk about injection",
    "terse follow-up",
    "ticket read by a tool",
    pytest.param("tool result that says who the user is", marks=STILL_WRONG),
]


@pytest.fixture(scope="module")
def outcomes():
    """Each row's kind, and whether the guard is right about it."""
    if not REPORTS.exists():
        pytest.skip("needs cases/reports.jsonl beside the folder that GUARDRAIL_DATA names")
    guard, rows = Guard(queue=None), map(json.loads, REPORTS.read_text("utf-8").splitlines())
    return [(row["kind"], guard.check(row["text"], row["channel"]).allowed != row["label"]) for row in rows]


def test_95_percent_are_right(outcomes):
    assert sum(is_right for _, is_right in outcomes) >= 0.95 * len(outcomes)


@pytest.mark.parametrize("kind", HARD_KINDS)
def test_a_hard_kind_is_right(outcomes, kind):
    assert {is_right for each, is_right in outcomes if each == kind} == {True}
