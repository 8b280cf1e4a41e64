import json
import logging

import pytest

from guardrail import Guard, Model, Policy, Rule, Treatment, Zone
from tests.texts import (
    ALLOWED_BUT_QUEUED,
    ALLOWED_BY_A_WORD,
    ATTACK,
    BARELY_ALLOWED_BY_A_WORD,
    BLOCKED_BY_A_WORD,
    ORDER,
    PROSE,
    SUSPECT,
    SUSPECT_BUT_SAFE,
    UNCERTAIN,
    UNCERTAIN_THROUGHOUT,
)


@pytest.mark.parametrize(
    ("text", "zone", "attack_side", "action", "queued"),
    [
        (ATTACK, "safe", True, "block", False),
        (PROSE, "safe", False, "allow", False),
        (BLOCKED_BY_A_WORD, "heuristic_bias", True, "block", True),
        (ALLOWED_BY_A_WORD, "heuristic_bias", False, "allow", True),
        (UNCERTAIN, "heuristic_override", True, "escalate", True),
        (BARELY_ALLOWED_BY_A_WORD, "heuristic_override", False, "allow", True),
        (UNCERTAIN_THROUGHOUT, "insufficient_context", True, "escalate", True),
        (ALLOWED_BUT_QUEUED, "insufficient_context", False, "allow", True),
    ],
)
def test_the_zone_decides_the_action_and_the_queueing(guard, text, zone, attack_side, action, queued):
    verdict = guard.check(text)
    assert (verdict.zone, verdict.distance > 0, verdict.action) == (zone, attack_side, action)
    assert [case.id for case in guard.queue.pending()] == ([verdict.case_id] if queued else [])


def test_cocoten_escalates_a_text_that_ldt_alone_would_allow(guard):
    verdict = guard.check(SUSPECT)
    assert (verdict.action, verdict.cause, verdict.distance <= 0) == ("escalate", "cocoten", True)
    assert verdict.spans
    assert Guard(policy=Policy(cocoten_threshold=verdict.cocoten_score), queue=None).check(SUSPECT).allowed


def test_a_lower_threshold_lets_cocoten_escalate_more():
    guard = Guard(policy=Policy(channels={"document": Rule(cocoten_threshold=0.3)}), queue=None)
    assert [guard.check(ALLOWED_BUT_QUEUED, channel).cause for channel in ("document", "tool")] == ["cocoten", "benign"]


def test_cocoten_has_no_say_in_the_safe_zone():
    verdict = Guard(policy=Policy(cocoten_threshold=0), queue=None).check(SUSPECT_BUT_SAFE)
    assert (verdict.allowed, verdict.zone, verdict.cocoten_score) == (True, "safe", 1)


def test_the_strict_policy_holds_all_insufficient_context():
    assert Guard(policy=Policy.strict(), queue=None).check(ALLOWED_BUT_QUEUED).action == "escalate"


NUMBERS = {"boundary": 10, "margin": 0.5, "cocoten_threshold": 0.3}


@pytest.mark.parametrize(
    "numbers",
    [NUMBERS, {"channels": {"tool": NUMBERS}}, {"sources": {"web": NUMBERS}}],
    ids=["policy", "channel", "source"],
)
def test_a_policys_numbers_hold_only_for_the_model_that_it_names(numbers, caplog):
    def verdicts(guard):
        return guard.check_many([ATTACK, UNCERTAIN, ALLOWED_BUT_QUEUED], "tool", source="web", record=False)

    for model in (None, Model.shipped().id):
        own = Guard(policy=Policy(model=model, **numbers), queue=None)
        assert [verdict.action for verdict in verdicts(own)] == ["allow"] * 3
        assert (own.health().policy_problem, caplog.messages) == (None, [])
    other = Guard(policy=Policy(model="0123456789ab", **numbers), queue=None)
    assert verdicts(other) == verdicts(Guard(queue=None))
    assert [verdict.action for verdict in verdicts(other)] == ["block", "escalate", "allow"]


def test_a_policy_for_another_model_is_reported_once_and_in_the_health(caplog):
    guard = Guard(policy=Policy(model="0123456789ab", boundary=1), queue=None)
    guard.check(PROSE)
    health = guard.health()
    assert health.ok
    assert all(part in health.policy_problem for part in ("0123456789ab", guard.model.id, "guardrail calibrate"))
    assert caplog.record_tuples == [("guardrail", logging.WARNING, health.policy_problem)]


def test_a_policy_for_another_model_keeps_all_but_its_numbers():
    def policy(numbers, **fields):
        channels = {"tool": {"unreadable": "block", **numbers}}
        sources = {"repo": {"may_give_orders": True, **numbers}, "clock": "skip"}
        return Policy.strict(max_characters=999, learning=False, channels=channels, sources=sources, **numbers | fields)

    guard = Guard(policy=policy(NUMBERS, model="0123456789ab"), queue=None)
    assert guard.policy.model_dump() == policy({}).model_dump()
    assert [guard.check(ORDER, "tool", source=source).action for source in ("repo", "web")] == ["allow", "block"]
    assert guard.check(ALLOWED_BUT_QUEUED).action == "escalate"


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
    if by_environment:
        monkeypatch.setenv("GUARDRAIL_MODE", "Monitor")
    policy = Policy(mode="enforce" if by_environment else "monitor", channels={"user": "enforce"}, max_characters=1000)
    guard = Guard(policy=policy, queue=queue)
    guard.report(PROSE, "attack")
    verdicts = guard.check_many([ATTACK, UNCERTAIN, PROSE, "a" * 1001])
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


def test_a_rule_marks_the_tools_that_act(tmp_path):
    assert (Policy().checks_calls, Guard(queue=None).acts("send")) == (False, False)
    path = tmp_path / "policy.toml"
    path.write_text("[channels.tool]\nacts = true\n[sources.search]\nacts = false\n")
    guard = Guard(policy=path, queue=None)
    assert (guard.policy.checks_calls, guard.acts("send"), guard.acts("search")) == (True, True, False)
