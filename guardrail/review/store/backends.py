"""What differs between SQLite and PostgreSQL."""

import os
import re
import sqlite3
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from sqlalchemy import URL, Connection, NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError

from guardrail._utils.extras import needing
from guardrail.review.store import raw_sql

LOCK_WAIT_SECONDS = 5.0
_NOT_WIPED = "the cases are deleted, but a reader keeps their text on the disk; purge again when it has ended"
_NOT_OWNER = "the cases are deleted, but their text is still on the disk; purge again as the role that owns the tables"
_WRITERS_LOCK = int.from_bytes(b"guardrl")
_SEVERAL_HOSTS = re.compile(r"([^/]*://(?:[^:/]*(?::[^@]*)?@)?+)([^/?@,]*,[^/?@]*)([/?].*)?")
_HOST_AND_PORT = re.compile(r"\[?(.*?)\]?(?::(\d+))?")


class Backend(Protocol):
    name: str
    """The location, for messages. It holds no password."""

    def connect(self) -> Connection: ...

    def has_moved(self) -> bool:
        """Return whether open connections lead to a store that is no longer at this location."""

    def begin_write(self, connection: Connection) -> None:
        """Take the writers' lock, until the transaction ends."""

    def is_busy(self, error: OperationalError) -> bool:
        """Return whether the error is a timeout on the writers' lock."""

    def wipe_deleted(self, connection: Connection) -> None:
        """Overwrite the disk space in which deleted rows can still be read."""


def backend_for(location: Path | str) -> Backend:
    """Return the backend for a path or a URL. Raise `ValueError` for any other database."""
    if isinstance(location, Path):
        return SQLite(location)
    with suppress(ArgumentError, ValueError):
        if re.match(r"postgres(ql)?(\+\w+)?://", location):
            return PostgreSQL(location)
        url = make_url(location)
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            return SQLite(Path(str(url.database)).expanduser().absolute())
    # Only the scheme is shown, as the rest may hold a password.
    scheme = location.partition("://")[0]
    raise ValueError(f"the queue must be a path, or a sqlite:///FILE or postgresql:// URL, got {scheme}://...")


class SQLite:
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path
        self._file: os.stat_result | None = None
        self._engine = create_engine(
            URL.create("sqlite", database=str(path)),
            poolclass=NullPool,
            hide_parameters=True,  # they hold users' text
            connect_args={"timeout": LOCK_WAIT_SECONDS, "check_same_thread": False},
        )

    def connect(self) -> Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Exclusive, because opening and closing an existing file would drop this process's locks on it.
        with suppress(FileExistsError):
            self._path.touch(mode=0o600, exist_ok=False)
        self._file = self._path.stat()
        connection = self._engine.connect()
        try:
            # Readers then never wait, and a commit outlives a killed process without the cost of a disk flush.
            self._retry_while_busy(connection, "PRAGMA journal_mode=WAL")
            connection.exec_driver_sql("PRAGMA synchronous=NORMAL")
            connection.commit()
        except BaseException:
            connection.close()
            raise
        return connection

    def has_moved(self) -> bool:
        with suppress(FileNotFoundError):
            return self._file is None or not os.path.samestat(self._file, self._path.stat())
        return True

    def begin_write(self, connection: Connection) -> None:
        raw_sql.run(connection, "BEGIN IMMEDIATE")

    def is_busy(self, error: OperationalError) -> bool:
        return getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY

    def wipe_deleted(self, connection: Connection) -> None:
        connection.exec_driver_sql("VACUUM")
        if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy:
            raise OSError(_NOT_WIPED)

    def _retry_while_busy(self, connection: Connection, statement: str) -> None:
        """Run a statement for which SQLite itself does not wait for a lock."""
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            try:
                connection.exec_driver_sql(statement)
                return
            except OperationalError as error:
                if not self.is_busy(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)


class PostgreSQL:
    def __init__(self, location: str) -> None:
        url, self.name = _parsed(location)
        wait = round(LOCK_WAIT_SECONDS) or 1
        # A server that has gone silent must fail a check, not hang it. The URL's own settings win.
        timeouts = {
            "connect_timeout": wait,
            "keepalives_idle": wait,
            "keepalives_interval": 1,
            "tcp_user_timeout": 2_000 * wait,
        }
        # The driver returns bytes from a database in SQL_ASCII, unless it is given an encoding.
        query = {name: str(value) for name, value in timeouts.items()} | {"client_encoding": "utf8", **url.query}
        with needing("postgres"):
            self._engine = create_engine(
                url.set(drivername="postgresql+psycopg", query=query),
                poolclass=NullPool,
                hide_parameters=True,
                isolation_level="READ COMMITTED",  # a writer must see what was written while it waited for the lock
                connect_args={"prepare_threshold": None},  # behind a pooler, each transaction may get another session
            )

    def connect(self) -> Connection:
        return self._engine.connect()

    def has_moved(self) -> bool:
        return False

    def begin_write(self, connection: Connection) -> None:
        # Both settings are local, to suit a pooler. The second keeps a frozen replica from holding the lock for ever.
        wait = round(1_000 * LOCK_WAIT_SECONDS)
        connection.exec_driver_sql(
            f"SELECT set_config('lock_timeout', '{wait}', true), "
            f"set_config('idle_in_transaction_session_timeout', '30s', true), pg_advisory_xact_lock({_WRITERS_LOCK})"
        )

    def is_busy(self, error: OperationalError) -> bool:
        return getattr(error.orig, "sqlstate", None) == "55P03"

    def wipe_deleted(self, connection: Connection) -> None:
        # CLUSTER rewrites a table as VACUUM FULL does. But it runs in a transaction, so the timeout cannot leak through
        # a pooler, and it fails on a table of another role, which VACUUM only skips.
        primary_key = "SELECT indexrelid::regclass::text FROM pg_index WHERE indrelid = ?::regclass AND indisprimary"
        try:
            for table in ("guardrail_cases", "guardrail_senders", "guardrail_decisions"):
                with connection.begin():
                    connection.exec_driver_sql("SET LOCAL lock_timeout = '1s'")  # escalations line up behind this wait
                    [(index,)] = raw_sql.run(connection, primary_key, [table])
                    connection.exec_driver_sql(f"CLUSTER {table} USING {index}")
        except DBAPIError as error:
            if message := {"55P03": _NOT_WIPED, "42501": _NOT_OWNER}.get(getattr(error.orig, "sqlstate", "")):
                raise OSError(message) from error
            raise


def _parsed(location: str) -> tuple[URL, str]:
    """Return the URL, and a name for it with no password. SQLAlchemy takes a list of hosts only in the query."""
    several = _SEVERAL_HOSTS.fullmatch(location)
    url = make_url(several.expand(r"\1\3") if several else location)
    name = url.set(host=several and "HOSTS", query={}).render_as_string(hide_password=True)
    if not several:
        return url, name
    pairs = [_HOST_AND_PORT.fullmatch(each) for each in several[2].split(",")]
    hosts, ports = zip(*(pair.groups("") for pair in pairs if pair), strict=True)
    # A standby in the list would take the connection, and then refuse every escalation.
    query = {"host": ",".join(hosts), "port": ",".join(ports), "target_session_attrs": "read-write", **url.query}
    return url.set(query=query), name.replace("HOSTS", several[2])
