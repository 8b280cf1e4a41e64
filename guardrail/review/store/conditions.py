"""Turn a selection into SQL conditions."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, LargeBinary, func, literal, or_, select, true

from guardrail.review.cases import Selection
from guardrail.review.search import wording_pattern
from guardrail.review.store.rows import key_of
from guardrail.review.store.schema import AnyText, Stage, cases, senders

_EQUAL = "label", "action", "channel", "zone", "purpose"
# For each `Selection.time`, the columns that `since` and `until` are compared with.
_TIMES = {
    "first-seen": (cases.c.first_seen, cases.c.first_seen),
    "seen": (cases.c.last_seen, cases.c.first_seen),
    "decided": (cases.c.decided_at, cases.c.decided_at),
}


def conditions(connection: Connection, selection: Selection) -> Iterator[ColumnElement[bool]]:
    yield _has_status(selection)
    yield in_scopes(cases.c.scope_key, selection.scopes)
    given: dict[str, Any] = {name: value for name, value in selection if value is not None}
    yield from (cases.c[name] == given[name] for name in _EQUAL if name in given)
    yield from (cases.c[f"{name}_key"] == key_of(name, given[name]) for name in ("scope", "source") if name in given)
    if selection.sampled:
        yield cases.c.sampled
    if selection.subject is not None:
        key = key_of("subject", selection.subject)
        yield (cases.c.subject_key == key) | cases.c.id.in_(select(senders.c.case_id).filter_by(subject_key=key))
    latest, earliest = _TIMES[selection.time]
    if selection.since:
        yield latest >= selection.since
    if selection.until:
        yield earliest < selection.until
    if start := selection.reference:  # as a range, which can use an index
        yield or_(*(column.between(start, start.ljust(64, "f")) for column in cases.c["id", "digest"]))
    if selection.containing:
        find = func.instr if connection.dialect.name == "sqlite" else func.pg_catalog.position
        yield find(cases.c.text, literal(selection.containing, AnyText)) > 0
    if selection.search and not selection.search.isspace():
        yield _has_wording(connection, selection.search)


def in_scopes(scope_key: ColumnElement[int], scopes: Sequence[str | None] | None) -> ColumnElement[bool]:
    return true() if scopes is None else scope_key.in_([key_of("scope", scope) for scope in scopes])


def _has_status(selection: Selection) -> ColumnElement[bool]:
    if selection.status == "decided" or selection.label:
        return cases.c.stage == Stage.DECIDED
    if selection.status == "all" or selection.reference or selection.sampled:
        return true()
    return cases.c.stage < Stage.DECIDED if selection.purpose in (None, "review") else cases.c.stage == Stage.RECORDED


def _has_wording(connection: Connection, wording: str) -> ColumnElement[bool]:
    def encoded(character: str) -> bytes:
        return character.encode("utf-8", "surrogatepass")

    if connection.dialect.name == "sqlite":  # SQLAlchemy gives it Python's regular expressions, which read bytes
        pattern = wording_pattern(wording, lambda character: "".join(rf"\x{byte:02x}" for byte in encoded(character)))
        return func.regexp(literal(pattern.encode(), LargeBinary), cases.c.text) > 0
    # PostgreSQL's read only text, which cannot hold NUL. So they search the bytes in hexadecimal, at an even offset.
    pattern = wording_pattern(wording, lambda character: encoded(character).hex())
    return func.encode(cases.c.text, "hex").regexp_match(f"^(?:..)*{pattern}")
