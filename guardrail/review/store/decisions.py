"""Record decisions, undo them, and read those that are new."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import BindParameter, Connection, Double, bindparam, func, insert, select, type_coerce, update

from guardrail.channels import Channel
from guardrail.review.cases import Decision, UnknownCaseError
from guardrail.review.decision_cache import (
    MAX_ATTACK_TEXTS,
    MAX_EXAMPLE_BYTES,
    MAX_RECENT_EXAMPLES,
    LabelChange,
    ReviewedExample,
)
from guardrail.review.store.rows import POSITION_COLUMNS, ids_in_chunks, in_chunks, position_of
from guardrail.review.store.schema import cases, decisions, schema_version
from guardrail.review.store.usage import USAGE_COLUMNS, Usage
from guardrail.verdict import Cause, Label

_DECISION = "label", "reviewer", "decided_at"
_IDS: BindParameter[Any] = bindparam("ids", expanding=True)
_HISTORY = select(*decisions.c[*Decision.model_fields]).where(decisions.c.case_id.in_(_IDS)).order_by("number")
_BY_ID = select(*USAGE_COLUMNS, *POSITION_COLUMNS).where(cases.c.id.in_(_IDS))
_MOVED = "stage", "turn", "revision", *_DECISION
_MOVE = update(cases).where(cases.c.id == bindparam("case"))
_IS_CALL = cases.c.cause == Cause.UNTRUSTED_REQUEST
_LATEST = select(schema_version.c.store_id, select(func.max(decisions.c.number)).scalar_subquery())


class LogPosition(NamedTuple):
    """A position in a store's log of decisions."""

    store_id: str
    number: int


def record(connection: Connection, made: Sequence[Decision]) -> None:
    """Append the decisions in order, and update their cases' labels, positions and usage."""
    usage = Usage(connection)
    for chunk in in_chunks(made):
        connection.execute(insert(decisions), [vars(decision) for decision in chunk])
        ids = list({decision.case_id for decision in chunk})
        decided = current_labels(connection, ids)
        if old := connection.execute(_BY_ID, {"ids": ids}).mappings().all():
            new = [{**row, **decided[row["id"]]} for row in old]
            new = [row | position_of(row) for row in new]
            connection.execute(_MOVE, [{"case": row["id"]} | {name: row[name] for name in _MOVED} for row in new])
            usage.refund(old)
            usage.charge(new)
    usage.save()


def record_changes(connection: Connection, made: Sequence[Decision]) -> int:
    """Record the last decision on each case, unless its label is the current one. Return how many were recorded."""
    last = {decision.case_id: decision for decision in made}
    decided = current_labels(connection, list(last))
    changes = [decision for id_, decision in last.items() if decided.get(id_, {}).get("label") != decision.label]
    record(connection, changes)
    return len(changes)


def undo(connection: Connection, ids: Sequence[str], reviewer: str | None) -> None:
    """Undo each case's current decision. The previous one, if any, applies again."""
    stacks = _stacks(history(connection, ids))
    if undecided := [id_ for id_ in ids if not stacks.get(id_)]:
        raise UnknownCaseError(f"case {undecided[0]!r:.40} has no decision to undo")
    undos = [
        Decision(case_id=id_, scope=top.scope, label=rest[-1].label if rest else None, reviewer=reviewer, is_undo=True)
        for id_, (*rest, top) in stacks.items()
    ]
    # Restart each case's lifetime. Otherwise, undoing an old decision would make its case expire.
    undone_since = decisions.c.case_id == cases.c.id, decisions.c.is_undo, decisions.c.decided_at > cases.c.last_seen
    began = func.coalesce(
        select(func.max(decisions.c.decided_at)).where(*undone_since).scalar_subquery(), cases.c.last_seen
    )
    lifetime = type_coerce(cases.c.expires_at, Double) - type_coerce(began, Double)
    for chunk in in_chunks(ids):
        connection.execute(update(cases).where(cases.c.id.in_(chunk)).values(expires_at=lifetime + time.time()))
    record(connection, undos)


def history(connection: Connection, ids: Sequence[str]) -> list[Decision]:
    rows = (row for chunk in ids_in_chunks(ids) for row in connection.execute(_HISTORY, {"ids": chunk}).mappings())
    return [Decision(**row) for row in rows]


def current_labels(connection: Connection, ids: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return the label, reviewer and time of the current decision, and the revision, of each case with a history."""
    made = history(connection, ids)
    revisions = Counter(decision.case_id for decision in made)
    return {
        id_: {name: getattr(stack[-1], name) if stack else None for name in _DECISION} | {"revision": revisions[id_]}
        for id_, stack in _stacks(made).items()
    }


def log_position(connection: Connection) -> LogPosition:
    """Return the store's id and the number of its latest decision."""
    store_id, number = connection.execute(_LATEST).one()
    return LogPosition(store_id, number or 0)


def labels_after(connection: Connection, number: int) -> dict[str, LabelChange]:
    """Return, by case id, the labels that have changed since decision `number`."""
    query = select(decisions.c.case_id, decisions.c.scope, decisions.c.label, _IS_CALL)
    query = query.outerjoin_from(decisions, cases, cases.c.id == decisions.c.case_id)
    rows = connection.execute(query.where(decisions.c.number > number).order_by("number"))
    return {id_: LabelChange(scope, label and Label(label), bool(is_call)) for id_, scope, label, is_call in rows}


def examples_after(connection: Connection, number: int) -> list[tuple[str | None, Channel, ReviewedExample]]:
    """Return the cases decided since decision `number` that the cache keeps, each after its scope and channel."""
    age = func.row_number().over(partition_by=cases.c["scope_key", "channel"], order_by=cases.c.turn)
    age_in_label = func.row_number().over(partition_by=cases.c["scope_key", "channel", "label"], order_by=cases.c.turn)
    is_attack = cases.c.label == Label.ATTACK
    is_usable = ~_IS_CALL & (is_attack | (cases.c.label.is_not(None) & (cases.c.size <= MAX_EXAMPLE_BYTES)))
    is_new = cases.c.id.in_(select(decisions.c.case_id).where(decisions.c.number > number))
    aged = select(cases.c.id, age.label("age"), age_in_label.label("age_in_label")).where(is_new, is_usable).subquery()
    is_kept = (aged.c.age <= MAX_RECENT_EXAMPLES) | (is_attack & (aged.c.age_in_label <= MAX_ATTACK_TEXTS))
    query = select(*cases.c["id", "scope", "channel", "label", "text", "marks"]).join(aged, aged.c.id == cases.c.id)
    rows = connection.execute(query.where(is_kept).order_by(aged.c.age.desc()))
    return [
        (scope, Channel(channel), ReviewedExample(id_, Label(label), text, json.loads(marks)[0]))
        for id_, scope, channel, label, text, marks in rows
    ]


def _stacks(made: Sequence[Decision]) -> dict[str, list[Decision]]:
    """Return each case's decisions that have not been undone, oldest first."""
    stacks: dict[str, list[Decision]] = defaultdict(list)
    for decision in made:
        if decision.is_undo:
            stacks[decision.case_id].pop()
        else:
            stacks[decision.case_id].append(decision)
    return stacks
