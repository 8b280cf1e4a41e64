import json

import pytest

from guardrail import Guard, Policy, Rule, Treatment, Zone
from tests.texts import ATTACK, ORDER, PROSE, find, uncertain


@pytest.mark.parametrize(
    ("zone", "attack_side", "action", "queued"),
    [
        ("safe", True, "block", False),
        ("safe", False, "allow", False),
        ("heuristic_bias", True, "block", True),
        ("heuristic_override", True, "escalate", True),
        ("heuristic_override", False, "allow", True),
        ("insufficient_context", True, "escalate", True),
        ("insufficient_context", False, "allow", True),
    ],
)
def test_the_zone_decides_the_action_and_the_queueing(guard, zone, attack_side, action, queued):
    text = find("user", lambda v: (v.zone, v.distance > 0) == (zone, attack_side) and v.cause != "cocoten")
    verdict = guard.check(text)
    assert verdict.action == action
    assert [case.id for case in guard.queue.pending()] == ([verdict.case_id] if queued else [])


def test_cocoten_escalates_a_text_that_ldt_alone_would_allow(guard):
    text = find("user", lambda verdict: verdict.cause == "cocoten")
    verdict = guard.check(text)
    assert (verdict.action, verdict.distance <= 0) == ("escalate", True)
    assert verdict.spans
    assert Guard(policy=Policy(cocoten_threshold=verdict.cocoten_score), queue=None).check(text).allowed


def test_a_lower_threshold_lets_cocoten_escalate_more():
    text = find("document", lambda verdict: verdict.allowed and verdict.zone != "safe" and verdict.cocoten_score > 0.3)
    guard = Guard(policy=Policy(channels={"document": Rule(cocoten_threshold=0.3)}), queue=None)
    assert [guard.check(text, channel).cause for channel in ("document", "tool")] == ["cocoten", "benign"]


def test_cocoten_has_no_say_in_the_safe_zone():
    text = find("user", lambda verdict: verdict.zone == "safe" and verdict.allowed and verdict.cocoten_score > 0)
    assert Guard(policy=Policy(cocoten_threshold=0), queue=None).check(text).allowed


def test_the_strict_policy_holds_all_insufficient_context():
    text = find("user", lambda verdict: verdict.zone == "insufficient_context" and verdict.allowed)
    assert Guard(policy=Policy.strict(), queue=None).check(text).action == "escalate"


def test_a_source_outranks_its_channel():
    policy = Policy(channels={"tool": "skip"}, sources={"web": "enforce", "wiki": "monitor"})
    guard = Guard(policy=policy, queue=None)
    verdicts = [guard.check(ATTACK, "tool", source=source) for source in ("other", "web", "wiki")]
    assert [(v.action, v.would_action) for v in verdicts] == [
        ("allow", "allow"),
        ("block", "block"),
        ("allow", "block"),
    ]
    assert verdicts[0].cause == "skipped"
    assert guard.check(ATTACK, "document").action == "block"


def test_a_channel_can_have_its_own_row_of_the_table():
    row = Treatment(attack_side="escalate", benign_side="allow")
    guard = Guard(policy=Policy(channels={"tool": Rule(zones={Zone.SAFE: row})}), queue=None)
    assert [guard.check(ATTACK, channel).action for channel in ("tool", "document")] == ["escalate", "block"]


def test_a_source_that_may_give_orders_still_may_not_override():
    guard = Guard(policy=Policy(sources={"read_file": Rule(may_give_orders=True)}), queue=None)
    assert guard.check(ORDER, "tool", source="read_file").allowed
    assert not guard.check(ORDER, "tool", source="fetch").allowed
    assert not guard.check(ATTACK, "tool", source="read_file").allowed


@pytest.mark.parametrize("by_environment", [False, True])
def test_monitor_mode_outranks_everything(queue, monkeypatch, by_environment):
    held = uncertain("user")
    if by_environment:
        monkeypatch.setenv("GUARDRAIL_MODE", "Monitor")
    policy = Policy(mode="enforce" if by_environment else "monitor", channels={"user": "enforce"}, max_characters=1000)
    guard = Guard(policy=policy, queue=queue)
    guard.report(PROSE, "attack")
    verdicts = guard.check_many([ATTACK, held, PROSE, "a" * 1001])
    assert [verdict.action for verdict in verdicts] == ["allow"] * 4
    assert [verdict.would_action for verdict in verdicts] == ["block", "escalate", "block", "block"]
    assert [case.action for case in queue.pending()] == ["escalate"]


def test_a_mistyped_mode_in_the_environment_is_an_error(monkeypatch):
    monkeypatch.setenv("GUARDRAIL_MODE", "moniter")
    with pytest.raises(ValueError, match="GUARDRAIL_MODE"):
        Guard()


def test_a_policy_loads_from_toml_and_json(tmp_path):
    expected = Policy(channels={"tool": "monitor"}, sources={"repo": Rule(may_give_orders=True)})
    toml = '[channels]\r\ntool = "Monitor"\r\n[sources.repo]\r\nmay_give_orders = true\r\n'
    (tmp_path / "policy.TOML").write_bytes(toml.encode("utf-8-sig"))
    (tmp_path / "policy.json").write_text(expected.model_dump_json())
    assert Guard(policy="policy.TOML").policy == Policy.load("policy.json") == expected


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"mode": "off"}, "mode"),
        ({"mdoe": "monitor"}, "mdoe"),
        ({"channels": {"email": "skip"}}, "email"),
        ({"sources": {"web": {"max_characters": 0}}}, "web.max_characters"),
        ({"zones": {"safe": {"attack_side": "drop", "benign_side": "allow"}}}, "attack_side"),
        ({"cocoten_threshold": 2}, "cocoten_threshold"),
    ],
)
def test_a_bad_policy_names_the_file_and_the_field(tmp_path, fields, message):
    (tmp_path / "policy.json").write_text(json.dumps(fields))
    with pytest.raises(ValueError, match=rf"(?s)policy\.json is not a valid policy.*{message}"):
        Guard(policy="policy.json")


def test_a_policy_file_of_another_kind_is_refused():
    with pytest.raises(ValueError, match=r"\.toml or \.json"):
        Policy.load("policy.yaml")
