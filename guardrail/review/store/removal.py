"""Delete cases: by expiry, by a purge, or to make room."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import uuid4

from sqlalchemy import ColumnElement, Connection, Select, delete, exists, func, select, update

from guardrail.review.store.decisions import log_position
from guardrail.review.store.rows import Row, in_chunks, key_of
from guardrail.review.store.schema import (
    FIXED_ID_CHARACTERS,
    LOSS_DAYS,
    Stage,
    cases,
    decisions,
    recent_losses,
    schema_version,
    senders,
)
from guardrail.review.store.usage import USAGE_COLUMNS, Usage

_DELETED_AT_ONCE = 1_000  # escalations wait for each such transaction
_MIN_FLOOD = 200  # escalations with no subject or source, in one scope


def remove(connection: Connection, usage: Usage, rows: Sequence[Row]) -> None:
    usage.refund(rows)
    for ids in in_chunks([row["id"] for row in rows]):
        connection.execute(delete(cases).where(cases.c.id.in_(ids)))
        connection.execute(delete(senders).where(senders.c.case_id.in_(ids)))


def flood_in(connection: Connection, scope_key: int | None) -> Select[*tuple[Any, ...]] | None:
    """Return a query for the escalations that may be evicted from a full scope, or None if there are none.

    A sender with no subject or source has no quota, and cannot be told from honest senders with none. So where there
    are many such escalations, the newer half is evicted in order of arrival. The older half stays, as it holds those
    that were waiting before the flood. With no `scope_key`, the scope is the one that has the most.
    """
    unnamed = cases.c.stage == Stage.ESCALATED, cases.c.subject_key.is_(None), cases.c.source_key.is_(None)
    counts = select(cases.c.scope_key, func.count()).where(*unnamed).group_by(cases.c.scope_key)
    if scope_key is not None:
        counts = counts.where(cases.c.scope_key == scope_key)
    scope_key, count = connection.execute(counts.order_by(func.count().desc())).first() or (None, 0)
    if count < _MIN_FLOOD:
        return None
    ids = select(cases.c.id).where(*unnamed, cases.c.scope_key == scope_key).order_by(cases.c.first_seen)
    newer = ids.offset(count // 2).limit(_DELETED_AT_ONCE).correlate(None)  # found in the index alone
    return select(*USAGE_COLUMNS).where(cases.c.id.in_(newer)).order_by(cases.c.first_seen)


def any_expired(connection: Connection) -> bool:
    return bool(connection.scalar(select(_expired().exists() | exists().where(_is_old_loss()))))


def expire_some(connection: Connection) -> None:
    """Delete a batch of expired cases. Their texts stay withheld: the next sighting is escalated again."""
    rows = connection.execute(_expired().limit(_DELETED_AT_ONCE)).mappings().all()
    usage = Usage(connection)
    remove(connection, usage, rows)
    usage.lose(rows, "expired")
    usage.save()
    connection.execute(delete(recent_losses).where(_is_old_loss()))


def purge(connection: Connection, scope: str | None, subject: str | None, before: datetime | None) -> int:
    """Delete the cases that meet every condition given, and their decisions. Return the number of cases."""
    selected = select(*USAGE_COLUMNS)
    caseless = delete(decisions).where(~exists().where(cases.c.id == decisions.c.case_id))
    if scope is not None:
        selected, caseless = selected.where(cases.c.scope == scope), caseless.where(decisions.c.scope == scope)
    if before is not None:
        decided_at = func.coalesce(cases.c.decided_at, cases.c.last_seen)
        selected = selected.where(cases.c.last_seen < before, decided_at < before)
        # Delete all of a case's history or none of it. Otherwise an undo could outlive the decision that it undid.
        recent = decisions.alias()
        caseless = caseless.where(
            ~exists().where(recent.c.case_id == decisions.c.case_id, recent.c.decided_at >= before)
        )
    if subject is None:
        connection.execute(caseless)
        if scope is not None and before is None:
            connection.execute(delete(recent_losses).filter_by(scope_key=key_of("scope", scope)))
    else:
        also_sent = select(senders.c.case_id).where(senders.c.subject_key == key_of("subject", subject))
        selected = selected.where((cases.c.subject == subject) | cases.c.id.in_(also_sent))

    rows = connection.execute(selected).mappings().all()
    connection.execute(delete(decisions).where(decisions.c.case_id.in_(selected.with_only_columns(cases.c.id))))
    usage = Usage(connection)
    remove(connection, usage, rows)
    usage.save()
    fixed = log_position(connection).store_id[:FIXED_ID_CHARACTERS]
    connection.execute(update(schema_version).values(store_id=fixed + uuid4().hex[FIXED_ID_CHARACTERS:]))
    return len(rows)


def _expired() -> Select[*tuple[object, ...]]:
    is_undecided = cases.c.stage.in_([Stage.ESCALATED, Stage.NOTED, Stage.RECORDED])
    return select(*USAGE_COLUMNS).where(is_undecided, cases.c.expires_at <= datetime.now(UTC))


def _is_old_loss() -> ColumnElement[bool]:
    return recent_losses.c.hour < datetime.now(UTC) - timedelta(days=LOSS_DAYS)
