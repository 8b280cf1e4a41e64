"""Read cases in review order, and count them."""

import os
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Connection, LargeBinary, cast, delete, func, insert, literal, select

from guardrail.channels import Channel
from guardrail.detectors.ldt.zones import Zone
from guardrail.review.cases import Case, Selection
from guardrail.review.grouping import GroupingKey
from guardrail.review.limits import CASE_OVERHEAD, Limits
from guardrail.review.store.removal import flood_in
from guardrail.review.store.rows import WHOLE_CASES, case_of, ids_in_chunks, key_of
from guardrail.review.store.schema import REVIEW_ORDER, AnyText, Stage, cases, losses, probe, senders
from guardrail.review.store.usage import STORE_KEY, Usage

_DAY_SECONDS = 86_400
_OPENING_BYTES = 1_000
_PROBE_BYTES = 32_000  # about the pages that one new case touches


class Tally(NamedTuple):
    day: date
    """The day on which the cases were first seen, in UTC."""
    zone: Zone
    channel: Channel
    cases: int


def by_id(connection: Connection, ids: Sequence[str]) -> dict[str, Case]:
    rows = (row for chunk in ids_in_chunks(ids) for row in connection.execute(WHOLE_CASES.where(cases.c.id.in_(chunk))))
    return {case.id: case for case in map(case_of, rows)}


def page(connection: Connection, selection: Selection, limit: int | None, offset: int) -> list[Case]:
    query = WHOLE_CASES.where(_among_first(connection, selection, limit, offset)).order_by(*REVIEW_ORDER)
    return list(map(case_of, connection.execute(query)))


def stream(connection: Connection, selection: Selection) -> Iterator[Case]:
    query = WHOLE_CASES.where(*_conditions(connection, selection)).order_by(*REVIEW_ORDER)
    with connection.execute(query.execution_options(yield_per=200)) as rows:
        yield from map(case_of, rows)


def count(connection: Connection, selection: Selection) -> int:
    query = select(func.count()).select_from(cases).where(*_conditions(connection, selection))
    return connection.execute(query).scalar_one()


def tallies(connection: Connection, selection: Selection) -> list[Tally]:
    day = (cast(cases.c.first_seen, BigInteger) // _DAY_SECONDS).label("day")
    kinds = day, cases.c.zone, cases.c.channel
    query = select(*kinds, func.count()).where(*_conditions(connection, selection)).group_by(*kinds).order_by(*kinds)
    return [
        Tally(datetime.fromtimestamp(day * _DAY_SECONDS, UTC).date(), Zone(zone), Channel(channel), found)
        for day, zone, channel, found in connection.execute(query)
    ]


def grouping_keys(connection: Connection, selection: Selection, limit: int) -> list[GroupingKey]:
    opening = func.substr(cases.c.text, 1, _OPENING_BYTES, type_=LargeBinary)
    query = select(*cases.c["id", "scope_key", "channel", "model", "point"], opening)
    rows = connection.execute(query.where(_among_first(connection, selection, limit, 0)).order_by(*REVIEW_ORDER))
    return [GroupingKey(id_, tuple(space), point, opening or b"") for id_, *space, point, opening in rows]


def write_probe(connection: Connection) -> None:
    connection.execute(delete(probe))
    connection.execute(insert(probe).values(filler=os.urandom(_PROBE_BYTES)))


def has_lost_cases(connection: Connection) -> bool:
    """Return whether bytes are counted for pending cases, but there are none. The caller holds the writers' lock."""
    usage = Usage(connection)
    usage.read([STORE_KEY])
    pending = select(cases.c.id).where(cases.c.stage < Stage.DECIDED).limit(1)
    return usage[STORE_KEY].is_stored and connection.scalar(pending) is None


def totals(connection: Connection, limits: Limits) -> tuple[dict[str, int], bool]:
    """Return the store's part of a `QueueHealth`, and whether the store is too full for another escalation."""
    # An application with no tenants has one scope, whose cap is then the one that it meets.
    caps = {STORE_KEY: limits.store_bytes, key_of("scope", None): limits.scope_bytes}
    usage = Usage(connection)
    usage.read(caps)
    pending = select(cases.c.stage, func.count()).where(cases.c.stage < Stage.DECIDED).group_by(cases.c.stage)
    counts = {stage: found for stage, found in connection.execute(pending)}  # noqa: C416 (a result has `keys`)
    figures = {
        "pending": sum(counts.values()),
        "escalated": counts.get(Stage.ESCALATED, 0),
        "pending_bytes": usage[STORE_KEY].escalated + usage[STORE_KEY].noted,
        **connection.execute(select(losses)).mappings().one(),
    }
    full = [key for key, cap in caps.items() if usage[key].escalated + 2 * CASE_OVERHEAD > cap]
    return figures, any(flood_in(connection, None if key == STORE_KEY else key) is None for key in full)


def _among_first(connection: Connection, selection: Selection, limit: int | None, offset: int) -> ColumnElement[bool]:
    """Return a condition for one page. It uses only the index, so the cases before `offset` are not read."""
    ids = select(cases.c.id).where(*_conditions(connection, selection)).order_by(*REVIEW_ORDER)
    return cases.c.id.in_(ids.limit(limit).offset(offset).correlate(None))


def _conditions(connection: Connection, selection: Selection) -> Iterator[ColumnElement[bool]]:
    if selection.status == "decided" or selection.label:
        yield cases.c.stage == Stage.DECIDED
    elif selection.status == "pending":
        yield cases.c.stage < Stage.DECIDED
    given: dict[str, Any] = {name: value for name, value in selection if value is not None}
    yield from (cases.c[name] == given[name] for name in ("label", "action", "channel", "zone") if name in given)
    yield from (cases.c[f"{name}_key"] == key_of(name, given[name]) for name in ("scope", "source") if name in given)
    if selection.subject is not None:
        key = key_of("subject", selection.subject)
        yield (cases.c.subject_key == key) | cases.c.id.in_(select(senders.c.case_id).filter_by(subject_key=key))
    if selection.since:
        yield cases.c.first_seen >= selection.since
    if selection.until:
        yield cases.c.first_seen < selection.until
    if selection.containing:
        find = func.instr if connection.dialect.name == "sqlite" else func.pg_catalog.position
        yield find(cases.c.text, literal(selection.containing, AnyText)) > 0
