"""The order of work, selections, groups, and decisions with their undoing."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from guardrail import Guard, Policy, Selection
from guardrail.review import Decision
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
    ],
)
def test_each_filter_finds_the_odd_one(queue, narrowing, odd):
    add(queue, case("usual é", seen=NOON), case("odd\0 %_é", **{"seen": NOON} | odd))
    selection = Selection(**narrowing)
    assert (texts(queue.cases(selection)), queue.count(selection)) == (["odd\0 %_é"], 1)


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
