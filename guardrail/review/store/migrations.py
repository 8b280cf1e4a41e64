"""Make a store, or bring an older one up to date, in one transaction. Replicas that start together take turns."""

import time
from uuid import uuid4

from sqlalchemy import Connection, LargeBinary, column, delete, insert, inspect, select, table, update
from sqlalchemy.exc import OperationalError

from guardrail.review.cases import Case, Decision, QueueError
from guardrail.review.store import plain, schema
from guardrail.review.store.backends import Backend
from guardrail.review.store.decisions import record
from guardrail.review.store.ledger import CHARGED, Ledger
from guardrail.review.store.rows import row_of

_LONGEST_MIGRATION_SECONDS = 300
_FORMAT_1_CASE = """id text digest channel scope source subject action cause zone distance cocoten_score model count
    first_seen last_seen""".split()
_FORMAT_1_DECISION = "case_id scope label reviewer decided_at".split()


def bring_up_to_date(connection: Connection, backend: Backend) -> str:
    """Returns the store's id."""
    deadline = time.monotonic() + _LONGEST_MIGRATION_SECONDS
    while (version := _version(connection, backend)) != schema.VERSION:
        connection.rollback()
        try:
            backend.take_turn(connection)
        except OperationalError as error:
            # Another replica may be migrating a large store, which takes longer than a write waits.
            if not (version and backend.is_busy(error) and time.monotonic() < deadline):
                raise
            connection.rollback()
            continue
        match _version(connection, backend):  # again, now that it cannot change
            case 0:
                _create(connection)
            case 1:
                _from_format_1(connection)
            case 2:
                _from_format_2(connection)
    [(store_id,)] = plain.run(connection, f"SELECT store_id FROM {schema.schema_version.name}")
    connection.commit()
    return str(store_id)


def _version(connection: Connection, backend: Backend) -> int:
    """0 for an empty store."""
    # By a query of the catalogue: PostgreSQL's cached look-up by name may not yet know of another replica's table.
    if schema.schema_version.name not in inspect(connection).get_table_names():
        return 0
    version: int | None = connection.scalar(select(schema.schema_version.c.version))
    if version is None:
        raise QueueError(f"the review queue at {backend.name} has been emptied; restore it, or drop its tables")
    if not 0 < version <= schema.VERSION:
        raise QueueError(
            f"the review queue at {backend.name} has format {version}, and this release reads up to "
            f"{schema.VERSION}. Upgrade langchain-guardrail."
        )
    return version


def _create(connection: Connection) -> None:
    schema.metadata.create_all(connection)
    if connection.dialect.name == "postgresql":
        # Or its planner would keep samples of the texts and names, which no purge reaches.
        for each in (*schema.cases.c, *schema.decisions.c):
            if isinstance(each.type, schema.AnyText | LargeBinary):
                connection.exec_driver_sql(f'ALTER TABLE {each.table.name} ALTER "{each.name}" SET STATISTICS 0')
    connection.execute(delete(schema.schema_version))
    connection.execute(insert(schema.schema_version).values(version=schema.VERSION, store_id=uuid4().hex))
    connection.execute(insert(schema.losses).values(dropped=0, refused=0, expired=0))


def _from_format_1(connection: Connection) -> None:
    """Everything is kept, whatever the limits, and does not expire unless it is seen again."""
    connection.exec_driver_sql("DROP INDEX ix_guardrail_decisions_case_id")
    connection.exec_driver_sql("ALTER TABLE guardrail_cases RENAME TO old_cases")
    connection.exec_driver_sql("ALTER TABLE guardrail_decisions RENAME TO old_decisions")
    _create(connection)

    old_cases = table("old_cases", *(column(name, schema.cases.c[name].type) for name in _FORMAT_1_CASE))
    ledger = Ledger(connection)
    for chunk in connection.execute(select(old_cases)).mappings().partitions(500):
        rows = [row_of(Case(**fields), lifetime=None) for fields in chunk]
        connection.execute(insert(schema.cases), rows)
        ledger.charge(rows)
    ledger.save()

    old = table("old_decisions", *(column(name, schema.decisions.c[name].type) for name in _FORMAT_1_DECISION))
    for chunk in connection.execute(select(old).order_by(column("number"))).mappings().partitions(500):
        record(connection, [Decision(**fields) for fields in chunk])
    connection.exec_driver_sql("DROP TABLE old_cases")
    connection.exec_driver_sql("DROP TABLE old_decisions")


def _from_format_2(connection: Connection) -> None:
    """The tables are the same, but format 2 has no accounts for sources, threads and large cases."""
    connection.execute(delete(schema.accounts))
    ledger = Ledger(connection)
    pending = select(*CHARGED).where(schema.cases.c.stage < schema.Stage.DECIDED)
    for chunk in connection.execute(pending).mappings().partitions(500):
        ledger.charge(chunk)
    ledger.save()
    connection.execute(update(schema.schema_version).values(version=schema.VERSION))
