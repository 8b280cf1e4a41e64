"""The review queue's data types: cases, decisions, selections and errors."""

import json
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field

from guardrail.channels import Channel
from guardrail.detectors.detector import UNREAD
from guardrail.detectors.ldt.zones import Zone
from guardrail.review.search import MAX_SEARCH_CHARACTERS, reference_in
from guardrail.verdict import Action, Cause, Frozen, Label, Span, digest_of

PENDING = "pending"
"""Used in place of a label for an undecided case."""
Moment = Annotated[datetime, AfterValidator(lambda moment: moment if moment.tzinfo else moment.replace(tzinfo=UTC))]
"""A time. One with no zone is taken as UTC, in which the queue shows all times."""
Purpose = Literal["review", "appeal", "sample"]
"""Why a case is stored: to be decided, as a confident block that a user may dispute, or as ordinary traffic."""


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
    monitored: bool = False
    """True if the guard was in monitor mode at every sighting, so that it let the text through despite `action`."""
    purpose: Purpose = "review"
    """Appeals and samples are not waiting work. They come last in review order, and are evicted first."""
    sampled: bool = False
    """Whether it was drawn for the sample, so that `text` is whole. Cases of any purpose can be."""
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
    revision: int = 0
    """The number of decisions and undos on the case so far."""

    @property
    def is_call(self) -> bool:
        """Whether this is a held tool call. Its text then describes the call, and is no example for the detector."""
        return self.cause is Cause.UNTRUSTED_REQUEST

    @property
    def is_scored(self) -> bool:
        """False for a tool call, and for content that was not read. Its zone and scores then mean nothing."""
        return (self.distance, self.zone, self.cocoten_score) != UNREAD[:3]


class Decision(Frozen):
    """A reviewer's label for a text. The text need not have a stored case."""

    case_id: str
    scope: str | None
    label: Label | None
    """The label from now on. It is None only after a first decision was undone."""
    reviewer: str | None = None
    decided_at: Moment = Field(default_factory=lambda: datetime.now(UTC))
    is_undo: bool = False


class Reviewer(Frozen):
    """A person who uses the review page."""

    name: str | None
    scopes: tuple[str | None, ...] | None = None
    """The scopes that they can read and decide, or None for all. In the tuple, None stands for cases with no scope."""


def _reference(text: str) -> str:
    if (found := reference_in(text)) is None:
        raise ValueError("a reference is a case id or a digest, or its first 8 or more characters")
    return found


def _short(search: str) -> str:
    if len(search) > MAX_SEARCH_CHARACTERS:  # pydantic's own limit would refuse a lone surrogate
        raise ValueError(f"a search has at most {MAX_SEARCH_CHARACTERS} characters")
    return search


class Selection(Frozen):
    """A filter on cases. Fields that are None are ignored."""

    status: Literal["pending", "decided", "all"] = "pending"
    label: Label | None = None
    """Implies decided cases, whatever `status` is."""
    purpose: Purpose | None = None
    """Undecided appeals and samples are selected only by this, `sampled` or `reference`, or with the status "all"."""
    sampled: bool = False
    """Only the sample of traffic, with its flagged texts. It finds decided cases as well as pending ones."""
    reference: Annotated[str, AfterValidator(_reference)] | None = None
    """A case id or a digest, its start, or a notice that holds one. It finds decided cases as well as pending ones."""
    action: Action | None = None
    channel: Channel | None = None
    zone: Zone | None = None
    scope: str | None = None
    scopes: tuple[str | None, ...] | None = None
    """Any of these scopes. In the tuple, None stands for cases with no scope."""
    source: str | None = None
    subject: str | None = None
    since: Moment | None = None
    """At or after this."""
    until: Moment | None = None
    """Before this."""
    time: Literal["first-seen", "seen", "decided"] = "first-seen"
    """What `since` and `until` apply to. "seen" is any time from the first sighting to the last."""
    containing: str | None = None
    """Part of the stored text, in the same letter case. This filter is slow, as it has no index."""
    search: Annotated[str, AfterValidator(_short)] | None = None
    """Like `containing`, but in any letter case and with any white space between the words."""


def case_id(digest: str, channel: Channel, scope: str | None) -> str:
    """Return a case's id. It is computed, so that a verdict can name its case before the store has it."""
    # 128 bits: an approval must not be transferable to another text that someone has made to collide with it.
    return digest_of(f"{digest} {channel} {json.dumps(scope)}")[:32]
