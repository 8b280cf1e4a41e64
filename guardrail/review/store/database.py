"""Transactions on a store. Every failure is a `QueueError`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from guardrail.review.cases import QueueError
from guardrail.review.store import raw_sql, schema
from guardrail.review.store.backends import Backend
from guardrail.review.store.migrations import migrate

logger = logging.getLogger("guardrail")


class Database:
    """One connection, which its owner uses from one thread at a time."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.data_loss: str | None = None
        self._connection: Connection | None = None
        self._fixed_id: str | None = None

    @contextmanager
    def transaction(self, *, writes: bool) -> Iterator[Connection]:
        try:
            with self._as_queue_errors():
                connection = self._resume(writes) or self._begin(self._open(), writes)
                yield connection
                connection.commit()
        except BaseException:
            self.close()  # roll back, and let the next call start on a new connection
            raise

    @contextmanager
    def separate_connection(self) -> Iterator[Connection]:
        """Open another connection, for long work that the rest of the process must not wait for."""
        with self._as_queue_errors(), self.backend.connect() as connection:
            yield connection

    def close(self) -> None:
        """Disconnect, and roll back any transaction. The next transaction connects again."""
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(SQLAlchemyError):
                connection.close()

    def report_loss(self, what: str) -> None:
        if (message := f"the review queue at {self.backend.name} {what}") != self.data_loss:
            self.data_loss = message
            logger.error("%s. Restore it from a backup, or its texts must be decided again.", message)

    def _resume(self, writes: bool) -> Connection | None:
        """Begin on the open connection. Return None if it was dropped while idle, or leads to a deleted file."""
        if self._connection and not self.backend.has_moved():
            try:
                return self._begin(self._connection, writes)
            except DBAPIError as error:
                if not error.connection_invalidated:
                    raise
        self.close()
        return None

    def _begin(self, connection: Connection, writes: bool) -> Connection:
        connection.begin()
        if writes:
            self.backend.begin_write(connection)
        else:
            raw_sql.run(connection, "SELECT 1")  # detect a dropped connection while it is still safe to retry
        return connection

    def _open(self) -> Connection:
        self._connection = connection = self.backend.connect()
        fixed_id = migrate(connection, self.backend)[: schema.FIXED_ID_CHARACTERS]
        if self._fixed_id not in (None, fixed_id):
            self.report_loss("was deleted or replaced, with its cases and decisions")
        self._fixed_id = fixed_id
        return connection

    @contextmanager
    def _as_queue_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, SQLAlchemyError) as error:
            # The first line only, and no chained error: PostgreSQL's details can quote a row.
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise QueueError(f"the review queue at {self.backend.name} cannot be used: {cause}") from None
