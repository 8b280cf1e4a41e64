"""Create a store, or migrate an older one, in one transaction. Replicas that start together wait for each other."""

import time
from uuid import uuid4

from sqlalchemy import Connection, LargeBinary, column, delete, func, insert, inspect, select, table, update
from sqlalchemy.exc import OperationalError
from sqlalchemy.schema import CreateColumn

from guardrail.review.cases import Case, Decision, QueueError
from guardrail.review.store import raw_sql, schema
from guardrail.review.store.backends import Backend
from guardrail.review.store.decisions import record
from guardrail.review.store.rows import row_of
from guardrail.review.store.usage import USAGE_COLUMNS, Usage

_LONGEST_MIGRATION_SECONDS = 300
_FORMAT_1_CASE = """id text digest channel scope source subject action cause zone distance cocoten_score model count
    first_seen last_seen""".split()
_FORMAT_1_DECISION = "case_id scope label reviewer decided_at".split()


def migrate(connection: Connection, backend: Backend) -> str:
    """Bring the store to the current format, and return its id. Raise `QueueError` if it is newer."""
    deadline = time.monotonic() + _LONGEST_MIGRATION_SECONDS
    while (version := _version(connection, backend)) != schema.VERSION:
        connection.rollback()
        try:
            backend.begin_write(connection)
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
                _from_format_3(connection)
                _recompute_accounts(connection)
            case 3:
                _from_format_3(connection)
    [(store_id,)] = raw_sql.run(connection, f"SELECT store_id FROM {schema.schema_version.name}")
    connection.commit()
    return str(store_id)


def _version(connection: Connection, backend: Backend) -> int:
    """Return the store's format, or 0 if it has no tables."""
    # Query the catalogue: PostgreSQL's cached look-up by name may not yet know of another replica's table.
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
        # Otherwise its planner keeps samples of the texts and names, which a purge cannot reach.
        for each in (*schema.cases.c, *schema.decisions.c):
            if isinstance(each.type, schema.AnyText | LargeBinary):
                connection.exec_driver_sql(f'ALTER TABLE {each.table.name} ALTER "{each.name}" SET STATISTICS 0')
    connection.execute(delete(schema.schema_version))
    connection.execute(insert(schema.schema_version).values(version=schema.VERSION, store_id=uuid4().hex))
    connection.execute(insert(schema.losses).values(dropped=0, refused=0, expired=0))


def _from_format_1(connection: Connection) -> None:
    """Copy every case, whatever the limits. None expires unless it is seen again."""
    connection.exec_driver_sql("DROP INDEX ix_guardrail_decisions_case_id")
    connection.exec_driver_sql("ALTER TABLE guardrail_cases RENAME TO old_cases")
    connection.exec_driver_sql("ALTER TABLE guardrail_decisions RENAME TO old_decisions")
    _create(connection)

    old_cases = table("old_cases", *(column(name, schema.cases.c[name].type) for name in _FORMAT_1_CASE))
    usage = Usage(connection)
    for chunk in connection.execute(select(old_cases)).mappings().partitions(500):
        rows = [row_of(Case(**fields), lifetime=None) for fields in chunk]
        connection.execute(insert(schema.cases), rows)
        usage.charge(rows)
    usage.save()

    old = table("old_decisions", *(column(name, schema.decisions.c[name].type) for name in _FORMAT_1_DECISION))
    for chunk in connection.execute(select(old).order_by(column("number"))).mappings().partitions(500):
        record(connection, [Decision(**fields) for fields in chunk])
    connection.exec_driver_sql("DROP TABLE old_cases")
    connection.exec_driver_sql("DROP TABLE old_decisions")


def _from_format_3(connection: Connection) -> None:
    """Add the new columns, indexes and tables, and count each case's revisions."""
    for changed in (schema.cases, schema.accounts):
        existing = {each["name"] for each in inspect(connection).get_columns(changed.name)}
        for new in (each for each in changed.c if each.name not in existing):
            connection.exec_driver_sql(f"ALTER TABLE {changed.name} ADD {CreateColumn(new).compile(connection)}")
    connection.exec_driver_sql("DROP INDEX guardrail_cases_order")
    for index in schema.cases.indexes:
        index.create(connection, checkfirst=True)
    schema.metadata.create_all(connection)
    logged = schema.decisions.c.case_id
    revision = select(func.count()).where(logged == schema.cases.c.id).scalar_subquery()
    connection.execute(update(schema.cases).where(schema.cases.c.id.in_(select(logged))).values(revision=revision))
    connection.execute(update(schema.schema_version).values(version=schema.VERSION))


def _recompute_accounts(connection: Connection) -> None:
    """Format 2 has the tables of format 3, but no accounts for sources, threads and large cases."""
    connection.execute(delete(schema.accounts))
    usage = Usage(connection)
    pending = select(*USAGE_COLUMNS).where(schema.cases.c.stage < schema.Stage.DECIDED)
    for chunk in connection.execute(pending).mappings().partitions(500):
        usage.charge(chunk)
    usage.save()
