"""Cases and decisions in SQLite or PostgreSQL.

`database` opens transactions. `admission`, `decisions`, `queries` and `removal` hold functions that take a connection.
All writers share one lock, so each function can read and then write without a race.
"""

from guardrail.review.store import admission, backends, database, decisions, queries, removal

__all__ = ["admission", "backends", "database", "decisions", "queries", "removal"]
