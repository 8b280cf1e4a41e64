"""Delete cases: those that have expired, and those that someone wants gone."""

from collections.abc import Sequence
from datetime import UTC, datetime
from uuid import uuid4

from sqlalchemy import Connection, Select, delete, exists, func, select, update

from guardrail.review.store.decisions import bookmark
from guardrail.review.store.ledger import CHARGED, Ledger
from guardrail.review.store.rows import Row, in_chunks, key_of
from guardrail.review.store.schema import FIXED_ID_CHARACTERS, Stage, cases, decisions, schema_version, senders

_EXPIRED_AT_ONCE = 1_000  # escalations wait for each such transaction


def remove(connection: Connection, ledger: Ledger, rows: Sequence[Row]) -> None:
    ledger.refund(rows)
    for ids in in_chunks([row["id"] for row in rows]):
        connection.execute(delete(cases).where(cases.c.id.in_(ids)))
        connection.execute(delete(senders).where(senders.c.case_id.in_(ids)))


def any_expired(connection: Connection) -> bool:
    return connection.execute(_expired().limit(1)).first() is not None


def expire_some(connection: Connection) -> None:
    """Their texts stay withheld: nothing was decided, so the next sighting is escalated afresh."""
    rows = connection.execute(_expired().limit(_EXPIRED_AT_ONCE)).mappings().all()
    ledger = Ledger(connection)
    remove(connection, ledger, rows)
    ledger.lost["expired"] = len(rows)
    ledger.save()


def purge(connection: Connection, scope: str | None, subject: str | None, before: datetime | None) -> int:
    """Delete the cases that meet every condition given, and their decisions. Returns how many cases."""
    doomed, caseless = select(*CHARGED), delete(decisions).where(~exists().where(cases.c.id == decisions.c.case_id))
    if scope is not None:
        doomed, caseless = doomed.where(cases.c.scope == scope), caseless.where(decisions.c.scope == scope)
    if before is not None:
        doomed = doomed.where(cases.c.last_seen < before, func.coalesce(cases.c.decided_at, cases.c.last_seen) < before)
        # A case's history goes whole or not at all, or an undoing could outlive what it undid.
        recent = decisions.alias()
        caseless = caseless.where(
            ~exists().where(recent.c.case_id == decisions.c.case_id, recent.c.decided_at >= before)
        )
    if subject is None:
        connection.execute(caseless)
    else:
        also_sent = select(senders.c.case_id).where(senders.c.subject_key == key_of("subject", subject))
        doomed = doomed.where((cases.c.subject == subject) | cases.c.id.in_(also_sent))

    rows = connection.execute(doomed).mappings().all()
    connection.execute(delete(decisions).where(decisions.c.case_id.in_(doomed.with_only_columns(cases.c.id))))
    ledger = Ledger(connection)
    remove(connection, ledger, rows)
    ledger.save()
    fixed = bookmark(connection).store_id[:FIXED_ID_CHARACTERS]
    connection.execute(update(schema_version).values(store_id=fixed + uuid4().hex[FIXED_ID_CHARACTERS:]))
    return len(rows)


def _expired() -> Select[*tuple[object, ...]]:
    is_pending = cases.c.stage.in_([Stage.ESCALATED, Stage.NOTED])
    return select(*CHARGED).where(is_pending, cases.c.expires_at <= datetime.now(UTC))
