"""Count the bytes of undecided cases against the limits, and count the cases that were lost."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from sqlalchemy import Connection, update

from guardrail.review.store import raw_sql
from guardrail.review.store.rows import Row, in_chunks, key_of
from guardrail.review.store.schema import Stage, accounts, cases, losses, recent_losses

STORE_KEY = 0
_LARGE_BYTES = 5_000  # a case of one flagged passage takes under half of this
USAGE_COLUMNS = cases.c["id", "stage", "size", "scope_key", "subject_key", "source_key", "thread", "first_seen"]
"""The columns of a case that `Usage` needs."""

_OPEN = f"INSERT INTO {accounts.name} (escalated, noted, recorded, key) VALUES (?, ?, ?, ?)"
_CHANGE = f"UPDATE {accounts.name} SET escalated = ?, noted = ?, recorded = ? WHERE key = ?"
_CLOSE = f"DELETE FROM {accounts.name} WHERE key = ?"
_COUNTERS = "arrived", "dropped", "refused", "expired"
_COUNT_LOSSES = (
    f"INSERT INTO {recent_losses.name} AS old (hour, scope_key, {', '.join(_COUNTERS)}) VALUES (?, ?, ?, ?, ?, ?) "
    "ON CONFLICT (hour, scope_key) DO UPDATE SET "
    + ", ".join(f"{name} = old.{name} + excluded.{name}" for name in _COUNTERS)
)
_HOUR_SECONDS = 3_600

Loss = Literal["dropped", "refused", "expired"]


@dataclass(slots=True)
class Account:
    """The undecided bytes of the store, or of one scope, subject, source or thread."""

    escalated: int = 0
    noted: int = 0
    recorded: int = 0
    is_stored: bool = False

    def up_to(self, stage: Stage) -> int:
        """Return the bytes of the cases in this stage and in those that outrank it."""
        return self.escalated + self.noted * (stage >= Stage.NOTED) + self.recorded * (stage >= Stage.RECORDED)


def keys_of(row: Row) -> list[int]:
    return [*owners_of(row), *shares_of(row).values()]


def owners_of(row: Row) -> list[int]:
    """Return the keys of a case's accounts that have a hard cap: the store, its scope, and its subject if any."""
    scope, subject = row["scope_key"], row["subject_key"]
    return [STORE_KEY, scope] if subject is None else [STORE_KEY, scope, scope ^ subject]


def shares_of(row: Row) -> dict[str, int]:
    """Return, by kind, the keys of a case's accounts that may each take only a share of the scope's cap."""
    keys = {
        "source": row["source_key"],
        "thread": None if row["thread"] is None else key_of("thread", row["thread"]),
        # Padding is the cheap way to fill a queue, and it works with no name, or a new one each time.
        "large": key_of("large", None) if row["size"] > _LARGE_BYTES else None,
    }
    return {kind: row["scope_key"] ^ key for kind, key in keys.items() if key is not None}


class Usage:
    """The accounts that one transaction touches. Nothing is written until `save`."""

    def __init__(self, connection: Connection) -> None:
        self._lost: dict[tuple[float, int], Counter[str]] = defaultdict(Counter)
        self._connection = connection
        self._accounts: dict[int, Account] = {}

    def __getitem__(self, key: int) -> Account:
        return self._accounts[key]

    def read(self, keys: Iterable[int]) -> None:
        new = list(set(keys).difference(self._accounts))
        self._accounts |= {key: Account() for key in new}
        for chunk in in_chunks(new):
            sql = f"SELECT key, escalated, noted, recorded FROM {accounts.name}"
            sql += f" WHERE key IN ({raw_sql.placeholders(chunk)})"
            for key, escalated, noted, recorded in raw_sql.run(self._connection, sql, chunk):
                self._accounts[key] = Account(escalated, noted, recorded, is_stored=True)

    def charge(self, rows: Sequence[Row], sign: int = 1) -> None:
        self.read(key for row in rows for key in keys_of(row))
        for row in rows:
            for key in keys_of(row):
                if row["stage"] == Stage.ESCALATED:
                    self[key].escalated += sign * row["size"]
                elif row["stage"] == Stage.NOTED:
                    self[key].noted += sign * row["size"]
                elif row["stage"] == Stage.RECORDED:
                    self[key].recorded += sign * row["size"]

    def refund(self, rows: Sequence[Row]) -> None:
        self.charge(rows, sign=-1)

    def lose(self, rows: Iterable[Row], loss: Loss | None = None) -> None:
        """Count cases as lost, by default for lack of room. Appeals and samples are not work, so they do not count."""
        for row in rows:
            if row["stage"] != Stage.RECORDED:
                cause = loss or ("refused" if row["stage"] == Stage.ESCALATED else "dropped")
                self._count(cause, row["scope_key"], row["first_seen"], 1)

    def lose_unwritten(self, count: int) -> None:
        """Count cases that never reached the store, whose scopes are unknown."""
        if count:
            self._count("dropped", STORE_KEY, datetime.now(UTC), count)

    def _count(self, loss: Loss, scope_key: int, first_seen: datetime, count: int) -> None:
        for name, moment in (("arrived", first_seen), (loss, datetime.now(UTC))):
            self._lost[moment.timestamp() // _HOUR_SECONDS * _HOUR_SECONDS, scope_key][name] += count

    def save(self) -> None:
        changes: dict[str, list[tuple[int, ...]]] = defaultdict(list)
        for key, account in self._accounts.items():
            if any(sizes := (account.escalated, account.noted, account.recorded)):
                changes[_CHANGE if account.is_stored else _OPEN].append((*sizes, key))
            elif account.is_stored:
                changes[_CLOSE].append((key,))
        for sql, values in changes.items():
            raw_sql.run(self._connection, sql, *values)
        if self._lost:
            hours = [(*key, *(counts[name] for name in _COUNTERS)) for key, counts in self._lost.items()]
            raw_sql.run(self._connection, _COUNT_LOSSES, *hours)
            lost = sum(self._lost.values(), Counter[str]())
            self._connection.execute(update(losses).values({total: total + lost[total.name] for total in losses.c}))
