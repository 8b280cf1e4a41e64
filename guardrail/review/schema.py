"""The queue's tables. A change here needs a new `VERSION` and a migration from every earlier one."""

from datetime import UTC, datetime

from sqlalchemy import Column, Dialect, Double, Integer, LargeBinary, MetaData, String, Table, TypeDecorator

VERSION = 1


class AnyText(TypeDecorator[str]):
    """Text kept as bytes, because databases refuse lone surrogates or NUL in their text types."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> bytes | None:
        return None if value is None else value.encode("utf-8", "surrogatepass")

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> str | None:
        return None if value is None else value.decode("utf-8", "surrogatepass")


class Moment(TypeDecorator[datetime]):
    """Seconds since the epoch, because SQLite's dates lose their time zone."""

    impl = Double
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> float | None:
        return None if value is None else value.timestamp()

    def process_result_value(self, value: float | None, dialect: Dialect) -> datetime | None:
        return None if value is None else datetime.fromtimestamp(value, UTC)


metadata = MetaData()

schema_version = Table(
    "guardrail_schema",
    metadata,
    Column("version", Integer, primary_key=True),
    Column("store_id", String, nullable=False),  # tells a new store from an old one that had the same path
)

cases = Table(
    "guardrail_cases",
    metadata,
    Column("id", String, primary_key=True),
    Column("text", AnyText, nullable=False),
    Column("digest", String, nullable=False),
    Column("channel", String, nullable=False),
    Column("scope", AnyText),
    Column("source", AnyText),
    Column("subject", AnyText),
    Column("action", String, nullable=False),
    Column("cause", String, nullable=False),
    Column("zone", String, nullable=False),
    Column("distance", Double, nullable=False),
    Column("cocoten_score", Double, nullable=False),
    Column("model", String, nullable=False),
    Column("count", Integer, nullable=False),
    Column("first_seen", Moment, nullable=False),
    Column("last_seen", Moment, nullable=False),
)

# Only ever appended to, so a process catches up by asking for the numbers that it has not seen.
# There is no foreign key: a text can be reported without ever having been queued.
decisions = Table(
    "guardrail_decisions",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("case_id", String, nullable=False, index=True),
    Column("scope", AnyText),
    Column("label", String, nullable=False),
    Column("reviewer", AnyText),
    Column("decided_at", Moment, nullable=False),
    sqlite_autoincrement=True,
)
