"""The queue's limits and its health report."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from guardrail.verdict import Frozen

CASE_OVERHEAD = 1_000
"""The approximate bytes that a case takes, apart from its text and the names of its origin."""
# Strict, or a number that was meant as days would be read as seconds.
_Lifetime = Annotated[timedelta, Field(strict=True, gt=timedelta(0), le=timedelta(days=36_500))]
_SIZED = "text", "scope", "source", "subject", "thread", "run"


def size_of(fields: Mapping[str, Any]) -> int:
    """Return the bytes that a case with these fields counts for."""
    return CASE_OVERHEAD + len("".join(fields[name] or "" for name in _SIZED).encode("utf-8", "surrogatepass"))


class Limits(Frozen):
    """Caps on the bytes and the age of pending cases. Decided cases neither count nor expire.

    At a cap, an escalation replaces cases that were not escalated, and then those of a flood with no subject or source.
    If there are none, its text is blocked. Any new case replaces the oldest appeals and samples first.
    """

    case_bytes: PositiveInt = 100_000
    subject_bytes: PositiveInt = 10_000_000
    """For one subject in one scope. Cases with no subject have no such cap."""
    scope_bytes: PositiveInt = 500_000_000
    """Cases with no scope count as one scope."""
    store_bytes: PositiveInt = 2_000_000_000
    lifetime: _Lifetime | None = timedelta(days=30)
    """Counted from when a case was last seen. None keeps pending cases for ever."""

    @property
    def shares(self) -> dict[str, float]:
        """The bytes of a scope that one source, one thread, and all large cases together may take."""
        room = min(self.scope_bytes, self.store_bytes)
        return {"source": room / 4, "thread": min(room / 4, self.subject_bytes), "large": room / 2}


class QueueHealth(Frozen):
    """The state of a queue. Figures that cannot be read from a failing store are None."""

    location: str
    """The path, or the URL without its password."""
    problem: str | None
    """Why an escalation could not be stored just now, or None."""
    data_loss: str | None = None
    """Set from the moment that this process finds the store deleted, replaced or emptied, other than by a purge."""
    batched: int
    """Cases in this process that wait to be written."""
    unstored: int
    """Escalations that this process has blocked because the store failed."""
    pending: int | None = None
    escalated: int | None = None
    """Those of the pending cases whose texts are withheld for review."""
    pending_bytes: int | None = None
    recorded: int | None = None
    """Undecided appeals and samples. No other figure counts them."""
    dropped: int | None = None
    """Cases that were not escalated, and found no room or were evicted. This and the rest are all-time counts."""
    refused: int | None = None
    """Escalations that found no room, or were evicted as part of a flood."""
    expired: int | None = None
