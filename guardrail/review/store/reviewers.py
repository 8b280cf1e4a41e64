"""Add, find and remove the reviewers of a shared page."""

import json

from sqlalchemy import Connection, delete, insert, select

from guardrail.review.cases import Reviewer
from guardrail.review.store.schema import reviewers


def add(connection: Connection, reviewer: Reviewer, token_digest: str) -> None:
    row = {"name": reviewer.name, "scopes": json.dumps(reviewer.scopes), "token_digest": token_digest}
    connection.execute(insert(reviewers), row)


def remove(connection: Connection, name: str) -> bool:
    """Return whether there was such a reviewer."""
    return connection.execute(delete(reviewers).filter_by(name=name)).rowcount > 0


def find(connection: Connection, **columns: str) -> list[Reviewer]:
    """Return the reviewers whose columns have these values, by name."""
    rows = connection.execute(select(*reviewers.c["name", "scopes"]).filter_by(**columns).order_by("name"))
    return [Reviewer(name=name, scopes=json.loads(scopes)) for name, scopes in rows]
