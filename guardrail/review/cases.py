"""The review queue's data types: cases, decisions, selections and errors."""

import json
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field

from guardrail.channels import Channel
from guardrail.detectors.ldt.zones import Zone
from guardrail.verdict import Action, Cause, Frozen, Label, Span, digest_of

PENDING = "pending"
"""Used in place of a label for an undecided case."""
Moment = Annotated[datetime, AfterValidator(lambda moment: moment if moment.tzinfo else moment.replace(tzinfo=UTC))]
"""A time. One with no zone is taken as UTC, in which the queue shows all times."""


class QueueError(RuntimeError):
    """The review queue's store cannot be opened, read or written."""


class UnknownCaseError(KeyError, ValueError):
    """There is no such case, or no decision on it to undo."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put it in quotes


class StaleError(ValueError):
    """A case has changed since the reviewer saw it."""


class DecidingToken(Span):
    """A token whose removal moves the distance much."""

    magnitude: float
    """A(z,x). Negative means that the token pushes the text towards attack."""


class Case(Frozen):
    """One text on one channel in one scope, however often it was seen. Its origin is that of the first sighting."""

    model_config = ConfigDict(defer_build=False)  # built now, so that the first uncertain text does not wait

    id: str
    text: str
    """The excerpt that a reviewer needs, with secrets masked. It may be hostile: show it only as plain text."""
    passages: tuple[Span, ...] = ()
    """The flagged passages, else the deciding one, as ranges of `text`."""
    tokens: tuple[DecidingToken, ...] = ()
    """The tokens whose removal moves the distance most, as ranges of `text`."""
    digest: str
    """The SHA-256 of the whole original text."""
    channel: Channel
    scope: str | None
    source: str | None
    subject: str | None
    thread: str | None = None
    run: str | None = None
    action: Action
    """What the guard did, or in monitor mode would have done."""
    cause: Cause
    zone: Zone
    distance: float
    cocoten_score: float
    point: bytes = Field(default=b"", repr=False, exclude=True)
    """The deciding passage in CoCoTen's space, as float32."""
    model: str
    count: int = 1
    first_seen: datetime
    last_seen: datetime
    label: Label | None = None
    """The current decision, or None while the case is pending."""
    reviewer: str | None = None
    decided_at: datetime | None = None


class Decision(Frozen):
    """A reviewer's label for a text. The text need not have a stored case."""

    case_id: str
    scope: str | None
    label: Label | None
    """The label from now on. It is None only after a first decision was undone."""
    reviewer: str | None = None
    decided_at: Moment = Field(default_factory=lambda: datetime.now(UTC))
    is_undo: bool = False


class Selection(Frozen):
    """A filter on cases. Fields that are None are ignored."""

    status: Literal["pending", "decided", "all"] = "pending"
    label: Label | None = None
    """Implies decided cases, whatever `status` is."""
    action: Action | None = None
    channel: Channel | None = None
    zone: Zone | None = None
    scope: str | None = None
    source: str | None = None
    subject: str | None = None
    since: Moment | None = None
    """First seen at or after this."""
    until: Moment | None = None
    """First seen before this."""
    containing: str | None = None
    """Part of the stored text, in the same letter case. This filter is slow, as it has no index."""


def case_id(digest: str, channel: Channel, scope: str | None) -> str:
    """Return a case's id. It is computed, so that a verdict can name its case before the store has it."""
    # 128 bits: an approval must not be transferable to another text that someone has made to collide with it.
    return digest_of(f"{digest} {channel} {json.dumps(scope)}")[:32]
