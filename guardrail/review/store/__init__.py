"""Cases and decisions in SQLite or PostgreSQL.

`database` opens transactions. The other modules hold functions that take a connection. All writers share one lock, so
each function can read and then write without a race.
"""

from guardrail.review.store import (
    admission,
    backends,
    conflicts,
    database,
    decisions,
    queries,
    removal,
    reviewers,
    statistics,
)

__all__ = [
    "admission",
    "backends",
    "conflicts",
    "database",
    "decisions",
    "queries",
    "removal",
    "reviewers",
    "statistics",
]
