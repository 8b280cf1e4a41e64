"""What a review case is, a decision on one, and a choice among them."""

import json
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field

from guardrail.channels import Channel
from guardrail.detectors.ldt.zones import Zone
from guardrail.verdict import Action, Cause, Frozen, Label, Span, digest_of

PENDING = "pending"
"""Stands for the label of a case that has none."""
Moment = Annotated[datetime, AfterValidator(lambda moment: moment if moment.tzinfo else moment.replace(tzinfo=UTC))]
"""A time with no zone is in UTC, as are all that the queue shows."""


class QueueError(RuntimeError):
    """The review queue's store cannot be opened, read or written."""


class UnknownCaseError(KeyError, ValueError):
    """There is no such case, or no decision on it to undo."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put it in quotes


class StaleError(ValueError):
    """A case is no longer as the reviewer saw it."""


class DecidingToken(Span):
    magnitude: float
    """A(z,x). Negative means that the token pushes the text towards attack."""


class Case(Frozen):
    """One text on one channel in one scope, however often it was seen. Its origin is that of the first time."""

    model_config = ConfigDict(defer_build=False)  # or the first uncertain text would wait for it

    id: str
    text: str
    """As much of the text as review needs. It is hostile: show it only as text."""
    passages: tuple[Span, ...] = ()
    """The flagged passages, else the deciding one, as ranges of `text`."""
    tokens: tuple[DecidingToken, ...] = ()
    """The tokens whose removal moves the distance most, as ranges of `text`."""
    digest: str
    """Of the whole original text."""
    channel: Channel
    scope: str | None
    source: str | None
    subject: str | None
    thread: str | None = None
    run: str | None = None
    action: Action
    """What enforcing did, or in monitor mode would have done."""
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
    """The standing decision, or None while the case is pending."""
    reviewer: str | None = None
    decided_at: datetime | None = None


class Decision(Frozen):
    """A person's word on a text, which need not have a stored case."""

    case_id: str
    scope: str | None
    label: Label | None
    """What stands from now on. It is None only after the undoing of a first decision."""
    reviewer: str | None = None
    decided_at: Moment = Field(default_factory=lambda: datetime.now(UTC))
    is_undo: bool = False


class Selection(Frozen):
    """Which cases. A field that is None narrows nothing."""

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
    """Part of the stored text, in the same letter case. No index serves this one."""


def case_id(digest: str, channel: Channel, scope: str | None) -> str:
    """Derived, not assigned, so that a verdict can name its case before the store has seen it."""
    # 128 bits: an approval must not be transferable to another text that someone has made to collide with it.
    return digest_of(f"{digest} {channel} {json.dumps(scope)}")[:32]
