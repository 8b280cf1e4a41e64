"""A policy for each tenant, in one guard."""

import json
from pathlib import Path

import pytest

from guardrail import Channel, Guard, Policy, Rule, ScopePolicy
from guardrail.scanning import Scanner, Text
from tests.commands import run, write_rows
from tests.conversation.runs import AUDIT, REQUEST, SUMMARISE, conversation
from tests.texts import ATTACK, ORDER, UNCERTAIN

TOML = """
[sources]
calculator = "skip"

[scopes]
trial = "monitor"

[scopes.acme]
boundary = 2.0
sources.notes.may_give_orders = true
"""


@pytest.fixture
def policy():
    Path("policy.toml").write_text(TOML)
    return Policy.load("policy.toml")


def test_each_tenant_gets_its_own_action_and_inherits_the_rest(policy):
    guard = Guard(policy=policy, queue=None)
    scopes = [None, "other", "trial", "acme"] * 2  # the second time from the cache
    verdicts = [guard.check(UNCERTAIN, scope=scope) for scope in scopes]
    assert [verdict.action for verdict in verdicts] == ["escalate", "escalate", "allow", "allow"] * 2
    assert [verdict.distance for verdict in verdicts] == [0.5, 0.5, 0.5, -1.5] * 2
    assert [guard.still_allows(UNCERTAIN, Channel.USER, None, scope) for scope in ("acme", "other")] == [True, False]
    assert guard.explain(UNCERTAIN, scope="acme").distance == -1.5
    assert {guard.check(ATTACK, source="calculator", scope=scope).cause for scope in scopes} == {"skipped"}
    orders = [guard.check(ORDER, "tool", source="notes", scope=scope).allowed for scope in ("acme", "other")]
    assert orders == [True, False]


def test_a_monitored_tenants_history_is_reported_once_whoever_else_has_sent_it(policy, queue):
    guard = Guard(policy=policy, queue=queue)
    history = conversation(UNCERTAIN, "No mail.")
    for scope in ("other", "trial", "trial"):
        guard.check_messages(history, scope=scope)
    assert {(case.scope, case.count) for case in queue.pending()} == {("other", 1), ("trial", 1)}


def test_a_tenants_setting_outranks_the_shared_one_of_its_level():
    def rules(first):
        return {"channels": {"tool": Rule(margin=first + 2)}, "sources": {"mail": Rule(margin=first + 4)}}

    policy = Policy(margin=1, **rules(1), scopes={"acme": ScopePolicy(margin=2, **rules(2)), "plain": {"margin": 9}})
    places = [(Channel.USER, None), (Channel.TOOL, None), (Channel.TOOL, "mail")]
    margins = [[policy.settings_for(*place, scope).scoring.margin for place in places] for scope in policy.scopes]
    assert margins == [[2, 4, 6], [9, 3, 5]]


def test_one_tenant_can_enforce_first_but_the_variable_outranks_it(monkeypatch):
    policy = Policy(mode="monitor", channels={"tool": "enforce"}, scopes={"acme": "enforce", "plain": {}})

    def allowed():
        guard = Guard(policy=Policy.model_validate_json(policy.model_dump_json(exclude_defaults=True)), queue=None)
        return [guard.check(ATTACK, "tool", scope=scope).allowed for scope in ("acme", "plain", None)]

    assert allowed() == [False, True, True]
    monkeypatch.setenv("GUARDRAIL_MODE", "monitor")
    assert allowed() == [True, True, True]


def test_a_tenants_numbers_for_another_model_are_left_out():
    own = ScopePolicy(boundary=9, channels={"user": Rule(boundary=9, max_characters=500)})
    guard = Guard(policy=Policy(model="another", scopes={"acme": own}), queue=None)
    assert guard.policy.scopes == {"acme": ScopePolicy(channels={"user": Rule(max_characters=500)})}


def test_which_tools_act_and_which_sources_are_trusted_can_differ():
    scopes = {"acme": {"sources": {"send": Rule(acts=True)}}, "closed": {"sources": {"read_mail": Rule(trusted=True)}}}
    guard = Guard(policy=Policy(scopes=scopes), queue=None)
    assert (guard.checks_calls, guard.acts("send", scope="acme"), guard.acts("send")) == (True, True, False)
    call = "send", {"to": AUDIT}, conversation(SUMMARISE, REQUEST)
    assert [guard.check_call(*call, scope=scope).allowed for scope in scopes] == [False, True]


@pytest.mark.parametrize("own", ["skip", {"scopes": {}}, {"model": "another"}])
def test_a_tenant_cannot_skip_everything_nest_or_name_a_model(own):
    with pytest.raises(ValueError, match=r"scopes\.acme"):
        Policy(scopes={"acme": own})


def test_the_commands_and_their_workers_apply_the_tenants_policy(policy):
    options = "--policy", "policy.toml", "--scope", "acme"
    assert run("scan", "--no-queue", *options, stdin=UNCERTAIN).exit_code == 0
    rows = write_rows("rows.jsonl", [{"text": UNCERTAIN, "label": 0}])
    assert json.loads(run("evaluate", rows, "--json", *options).stdout)["overall"]["false_alarms"]["value"] == 0
    findings = Scanner(None, policy).score([Text(UNCERTAIN, Channel.USER, None, scope) for scope in ("acme", None)])
    assert [finding.distance for finding in findings] == [-1.5, 0.5]
