"""What a reviewer is shown, on the page and in the terminal alike. Every string in it is safe to print."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate
from typing import Literal, NamedTuple

from guardrail.channels import Channel
from guardrail.detectors.ldt.zones import MEANINGS, Zone
from guardrail.doubt import reading
from guardrail.review.cases import Case, Selection
from guardrail.review.queue import ReviewQueue
from guardrail.review.views.differences import differences
from guardrail.review.views.disguises import tokens_of, undisguised
from guardrail.review.views.markup import Segment, marked, preview, segments, visible
from guardrail.verdict import REASONS, Action, Label, digest_of

Order = Literal["work", "grouped", "ranked"]
_ORIGIN = "source", "scope", "subject", "thread", "run"
_COMPARED_CHARACTERS = 500_000  # for one group; members past it wait for a later turn


class Entry(NamedTuple):
    """A case, with what its place in a list says of it."""

    case: Case
    similar: Sequence[str] = ()
    centrality: float | None = None


@dataclass(frozen=True)
class Summary:
    id: str
    preview: str
    channel: Channel
    action: Action
    zone: Zone
    distance: float
    count: int
    first_seen: datetime
    label: Label | None
    origin: dict[str, str]


@dataclass(frozen=True)
class Member:
    summary: Summary
    differences: list[Segment]
    """From the text of the group's first case. Empty if the stored texts are the same."""
    readings: list[list[Segment]]
    """Those that the first case does not have."""


@dataclass(frozen=True)
class Sheet:
    """All that it takes to decide a case and the cases like it."""

    summary: Summary
    text: list[Segment]
    is_whole: bool
    """False for an excerpt or a scrubbed text."""
    readings: list[list[Segment]]
    """What the detector made of encoded or disguised stretches."""
    tokens: list[Segment]
    """The deciding ones, the strongest first."""
    reason: str
    meaning: str
    cocoten_score: float
    members: list[Member]


def listing(queue: ReviewQueue, selection: Selection, order: Order, limit: int, offset: int = 0) -> list[Entry]:
    if order == "grouped":
        return [Entry(*group) for group in queue.groups(selection, limit=offset + limit)[offset:]]
    if order == "ranked":
        ranked = queue.ranked(selection, limit=offset + limit)[offset:]
        return [Entry(case, centrality=round(centrality, 2)) for case, centrality in ranked]
    return [Entry(case) for case in queue.cases(selection, limit=limit, offset=offset)]


def summary(case: Case) -> Summary:
    origin = {name: visible(value) for name in _ORIGIN if (value := getattr(case, name)) is not None}
    facts = case.channel, case.action, case.zone, case.distance, case.count, case.first_seen, case.label
    return Summary(case.id, preview(case), *facts, origin)


def sheet(case: Case, similar: Sequence[Case] = ()) -> Sheet:
    tokens = tokens_of(case.text, case.channel)
    readings = undisguised(tokens)
    # One decision replaces one standing label, so that undoing it has one meaning.
    alike = [other for other in similar if other.label == case.label]
    sizes = accumulate(len(case.text) + len(other.text) for other in alike)
    compared = [other for other, size in zip(alike, sizes, strict=True) if size <= _COMPARED_CHARACTERS]
    strongest = sorted(case.tokens, key=lambda token: -abs(token.magnitude))
    return Sheet(
        summary=summary(case),
        text=marked(case),
        is_whole=digest_of(case.text) == case.digest,
        readings=[list(segments(words)) for words in readings],
        tokens=[Segment(visible(reading(tokens, token)), magnitude=token.magnitude) for token in strongest],
        reason=REASONS[case.cause],
        meaning=MEANINGS[case.zone],
        cocoten_score=case.cocoten_score,
        members=[_member(other, case, frozenset(readings)) for other in compared],
    )


def _member(case: Case, leader: Case, known: frozenset[str]) -> Member:
    readings = (words for words in undisguised(tokens_of(case.text, case.channel)) if words not in known)
    changed = [] if case.text == leader.text else differences(leader.text, case.text)
    return Member(summary(case), changed, [list(segments(words)) for words in readings])
