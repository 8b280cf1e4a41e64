"""The queue's tables. A change here needs a new `VERSION` and a step in `migrations`."""

from datetime import UTC, datetime
from enum import IntEnum

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    TypeDecorator,
    false,
)

VERSION = 4
LOSS_DAYS = 30
"""How long `recent_losses` keeps a row."""
FIXED_ID_CHARACTERS = 16
"""The length of the prefix of `store_id` that a purge keeps. It tells a purged store from a new one."""


class Stage(IntEnum):
    """The first key of the review order."""

    ESCALATED = 0
    NOTED = 1
    """Pending, but allowed or blocked. Nobody waits for such a case, so it is evicted for an escalation."""
    DECIDED = 2
    RECORDED = 3
    """An undecided appeal or sample. It is not pending work, and is evicted first."""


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

# Every release reads this table first, so it never changes.
schema_version = Table(
    "guardrail_schema",
    metadata,
    Column("version", Integer, primary_key=True),
    Column("store_id", String, nullable=False),  # a change makes every process reload its cache
)

cases = Table(
    "guardrail_cases",
    metadata,
    Column("id", String, primary_key=True),
    Column("stage", Integer, nullable=False),
    Column("turn", Double, nullable=False),  # the order within a stage, lowest first
    Column("size", Integer, nullable=False),
    Column("expires_at", Moment),
    # Names have any length, so their hashes stand for them in the index.
    Column("scope_key", BigInteger, nullable=False),
    Column("source_key", BigInteger),
    Column("subject_key", BigInteger),
    Column("digest", String, nullable=False),
    Column("channel", String, nullable=False),
    Column("action", String, nullable=False),
    Column("cause", String, nullable=False),
    Column("zone", String, nullable=False),
    Column("distance", Double, nullable=False),
    Column("cocoten_score", Double, nullable=False),
    Column("model", String, nullable=False),
    Column("count", BigInteger, nullable=False),
    Column("first_seen", Moment, nullable=False),
    Column("last_seen", Moment, nullable=False),
    Column("label", String),
    Column("reviewer", AnyText),
    Column("decided_at", Moment),
    Column("scope", AnyText),
    Column("source", AnyText),
    Column("subject", AnyText),
    Column("thread", AnyText),
    Column("run", AnyText),
    Column("point", LargeBinary, nullable=False),
    Column("marks", String, nullable=False),  # the passages and the deciding tokens, as JSON
    Column("purpose", String, nullable=False, server_default="review"),
    Column("monitored", Boolean, nullable=False, server_default=false()),
    Column("sampled", Boolean, nullable=False, server_default=false()),
    Column("revision", Integer, nullable=False, server_default="0"),
    Column("text", AnyText, nullable=False),
)
REVIEW_ORDER = cases.c.stage, cases.c.turn, cases.c.first_seen, cases.c.id
# It holds all that a selection filters by, so that listing and counting never read the texts.
_FILTERED = "label action channel zone scope_key source_key subject_key purpose monitored sampled last_seen".split()
Index("guardrail_cases_order", *REVIEW_ORDER, *cases.c[*_FILTERED])
Index("guardrail_cases_digest", cases.c.digest)
Index("guardrail_cases_expiry", cases.c.stage, cases.c.expires_at)

# The other subjects that sent a case's text, so that a purge of any of them finds it.
senders = Table(
    "guardrail_senders",
    metadata,
    Column("case_id", String, primary_key=True),
    Column("subject_key", BigInteger, primary_key=True),
)

# An append-only log, so a process catches up by reading the numbers that it has not seen.
# There is no foreign key: a text can be reported without ever having been queued.
decisions = Table(
    "guardrail_decisions",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("case_id", String, nullable=False, index=True),
    Column("scope", AnyText),
    Column("label", String),
    Column("reviewer", AnyText),
    Column("decided_at", Moment, nullable=False),
    Column("is_undo", Boolean, nullable=False),
    sqlite_autoincrement=True,
)

# The bytes of undecided cases, for the store, each scope, and in it each subject, source and thread, and large cases.
accounts = Table(
    "guardrail_accounts",
    metadata,
    Column("key", BigInteger, primary_key=True, autoincrement=False),
    Column("escalated", BigInteger, nullable=False),
    Column("noted", BigInteger, nullable=False),
    Column("recorded", BigInteger, nullable=False, server_default="0"),
)

losses = Table(
    "guardrail_losses",
    metadata,
    Column("dropped", BigInteger, nullable=False),
    Column("refused", BigInteger, nullable=False),
    Column("expired", BigInteger, nullable=False),
)

# Lost cases by scope. Each counts in the hour in which it arrived, and by its cause in the hour in which it was lost.
recent_losses = Table(
    "guardrail_recent_losses",
    metadata,
    Column("hour", Moment, primary_key=True),
    Column("scope_key", BigInteger, primary_key=True, autoincrement=False),
    *(Column(name, BigInteger, nullable=False) for name in ("arrived", "dropped", "refused", "expired")),
)

reviewers = Table(
    "guardrail_reviewers",
    metadata,
    Column("name", AnyText, primary_key=True),
    Column("scopes", String, nullable=False),  # as JSON
    Column("token_digest", String, nullable=False, unique=True),
)

# Only a write can tell whether the store takes writes.
probe = Table("guardrail_probe", metadata, Column("filler", LargeBinary, nullable=False))
