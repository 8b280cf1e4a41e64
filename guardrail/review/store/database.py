"""Transactions on a store. Every failure is a `QueueError`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from guardrail.review.cases import QueueError
from guardrail.review.store.backends import Backend
from guardrail.review.store.migrations import bring_up_to_date


class Database:
    """One connection, which its owner uses from one thread at a time."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._connection: Connection | None = None

    @contextmanager
    def transaction(self, *, writes: bool) -> Iterator[Connection]:
        try:
            with self._naming_failures():
                if self._connection and self.backend.has_moved():
                    self.close()  # or cases would go on being written to a deleted file, where nobody could review them
                connection = self._connection or self._open()
                with connection.begin():
                    if writes:
                        self.backend.take_turn(connection)
                    yield connection
        except BaseException:
            self.close()  # whatever state it was left in, the next call starts afresh
            raise

    @contextmanager
    def apart(self) -> Iterator[Connection]:
        """A connection of its own, for long work that the rest of the process must not wait for."""
        with self._naming_failures(), self.backend.connect() as connection:
            yield connection

    def close(self) -> None:
        """The next call connects again."""
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(SQLAlchemyError):
                connection.close()

    def _open(self) -> Connection:
        self._connection = connection = self.backend.connect()
        bring_up_to_date(connection, self.backend)
        return connection

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except (OSError, SQLAlchemyError) as error:
            # The first line only, and no chained error: PostgreSQL's details can quote a row.
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise QueueError(f"the review queue at {self.backend.name} cannot be used: {cause}") from None
