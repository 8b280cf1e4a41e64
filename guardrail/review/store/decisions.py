"""Record decisions, undo them, and read those that are new."""

import json
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import BindParameter, Connection, Double, bindparam, func, insert, select, type_coerce, update

from guardrail.channels import Channel
from guardrail.review.cases import Decision, UnknownCaseError
from guardrail.review.decision_cache import Lesson
from guardrail.review.store.ledger import CHARGED, Ledger
from guardrail.review.store.rows import ids_in_chunks, in_chunks, place_of
from guardrail.review.store.schema import cases, decisions, schema_version
from guardrail.verdict import Label

_PENDING = {"label": None, "reviewer": None, "decided_at": None}
_IDS: BindParameter[Any] = bindparam("ids", expanding=True)
_HISTORY = select(*decisions.c[*Decision.model_fields]).where(decisions.c.case_id.in_(_IDS)).order_by("number")
_PLACED = select(*CHARGED, *cases.c["action", "distance", "cocoten_score", "count"]).where(cases.c.id.in_(_IDS))
_MOVED = "stage", "turn", *_PENDING
_MOVE = update(cases).where(cases.c.id == bindparam("case"))
_LATEST = select(schema_version.c.store_id, select(func.max(decisions.c.number)).scalar_subquery())


class Bookmark(NamedTuple):
    """How far a process has read."""

    store_id: str
    number: int


def record(connection: Connection, made: Sequence[Decision]) -> None:
    """Append the decisions, in order, and move their cases to where they now belong."""
    ledger = Ledger(connection)
    for chunk in in_chunks(made):
        connection.execute(insert(decisions), [vars(decision) for decision in chunk])
        ids = list({decision.case_id for decision in chunk})
        decided = standing(connection, ids)
        if old := connection.execute(_PLACED, {"ids": ids}).mappings().all():
            new = [{**row, **decided.get(row["id"], _PENDING)} for row in old]
            new = [row | place_of(row) for row in new]
            connection.execute(_MOVE, [{"case": row["id"]} | {name: row[name] for name in _MOVED} for row in new])
            ledger.refund(old)
            ledger.charge(new)
    ledger.save()


def record_changes(connection: Connection, made: Sequence[Decision]) -> int:
    """Record only the last decision on each case, if its label is not the standing one. Returns how many that is."""
    last = {decision.case_id: decision for decision in made}
    decided = standing(connection, list(last))
    changes = [decision for id_, decision in last.items() if decided.get(id_, _PENDING)["label"] != decision.label]
    record(connection, changes)
    return len(changes)


def undo(connection: Connection, ids: Sequence[str], reviewer: str | None) -> None:
    """Take back each case's standing decision. The one before it, if any, stands again."""
    stacks = _stacks(connection, ids)
    if undecided := [id_ for id_ in ids if not stacks.get(id_)]:
        raise UnknownCaseError(f"case {undecided[0]!r:.40} has no decision to undo")
    undoings = [
        Decision(case_id=id_, scope=top.scope, label=rest[-1].label if rest else None, reviewer=reviewer, is_undo=True)
        for id_, (*rest, top) in stacks.items()
    ]
    # Each lifetime starts again, or the undoing of an old decision would delete its case.
    undone_since = decisions.c.case_id == cases.c.id, decisions.c.is_undo, decisions.c.decided_at > cases.c.last_seen
    began = func.coalesce(
        select(func.max(decisions.c.decided_at)).where(*undone_since).scalar_subquery(), cases.c.last_seen
    )
    lifetime = type_coerce(cases.c.expires_at, Double) - type_coerce(began, Double)
    for chunk in in_chunks(ids):
        connection.execute(update(cases).where(cases.c.id.in_(chunk)).values(expires_at=lifetime + time.time()))
    record(connection, undoings)


def history(connection: Connection, ids: Sequence[str]) -> list[Decision]:
    rows = (row for chunk in ids_in_chunks(ids) for row in connection.execute(_HISTORY, {"ids": chunk}).mappings())
    return [Decision(**row) for row in rows]


def standing(connection: Connection, ids: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The label, reviewer and time of each decision that stands."""
    stacks = _stacks(connection, ids)
    return {id_: {name: getattr(stack[-1], name) for name in _PENDING} for id_, stack in stacks.items() if stack}


def bookmark(connection: Connection) -> Bookmark:
    store_id, number = connection.execute(_LATEST).one()
    return Bookmark(store_id, number or 0)


def labels_after(connection: Connection, number: int) -> dict[str, Label | None]:
    query = select(decisions.c.case_id, decisions.c.label).where(decisions.c.number > number).order_by("number")
    return {id_: Label(label) if label else None for id_, label in connection.execute(query)}


def lessons_after(
    connection: Connection, number: int, most: int, largest: int
) -> list[tuple[str | None, Channel, Lesson]]:
    """The scope, channel and lesson of newly decided cases: the latest `most` of each scope and channel."""
    age = func.row_number().over(partition_by=cases.c["scope_key", "channel"], order_by=cases.c.turn).label("age")
    news = select(decisions.c.case_id).where(decisions.c.number > number)
    teaches = (cases.c.label == Label.ATTACK) | (cases.c.label.is_not(None) & (cases.c.size <= largest))
    latest = select(cases.c.id, age).where(cases.c.id.in_(news), teaches)
    chosen = latest.subquery()
    query = select(*cases.c["id", "scope", "channel", "label", "text", "marks"]).join(chosen, chosen.c.id == cases.c.id)
    rows = connection.execute(query.where(chosen.c.age <= most).order_by(chosen.c.age.desc()))
    return [
        (scope, Channel(channel), Lesson(id_, Label(label), text, json.loads(marks)[0]))
        for id_, scope, channel, label, text, marks in rows
    ]


def _stacks(connection: Connection, ids: Sequence[str]) -> dict[str, list[Decision]]:
    """Each case's decisions that have not been undone, oldest first."""
    stacks: dict[str, list[Decision]] = defaultdict(list)
    for decision in history(connection, ids):
        if decision.is_undo:
            stacks[decision.case_id].pop()
        else:
            stacks[decision.case_id].append(decision)
    return stacks
