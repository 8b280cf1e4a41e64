"""Count cases for the overview: by day, by origin, and those that were lost."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any, Literal, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Connection, Double, cast, func, select, type_coerce

from guardrail.channels import Channel
from guardrail.detectors.ldt.zones import Zone
from guardrail.review.cases import Selection
from guardrail.review.store.conditions import conditions, in_scopes
from guardrail.review.store.schema import LOSS_DAYS, Stage, cases, recent_losses

_DAY_SECONDS = 86_400
_LOSSES = "refused", "dropped", "expired"


class Tally(NamedTuple):
    day: date
    """The day on which the cases were first seen, in UTC."""
    zone: Zone
    channel: Channel
    cases: int


class Flow(NamedTuple):
    """What became of the cases for review in some period. Appeals and samples are left out."""

    arrived: int = 0
    """New cases, with those that were lost then or later."""
    decided: int = 0
    refused: int = 0
    dropped: int = 0
    expired: int = 0


class Workload(NamedTuple):
    """Whether the reviewers keep up."""

    waiting: int
    withheld: int
    """Those of the waiting cases that were escalated while enforcing."""
    oldest: tuple[str, datetime] | None
    """The id of the case that has waited longest, and when it was first seen."""
    last_day: Flow
    """The last 24 hours. Losses are counted from the start of that hour."""
    days: dict[date, Flow]
    """The last 30 days in UTC, the earliest first."""


def tallies(connection: Connection, selection: Selection) -> list[Tally]:
    kinds = _day_of(connection, cases.c.first_seen), cases.c.zone, cases.c.channel
    query = select(*kinds, func.count()).where(*conditions(connection, selection)).group_by(*kinds).order_by(*kinds)
    return [
        Tally(_date(day), Zone(zone), Channel(channel), found)
        for day, zone, channel, found in connection.execute(query)
    ]


def commonest(
    connection: Connection, field: Literal["source", "scope"], selection: Selection, limit: int
) -> list[tuple[str | None, int]]:
    """Return the names with the most cases, and their counts. Only one case of each is read, for the name."""
    counts = select(func.min(cases.c.id).label("id"), func.count().label("found"))
    counts = counts.where(*conditions(connection, selection)).group_by(cases.c[f"{field}_key"])
    top = counts.order_by(func.count().desc(), "id").limit(limit).subquery()
    query = select(cases.c[field], top.c.found).join(top, top.c.id == cases.c.id)
    return [(name, found) for name, found in connection.execute(query.order_by(top.c.found.desc(), top.c.id))]


def workload(connection: Connection, scopes: Sequence[str | None] | None) -> Workload:
    now = datetime.now(UTC)
    waiting = cases.c.stage < Stage.DECIDED, in_scopes(cases.c.scope_key, scopes)
    is_withheld = (cases.c.stage == Stage.ESCALATED) & ~cases.c.monitored
    count, withheld = connection.execute(select(func.count(), func.count().filter(is_withheld)).where(*waiting)).one()
    oldest = connection.execute(select(*cases.c["id", "first_seen"]).where(*waiting).order_by("first_seen").limit(1))
    first = next(((id_, first_seen) for id_, first_seen in oldest.all()), None)

    days = [now.date() - timedelta(days=ago) for ago in reversed(range(LOSS_DAYS))]
    by_day = _flows(connection, scopes, now - timedelta(days=LOSS_DAYS))
    last_day = sum(_flows(connection, scopes, now - timedelta(days=1)).values(), Counter[str]())
    return Workload(count, withheld, first, Flow(**last_day), {day: Flow(**by_day[day]) for day in days})


def _flows(connection: Connection, scopes: Sequence[str | None] | None, since: datetime) -> dict[date, Counter[str]]:
    """Return the fields of a `Flow` for each day."""
    flows: dict[date, Counter[str]] = defaultdict(Counter)
    for_review = cases.c.purpose == "review", in_scopes(cases.c.scope_key, scopes)
    # A decided case's turn is minus the time of its decision, and is in the index.
    events = {
        "arrived": (cases.c.first_seen, [cases.c.first_seen >= since]),
        "decided": (-cases.c.turn, [cases.c.stage == Stage.DECIDED, cases.c.turn <= -since.timestamp()]),
    }
    for name, (moment, happened) in events.items():
        day = _day_of(connection, moment)
        for number, found in connection.execute(select(day, func.count()).where(*for_review, *happened).group_by(day)):
            flows[_date(number)][name] += found

    names, day = ("arrived", *_LOSSES), _day_of(connection, recent_losses.c.hour)
    is_recent = recent_losses.c.hour > since - timedelta(hours=1)
    lost = select(day, *map(func.sum, recent_losses.c[names])).group_by(day)
    for number, *sums in connection.execute(lost.where(is_recent, in_scopes(recent_losses.c.scope_key, scopes))):
        flows[_date(number)].update(dict(zip(names, map(int, sums), strict=True)))
    return flows


def _day_of(connection: Connection, moment: ColumnElement[Any]) -> ColumnElement[int]:
    seconds = type_coerce(moment, Double)
    # SQLite's cast drops the fraction, and PostgreSQL's rounds it.
    whole = seconds if connection.dialect.name == "sqlite" else func.floor(seconds)
    return (cast(whole, BigInteger) // _DAY_SECONDS).label("day")


def _date(day: int) -> date:
    return datetime.fromtimestamp(day * _DAY_SECONDS, UTC).date()
