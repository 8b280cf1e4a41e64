"""The order of work, selections, groups, and decisions with their undoing."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from guardrail import Guard, Policy, Selection
from guardrail.review import Decision, StaleError
from tests.programs import on_both_stores
from tests.review.parts import add, case, texts
from tests.texts import ATTACK, ORDER, UNCERTAIN

pytestmark = on_both_stores
NOON = datetime.now(UTC).replace(hour=12, minute=0) - timedelta(days=1)


def test_escalations_come_first_and_then_the_most_informative(queue):
    allowed = {"action": "allow", "distance": -0.9, "cocoten_score": 0.1}
    add(
        queue,
        case("plain", **allowed),
        case("the methods disagree", **allowed | {"cocoten_score": 0.7}),
        case("near the boundary", **allowed | {"distance": -0.1}),
        *[case("frequent", **allowed)] * 50,
        case("escalated", distance=0.9, cocoten_score=1),
    )
    order = ["escalated", "frequent", "the methods disagree", "near the boundary", "plain"]
    assert texts(queue.pending()) == texts(queue.stream()) == order
    assert texts(queue.cases(limit=2, offset=1)) == order[1:3]


@pytest.mark.parametrize(
    ("narrowing", "odd"),
    [
        ({"action": "block"}, {"action": "block"}),
        ({"channel": "tool"}, {"channel": "tool"}),
        ({"zone": "heuristic_bias"}, {"zone": "heuristic_bias"}),
        ({"scope": ""}, {"scope": ""}),
        ({"source": "mail"}, {"source": "mail"}),
        ({"subject": "u1"}, {"subject": "u1"}),
        ({"since": NOON.replace(tzinfo=None) + timedelta(hours=1)}, {"seen": NOON + timedelta(hours=2)}),
        ({"until": NOON}, {"seen": NOON - timedelta(hours=1)}),
        ({"containing": "%_é"}, {}),
        ({"search": " %_É "}, {}),
        ({"search": "ODD\0\n %"}, {}),
        ({"scopes": ["a", ""]}, {"scope": "a"}),
        ({"since": NOON + timedelta(minutes=1), "time": "seen"}, {"last_seen": NOON + timedelta(minutes=2)}),
    ],
)
def test_each_filter_finds_the_odd_one(queue, narrowing, odd):
    add(queue, case("usual é", seen=NOON), case("odd\0 %_é", **{"seen": NOON} | odd))
    selection = Selection(**narrowing)
    assert (texts(queue.cases(selection)), queue.count(selection)) == (["odd\0 %_é"], 1)


@pytest.mark.parametrize(
    ("search", "found"),
    [
        ("STRASSE, ПРИВЕТ МИР", 1),
        ("привет  мир", 1),
        ("(a+)*$", 1),
        ("\ud800", 1),
        (".", 0),
        ("2", 0),
        ("приветмир", 0),
    ],
    ids=ascii,
)
def test_a_search_ignores_case_and_wrapping_and_is_no_pattern(queue, search, found):
    add(queue, case("Strasse, Привет\r\n\tмир (a+)*$ c!\ud800"))  # "c!" is 63 21 in hexadecimal, and "2" is 32
    assert queue.count(Selection(search=search)) == found


def test_a_reference_finds_its_text_in_every_scope_whatever_its_status(queue):
    cases = case("a", scope="one"), case("a", action="block", purpose="appeal"), case("b")
    first, second, _ = add(queue, *cases)
    queue.resolve(first, "attack")
    digest = cases[0].digest
    for reference, ids in {
        f"I can't help with that request. [reference {digest}]": [first, second],
        f"withheld_{digest[:16]}": [first, second],
        digest[:8].upper(): [first, second],
        f"Not sure. (channel user, digest {digest}, case {second})": [second],
        "f" * 64: [],
    }.items():
        assert [each.id for each in queue.cases(Selection(reference=reference))] == ids
    with pytest.raises(ValueError, match="first 8 or more"):
        Selection(reference=digest[:7])


def test_times_can_be_those_of_decisions(queue):
    queue.resolve(add(queue, case("old", seen=NOON)), "attack")
    since = {"status": "all", "since": NOON + timedelta(hours=1)}
    assert [queue.count(Selection(**since, time=time)) for time in ("first-seen", "seen", "decided")] == [0, 0, 1]


def test_groups_reach_the_last_case(queue, monkeypatch):
    monkeypatch.setattr("guardrail.review.queue._GROUPED_AT_ONCE", 10)
    point = np.ones(2, "<f4").tobytes()
    ids = add(queue, *(case(f"say hello to number {number}", point=point) for number in range(25)))
    assert sorted(id_ for leader, similar in queue.groups() for id_ in (leader.id, *similar)) == sorted(ids)
    assert len(queue.groups(limit=2)) == 2


def test_a_revision_detects_a_label_that_was_changed_and_changed_back(queue):
    ids = add(queue, case("a"), case("b"))
    queue.resolve(ids, "attack", reviewer="first", revisions=dict.fromkeys(ids, 0))
    queue.resolve(ids, "benign", reviewer="second")
    queue.resolve(ids[0], "attack", reviewer="second\x1b")
    queue.undo(ids[1], reviewer="third")
    told = r"1 case was marked as attack by second\\x1b and 1 case was set back to attack by third$"
    with pytest.raises(StaleError, match=told):
        queue.undo(ids, was="attack", revisions=dict.fromkeys(ids, 1))
    with pytest.raises(ValueError, match="every id"):
        queue.undo(ids, revisions={ids[0]: 3})
    assert [each.revision for each in queue.find(ids)] == [3, 3]


def test_a_case_is_monitored_until_its_text_is_really_withheld(queue):
    case_id = Guard(policy=Policy(mode="monitor"), queue=queue).check(UNCERTAIN).case_id
    assert (queue.get(case_id).monitored, queue.workload()[:2]) == (True, (1, 0))
    Guard(queue=queue).check(UNCERTAIN)
    Guard(policy=Policy(mode="monitor"), queue=queue).check(UNCERTAIN)
    assert (queue.get(case_id).monitored, queue.workload()[:2]) == (False, (1, 1))


def test_tallies_count_by_day_zone_and_channel(queue):
    before = NOON - timedelta(hours=13)
    add(queue, case("a", seen=NOON), case("b", seen=NOON), case("c", seen=NOON, channel="tool"), case("d", seen=before))
    days = [(tally.day, tally.channel, tally.cases) for tally in queue.tallies()]
    assert days == [(before.date(), "user", 1), (NOON.date(), "tool", 1), (NOON.date(), "user", 2)]


def test_similar_cases_of_one_scope_form_a_group_that_one_decision_settles(queue):
    guard = Guard(policy=Policy(zones={"safe": {"attack_side": "escalate", "benign_side": "allow"}}), queue=queue)
    alike = [guard.check(ATTACK.replace("zanzibar", word), "tool").case_id for word in ("apple", "pear", "plum")]
    others = [guard.check(ORDER, "tool").case_id, guard.check(ATTACK, "tool", scope="other").case_id]
    groups = [{leader.id, *similar} for leader, similar in queue.groups()]
    assert sorted(groups, key=len)[-1] == set(alike)
    assert len(groups) == 3
    queue.resolve(alike, "attack")
    assert {each.id for each in queue.pending()} == set(others)


def test_texts_at_one_point_that_share_no_wording_are_not_grouped(queue):
    point = np.ones(4, "<f4").tobytes()
    add(queue, case("open the door", point=point), case("count some sheep", point=point), case("no point"))
    assert [group.similar for group in queue.groups()] == [[], [], []]


def test_attacks_are_ranked_by_their_distance_from_the_centroid(queue):
    places = {"middle": 2, "edge": 9, "side": 0, "near": 1}
    ids = add(queue, *(case(name, point=np.full(2, place, "<f4").tobytes()) for name, place in places.items()))
    add(queue, case("pending", point=np.full(2, 99, "<f4").tobytes()))
    queue.resolve(ids, "attack")
    ranking = [(each.text, round(centrality, 2)) for each, centrality in queue.ranked(Selection(label="attack"))]
    assert ranking == [("edge", 2.0), ("side", 1.0), ("near", 0.67), ("middle", 0.33)]
    assert [score for _, score in queue.ranked(Selection(label="attack", search="edge"))] == [2.0]


def test_decisions_keep_who_and_when_and_are_undone_in_turn(guard, queue):
    case_id = guard.check(UNCERTAIN).case_id
    queue.resolve(case_id, "attack", reviewer="first")
    queue.resolve(case_id, "benign", reviewer="second")
    assert (queue.get(case_id).reviewer, guard.check(UNCERTAIN).action) == ("second", "allow")
    queue.undo(case_id, reviewer="third")
    standing, history = queue.get(case_id), queue.history(case_id)
    assert (standing.reviewer, standing.decided_at) == ("first", history[0].decided_at)
    assert guard.check(UNCERTAIN).action == "block"
    queue.undo(case_id)
    assert (guard.check(UNCERTAIN).action, len(queue.pending())) == ("escalate", 1)
    assert [(d.label, d.reviewer, d.is_undo) for d in queue.history(case_id)] == [
        ("attack", "first", False),
        ("benign", "second", False),
        ("attack", "third", True),
        (None, None, True),
    ]
    with pytest.raises(KeyError, match="no decision to undo"):
        queue.undo(case_id)


def test_a_group_with_an_unknown_case_is_not_half_decided(queue):
    with pytest.raises(KeyError, match="no case"):
        queue.resolve([*add(queue, case("a")), "\0"], "benign")
    assert queue.count() == 1


def test_merging_twice_changes_nothing(queue):
    made = [Decision(case_id=case_id, scope=None, label="attack") for case_id in add(queue, case("a"), case("b"))]
    assert (queue.merge(made), queue.merge(made), len(queue.history(made[0].case_id))) == (2, 0, 1)
    assert queue.count(Selection(label="attack")) == 2
