"""Cases and decisions in a SQLite file."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

from sqlalchemy import URL, Connection, NullPool, bindparam, create_engine, make_url, select
from sqlalchemy.dialects.sqlite import dialect, insert
from sqlalchemy.exc import ArgumentError, OperationalError, SQLAlchemyError

from guardrail.review import schema
from guardrail.review.cases import Case, Label, QueueError
from guardrail.review.schema import cases, decisions
from guardrail.verdict import Action

LOCK_WAIT_SECONDS = 5.0

_NEW_CASE = insert(cases)
_LATEST_SIGHTING = ("text", "action", "cause", "zone", "distance", "cocoten_score", "model", "last_seen")
_ADD_OR_COUNT = _NEW_CASE.on_conflict_do_update(
    index_elements=["id"],
    set_={name: _NEW_CASE.excluded[name] for name in _LATEST_SIGHTING}
    | {"count": cases.c["count"] + _NEW_CASE.excluded["count"]},
)
# An escalation waits for this statement and for _DECISIONS_AFTER, so both are compiled ahead.
_ADD_SQL = str(_ADD_OR_COUNT.compile(dialect=dialect(paramstyle="named")))
_TO_STORED = {column.name: column.type.bind_processor(dialect()) for column in cases.columns}
_LABEL = (
    select(decisions.c.label).where(decisions.c.case_id == cases.c.id).order_by(decisions.c.number.desc()).limit(1)
).scalar_subquery()
_CASES = select(cases, _LABEL.label("label"))
_DECISIONS_AFTER = (
    select(decisions.c.number, decisions.c.case_id, decisions.c.label)
    .where(decisions.c.number > bindparam("after"))
    .order_by(decisions.c.number)
    .compile(dialect=dialect(paramstyle="named"))
    .string
)


def path_of_url(url: str) -> str:
    """The file that a `sqlite:///` URL names."""
    with suppress(ArgumentError, ValueError):
        parsed = make_url(url)
        if parsed.get_backend_name() == "sqlite" and parsed.database:
            return parsed.database
    # Only the scheme is shown, as the rest may hold a password.
    raise ValueError(f"the queue must be a path or a sqlite:///FILE URL, got {url.partition('://')[0]}://...")


class Store:
    """One connection, which its owner uses from one thread at a time. Every failure is a `QueueError`."""

    def __init__(self, path: Path, *, hide_from_git: bool) -> None:
        self.id: str | None = None
        self._path = path
        self._hide_from_git = hide_from_git
        self._file: os.stat_result | None = None
        self._connection: Connection | None = None
        self._engine = create_engine(
            URL.create("sqlite", database=str(path)),
            poolclass=NullPool,
            hide_parameters=True,  # they are screened text
            connect_args={"timeout": LOCK_WAIT_SECONDS, "check_same_thread": False},
        )

    def add(self, new_cases: Sequence[Case]) -> None:
        with self._transaction() as connection:
            connection.exec_driver_sql(_ADD_SQL, list(map(_row, new_cases)))

    def get(self, case_id: str) -> Case | None:
        with self._transaction() as connection:
            row = connection.execute(_CASES.where(cases.c.id == case_id)).mappings().first()
            return None if row is None else Case(**row)

    def pending(self, scope: str | None, limit: int | None) -> list[Case]:
        query = _CASES.where(_LABEL.is_(None)).order_by(cases.c.action != Action.ESCALATE, cases.c.first_seen)
        if scope is not None:
            query = query.where(cases.c.scope == scope)
        with self._transaction() as connection:
            return [Case(**row) for row in connection.execute(query.limit(limit)).mappings()]

    def decide(self, case_id: str, scope: str | None, label: Label, reviewer: str | None) -> None:
        decision = {"case_id": case_id, "scope": scope, "label": label, "reviewer": reviewer}
        with self._transaction() as connection:
            connection.execute(insert(decisions), decision | {"decided_at": datetime.now(UTC)})

    def decisions_after(self, number: int) -> list[tuple[int, str, Label]]:
        with self._transaction() as connection:
            rows = connection.exec_driver_sql(_DECISIONS_AFTER, {"after": number})
            return [(row.number, row.case_id, Label(row.label)) for row in rows]

    def close(self) -> None:
        """The next call opens the file again."""
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        try:
            if self._connection and not self._is_in_place():
                self.close()  # or cases would go on being written to a deleted file, where nobody could review them
            connection = self._connection or self._open()
            with connection.begin():
                yield connection
        except BaseException as error:
            self.close()  # whatever state it was left in, the next call starts afresh
            if isinstance(error, OSError | SQLAlchemyError):
                cause = getattr(error, "orig", error)
                raise QueueError(f"the review queue at {self._path} cannot be used: {cause}") from error
            raise

    def _is_in_place(self) -> bool:
        with suppress(FileNotFoundError):
            return self._file is not None and os.path.samestat(self._file, self._path.stat())
        return False

    def _open(self) -> Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self._hide_from_git and not (ignore := self._path.with_name(".gitignore")).exists():
            ignore.write_text("*\n")
        # Exclusive, because opening and closing an existing file would drop this process's locks on it.
        with suppress(FileExistsError):
            self._path.touch(mode=0o600, exist_ok=False)
        self._file = self._path.stat()
        self._connection = connection = self._engine.connect()
        _use_write_ahead_log(connection)
        if not self._engine.dialect.has_table(connection, schema.schema_version.name):
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # processes that start together take turns
            schema.metadata.create_all(connection)
            first_row = insert(schema.schema_version).values(version=schema.VERSION, store_id=uuid4().hex)
            connection.execute(first_row.on_conflict_do_nothing())
        version, self.id = connection.execute(select(schema.schema_version)).one()
        connection.commit()
        if version > schema.VERSION:
            raise QueueError(
                f"the review queue at {self._path} has format {version}, and this release reads up to "
                f"{schema.VERSION}. Upgrade langchain-guardrail."
            )
        return connection


def _row(case: Case) -> dict[str, Any]:
    fields = vars(case)
    return {name: convert(fields[name]) if convert else fields[name] for name, convert in _TO_STORED.items()}


def _use_write_ahead_log(connection: Connection) -> None:
    """Readers then never wait, and a commit outlives a killed process without the cost of a disk flush."""
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            break
        except OperationalError as error:
            # SQLite does not wait for a lock here, so processes that create the file together must retry.
            if getattr(error.orig, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.exec_driver_sql("PRAGMA synchronous=NORMAL")
