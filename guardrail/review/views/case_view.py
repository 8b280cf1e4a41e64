"""Build what the page and the terminal show. Every string in a view is safe to print."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from guardrail.channels import Channel
from guardrail.detectors.ldt.zones import MEANINGS, Zone
from guardrail.review.cases import Case, Purpose, Selection
from guardrail.review.queue import ReviewQueue
from guardrail.review.views.differences import differences
from guardrail.review.views.markup import Segment, highlighted, preview, segments, visible
from guardrail.review.views.readings import readings, tokenize
from guardrail.verdict import REASONS, Action, Cause, Label, digest_of

Order = Literal["work", "grouped", "ranked"]
_ORIGIN = "source", "scope", "subject", "thread", "run"
_NOT_LIFTED = Cause.TOO_LARGE, Cause.UNREADABLE, Cause.DETECTOR_ERROR
_COMPARED_CHARACTERS = 500_000  # for one group; further members stay pending


class Entry(NamedTuple):
    """A case in a list, with its similar cases or its centrality, as the list's order calls for."""

    case: Case
    similar: Sequence[str] = ()
    centrality: float | None = None


@dataclass(frozen=True)
class Summary:
    """A case in one line."""

    id: str
    preview: str
    channel: Channel
    action: Action
    monitored: bool
    purpose: Purpose
    is_call: bool
    is_scored: bool
    zone: Zone
    distance: float
    count: int
    first_seen: datetime
    last_seen: datetime
    label: Label | None
    reviewer: str
    revision: int
    origin: dict[str, str]


@dataclass(frozen=True)
class Member:
    """A case that is similar to the open one."""

    summary: Summary
    differences: list[Segment]
    """Its differences from the open case. Empty if the stored texts are the same."""
    is_whole: bool
    readings: list[list[Segment]]
    """Its decoded stretches that the open case does not have."""


@dataclass(frozen=True)
class CaseView:
    """Everything that a reviewer needs to decide a case and the cases like it."""

    summary: Summary
    text: list[Segment]
    is_whole: bool
    """False for an excerpt or a scrubbed text."""
    readings: list[list[Segment]]
    """What each encoded or disguised stretch says."""
    tokens: list[Segment]
    """The deciding tokens, the strongest first."""
    reason: str
    meaning: str
    cocoten_score: float
    members: list[Member]


def listing(queue: ReviewQueue, selection: Selection, order: Order, limit: int, offset: int = 0) -> list[Entry]:
    """Return one page of the selected cases: in review order ("work"), grouped, or ranked by centrality."""
    if order == "grouped":
        return [Entry(*group) for group in queue.groups(selection, limit=offset + limit)[offset:]]
    if order == "ranked":
        ranked = queue.ranked(selection, limit=offset + limit)[offset:]
        return [Entry(case, centrality=round(centrality, 2)) for case, centrality in ranked]
    return [Entry(case) for case in queue.cases(selection, limit=limit, offset=offset)]


def summary(case: Case) -> Summary:
    origin = {name: visible(value) for name in _ORIGIN if (value := getattr(case, name)) is not None}
    shown: dict[str, Any] = {"preview": preview(case), "reviewer": visible(case.reviewer or ""), "origin": origin}
    copied = {field.name: getattr(case, field.name) for field in fields(Summary) if field.name not in shown}
    return Summary(**copied, **shown)


def standing(case: Case | Summary) -> str:
    """Return a case's label, or else what the guard did, as one word for a terminal."""
    return case.label or (f"would-{case.action}" if case.monitored and case.action is not Action.ALLOW else case.action)


def case_view(case: Case, similar: Sequence[Case] = (), search: str | None = None) -> CaseView:
    """Return the view of a case, with those of the `similar` cases that have the same label."""
    tokens = tokenize(case.text, case.channel)
    decoded = readings(tokens)
    # A group's cases must have the same label, so that one undo can restore them all.
    alike = [other for other in similar if other.label == case.label]
    sizes = accumulate(len(case.text) + len(other.text) for other in alike)
    compared = [other for other, size in zip(alike, sizes, strict=True) if size <= _COMPARED_CHARACTERS]
    strongest = sorted(case.tokens, key=lambda token: -abs(token.magnitude))
    return CaseView(
        summary=summary(case),
        text=highlighted(case, search),
        is_whole=_is_whole(case),
        readings=[list(segments(reading)) for reading in decoded],
        tokens=[
            Segment(visible(tokens.words_between(token.start, token.end)), magnitude=token.magnitude)
            for token in strongest
        ],
        reason=REASONS[case.cause] + " No decision lifts this block." * (case.cause in _NOT_LIFTED),
        meaning=MEANINGS[case.zone],
        cocoten_score=case.cocoten_score,
        members=[_member(other, case, frozenset(decoded)) for other in compared],
    )


def _member(case: Case, leader: Case, known: frozenset[str]) -> Member:
    own = (reading for reading in readings(tokenize(case.text, case.channel)) if reading not in known)
    changed = [] if case.text == leader.text else differences(leader.text, case.text)
    return Member(summary(case), changed, _is_whole(case), [list(segments(reading)) for reading in own])


def _is_whole(case: Case) -> bool:
    # A call is never cut, and its digest is not that of its text.
    return bool(case.text) if case.is_call else digest_of(case.text) == case.digest
