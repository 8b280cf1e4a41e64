"""Raw SQL, sent straight to the driver, for the few statements that every escalation waits for.

SQLAlchemy takes milliseconds to compile a statement on first use, and after that five times as long as SQLite takes to
run it.
"""

from collections.abc import Sequence
from contextlib import closing
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, Table, TypeDecorator
from sqlalchemy.exc import DBAPIError

from guardrail.review.store.rows import Row


def run(connection: Connection, sql: str, *rows: Sequence[Any]) -> Sequence[Any]:
    """Run a statement once for each row of values, and return the rows that it selects. `?` stands for each value."""
    dialect, driver = connection.dialect, connection.connection
    sql = sql if dialect.paramstyle == "qmark" else sql.replace("?", "%s")
    try:
        with closing(driver.cursor()) as cursor:
            if len(rows) > 1:
                cursor.executemany(sql, rows)
            else:
                cursor.execute(sql, *rows)
            return cursor.fetchall() if cursor.description else ()
    except dialect.loaded_dbapi.Error as error:
        if is_dropped := dialect.is_disconnect(error, driver, None):
            connection.invalidate()  # or the rollback would fail too, and hide this error
        raise DBAPIError.instance(
            sql, None, error, dialect.loaded_dbapi.Error, connection_invalidated=is_dropped
        ) from error


def placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


class Insert:
    """A prepared INSERT of whole rows into one table."""

    def __init__(self, table: Table) -> None:
        names = table.c.keys()
        self._values_of = itemgetter(*names)
        self._converters = [
            (index, column.type.process_bind_param)
            for index, column in enumerate(table.c)
            if isinstance(column.type, TypeDecorator)
        ]
        self._sql = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({placeholders(names)})"

    def __call__(self, connection: Connection, rows: Sequence[Row]) -> None:
        stored = [list(self._values_of(row)) for row in rows]
        for values in stored:
            for index, convert in self._converters:
                if values[index] is not None:
                    values[index] = convert(values[index], connection.dialect)
        run(connection, self._sql, *stored)
