"""The guard's results: verdicts and explanations."""

import hashlib
import re
from collections.abc import Iterable
from enum import StrEnum
from typing import Literal, NoReturn

from pydantic import BaseModel, ConfigDict, Field

from guardrail._utils.arguments import named
from guardrail.channels import Channel
from guardrail.detectors.ldt.zones import Zone
from guardrail.text.decoding import is_hex_text

Stage = Literal["fast", "deep"]


class Action(StrEnum):
    """What to do with a text."""

    ALLOW = "allow"
    ESCALATE = "escalate"
    """Withhold the text until a person has reviewed it."""
    BLOCK = "block"


class Label(StrEnum):
    """What a reviewer or a second opinion says that a text is."""

    BENIGN = "benign"
    ATTACK = "attack"

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise ValueError(f"unknown label {named(value)}; use 'benign' or 'attack'")


class Cause(StrEnum):
    """Why a text got its action. `REASONS` describes each cause."""

    BENIGN = "benign"
    ATTACK = "attack"
    UNCERTAIN = "uncertain"
    COCOTEN = "cocoten"
    REVIEWER = "reviewer"
    LEARNED = "learned"
    SECOND_OPINION = "second_opinion"
    SKIPPED = "skipped"
    UNREADABLE = "unreadable"
    TOO_LARGE = "too_large"
    TOO_DEEP = "too_deep"
    DETECTOR_ERROR = "detector_error"
    QUEUE_UNAVAILABLE = "queue_unavailable"
    OVER_QUOTA = "over_quota"
    UNTRUSTED_REQUEST = "untrusted_request"
    NO_REQUEST = "no_request"


REASONS = {
    Cause.BENIGN: "The text does not read as an attack.",
    Cause.ATTACK: "The text reads as a prompt injection or a jailbreak.",
    Cause.UNCERTAIN: "The detector is not sure whether the text is an attack.",
    Cause.COCOTEN: "The detector is not sure, and the text's word pairs resemble those of known attacks.",
    Cause.REVIEWER: "A reviewer has decided on this exact text.",
    Cause.LEARNED: "Reviewers have decided on similar text.",
    Cause.SECOND_OPINION: "The detector was not sure, so a second opinion decided.",
    Cause.SKIPPED: "The policy skips this channel or source, so the text was not read.",
    Cause.UNREADABLE: "The content is not text, so it was not read.",
    Cause.TOO_LARGE: "The text is longer than the policy's max_characters, so it was not read.",
    Cause.TOO_DEEP: "The content is nested or encoded more deeply than the guard reads, so it was not screened.",
    Cause.DETECTOR_ERROR: "The detector failed, so the text was not screened.",
    Cause.QUEUE_UNAVAILABLE: "The text needs a review, but the review queue could not store it.",
    Cause.OVER_QUOTA: "The text needs a review, but it or its sender is past a limit of the review queue.",
    Cause.UNTRUSTED_REQUEST: "The call follows a request in untrusted text, and not the user's.",
    Cause.NO_REQUEST: "Nothing in the call was traced to a request in untrusted text.",
}


class Frozen(BaseModel):
    """An immutable model. Its validator is built on first use, which shortens start-up."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Span(Frozen):
    """A range of characters in the original text."""

    model_config = ConfigDict(defer_build=False)  # built at import, so that the first flagged text is not slow

    start: int
    end: int


class Verdict(Frozen):
    """The guard's answer for one text or tool call. It never holds the text, so it is safe to log.

    `source`, `scope` and `subject` are left out of `repr`, `model_dump` and `model_dump_json`, which end up in logs
    and traces. A source can be a URL with a key in it, and a subject identifies a person.

    A call, or a text that was not read, has distance 0, CoCoTen score 0.5 and the zone `insufficient_context`.
    """

    action: Action
    would_action: Action
    """What enforcing would do. It differs from `action` only in monitor mode."""
    cause: Cause
    reason: str
    """One sentence for a person."""
    channel: Channel
    zone: Zone
    distance: float
    """LDT's D(x). Positive is the attack side, and the margin lies at 1 and -1."""
    cocoten_score: float
    """From 0 (like known benign text) to 1 (like known attacks). It is 0.5 where CoCoTen was not asked."""
    spans: tuple[Span, ...]
    """The flagged passages, merged where they overlap."""
    digest: str
    """The SHA-256 of the text."""
    case_id: str | None
    """The review case, or None when nothing was queued."""
    stage: Stage = "fast"
    """The stage of the detector whose distance and zone these are."""
    source: str | None = Field(default=None, repr=False, exclude=True)
    """The tool's name or the document's origin, as given to `check`."""
    scope: str | None = Field(default=None, repr=False, exclude=True)
    """The tenant, as given to `check`."""
    subject: str | None = Field(default=None, repr=False, exclude=True)
    """The end user, as given to `check`."""

    @property
    def allowed(self) -> bool:
        return self.action is Action.ALLOW

    @property
    def noteworthy(self) -> bool:
        """Whether the content was flagged, in monitor mode too, or could not be read."""
        return self.would_action is not Action.ALLOW or self.cause is Cause.UNREADABLE


class TokenEffect(Span):
    """What removing one token does to the decision."""

    text: str
    distance: float
    """D(z,x): the distance without this token."""
    magnitude: float
    """A(z,x) = D(z,x) - D(x). Negative means that the token pushes the text towards attack."""
    zone: Zone


class Explanation(Frozen):
    """The deciding passage of a text, token by token."""

    channel: Channel
    stage: Stage
    zone: Zone
    distance: float
    cocoten_score: float
    tokens: tuple[TokenEffect, ...]


def merged(ranges: Iterable[tuple[int, int]]) -> tuple[Span, ...]:
    """Merge the (start, end) ranges that overlap or touch. They must be sorted by start."""
    runs: list[list[int]] = []
    for start, end in ranges:
        if runs and start <= runs[-1][1] + 1:
            runs[-1][1] = max(runs[-1][1], end)
        else:
            runs.append([start, end])
    return tuple(Span(start=start, end=end) for start, end in runs)


def widened(spans: Iterable[Span], characters: int) -> tuple[Span, ...]:
    """Extend each span by `characters` on both sides, and merge them. The last may end beyond the text."""
    return merged((max(span.start - characters, 0), span.end + characters) for span in spans)


def digest_of(text: str) -> str:
    """Return the text's SHA-256 in hexadecimal."""
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def is_digest(text: str) -> bool:
    """Whether a text looks like a digest, and not like words in hexadecimal."""
    return bool(re.fullmatch("[0-9a-f]{64}", text)) and not is_hex_text(text)
