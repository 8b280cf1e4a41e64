"""Read cases in review order, and count them."""

import os
from collections.abc import Iterator, Sequence

from sqlalchemy import ColumnElement, Connection, LargeBinary, delete, func, insert, select

from guardrail.review.cases import Case, Selection
from guardrail.review.grouping import GroupingKey
from guardrail.review.limits import CASE_OVERHEAD, Limits
from guardrail.review.store.conditions import conditions
from guardrail.review.store.removal import flood_in
from guardrail.review.store.rows import WHOLE_CASES, case_of, ids_in_chunks, key_of
from guardrail.review.store.schema import REVIEW_ORDER, Stage, cases, losses, probe
from guardrail.review.store.usage import STORE_KEY, Usage

_OPENING_BYTES = 1_000
_PROBE_BYTES = 32_000  # about the pages that one new case touches


def by_id(connection: Connection, ids: Sequence[str]) -> dict[str, Case]:
    rows = (row for chunk in ids_in_chunks(ids) for row in connection.execute(WHOLE_CASES.where(cases.c.id.in_(chunk))))
    return {case.id: case for case in map(case_of, rows)}


def page(connection: Connection, selection: Selection, limit: int | None, offset: int) -> list[Case]:
    query = WHOLE_CASES.where(_among_first(connection, selection, limit, offset)).order_by(*REVIEW_ORDER)
    return list(map(case_of, connection.execute(query)))


def stream(connection: Connection, selection: Selection) -> Iterator[Case]:
    query = WHOLE_CASES.where(*conditions(connection, selection)).order_by(*REVIEW_ORDER)
    with connection.execute(query.execution_options(yield_per=200)) as rows:
        yield from map(case_of, rows)


def count(connection: Connection, selection: Selection) -> int:
    query = select(func.count()).select_from(cases).where(*conditions(connection, selection))
    return connection.execute(query).scalar_one()


def grouping_keys(connection: Connection, selection: Selection, limit: int, offset: int = 0) -> list[GroupingKey]:
    opening = func.substr(cases.c.text, 1, _OPENING_BYTES, type_=LargeBinary)
    query = select(*cases.c["id", "scope_key", "channel", "model", "point"], opening)
    rows = connection.execute(query.where(_among_first(connection, selection, limit, offset)).order_by(*REVIEW_ORDER))
    return [GroupingKey(id_, tuple(space), point, opening or b"") for id_, *space, point, opening in rows]


def write_probe(connection: Connection) -> None:
    connection.execute(delete(probe))
    connection.execute(insert(probe).values(filler=os.urandom(_PROBE_BYTES)))


def has_lost_cases(connection: Connection) -> bool:
    """Return whether bytes are counted for pending cases, but there are none. The caller holds the writers' lock."""
    usage = Usage(connection)
    usage.read([STORE_KEY])
    pending = select(cases.c.id).where(cases.c.stage < Stage.DECIDED).limit(1)
    return usage[STORE_KEY].up_to(Stage.NOTED) > 0 and connection.scalar(pending) is None


def totals(connection: Connection, limits: Limits) -> tuple[dict[str, int], bool]:
    """Return the store's part of a `QueueHealth`, and whether the store is too full for another escalation."""
    # An application with no tenants has one scope, whose cap is then the one that it meets.
    caps = {STORE_KEY: limits.store_bytes, key_of("scope", None): limits.scope_bytes}
    usage = Usage(connection)
    usage.read(caps)
    undecided = select(cases.c.stage, func.count()).where(cases.c.stage != Stage.DECIDED).group_by(cases.c.stage)
    counts = {stage: found for stage, found in connection.execute(undecided)}  # noqa: C416 (a result has `keys`)
    figures = {
        "recorded": counts.pop(Stage.RECORDED, 0),
        "pending": sum(counts.values()),
        "escalated": counts.get(Stage.ESCALATED, 0),
        "pending_bytes": usage[STORE_KEY].up_to(Stage.NOTED),
        **connection.execute(select(losses)).mappings().one(),
    }
    full = [key for key, cap in caps.items() if usage[key].escalated + 2 * CASE_OVERHEAD > cap]
    return figures, any(flood_in(connection, None if key == STORE_KEY else key) is None for key in full)


def _among_first(connection: Connection, selection: Selection, limit: int | None, offset: int) -> ColumnElement[bool]:
    """Return a condition for one page. It uses only the index, so the cases before `offset` are not read."""
    ids = select(cases.c.id).where(*conditions(connection, selection)).order_by(*REVIEW_ORDER)
    return cases.c.id.in_(ids.limit(limit).offset(offset).correlate(None))
