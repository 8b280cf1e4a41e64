"""The queue as one reviewer sees it. Every read and write of the page is limited to their scopes here."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, time
from typing import Literal

from guardrail.review.cases import Case, QueueError, Reviewer, Selection, UnknownCaseError
from guardrail.review.queue import ReviewQueue
from guardrail.review.search import reference_in
from guardrail.review.views.case_view import Order, case_view, listing, summary
from guardrail.review.views.markup import around_match, visible
from guardrail.verdict import Label

PAGE_SIZE = 50
_SUGGESTED_NAMES = 200
_TOP_NAMES = 5
_ORIGINS: tuple[Literal["source", "scope"], ...] = "source", "scope"


class Workspace:
    """Each method returns data for JSON, in which every string is safe to show."""

    def __init__(self, queue: ReviewQueue, reviewer: Reviewer) -> None:
        self._queue, self._name, self._scopes = queue, reviewer.name, reviewer.scopes

    def reviewer(self) -> object:
        scopes = self._scopes and [scope and visible(scope) for scope in self._scopes]
        return {"name": visible(self._name or ""), "scopes": scopes}

    def page(self, asked: Selection, order: Order, offset: int) -> object:
        selection = self._selection(asked)
        order = "work" if selection.reference else order
        entries = listing(self._queue, selection, order, PAGE_SIZE + 1, offset)
        rows = [
            {
                "summary": summary(case),
                "match": around_match(case.text, selection.search),
                "similar": similar,
                "centrality": centrality,
            }
            for case, similar, centrality in entries[:PAGE_SIZE]
        ]
        total, is_last = self._queue.count(selection), len(entries) <= PAGE_SIZE
        return {
            "rows": rows,
            "total": total,
            "by_reference": selection.reference is not None,
            "unranked": max(total - offset - len(rows), 0) if order == "ranked" and is_last else 0,
            "previous": max(offset - PAGE_SIZE, 0) if offset else None,
            "next": None if is_last else offset + PAGE_SIZE,
            "data_loss": self._queue.data_loss,
        }

    def count(self, asked: Selection) -> object:
        return {"total": self._queue.count(self._selection(asked)), "data_loss": self._queue.data_loss}

    def case(self, case_id: str, similar: Sequence[str], search: str) -> object:
        [case] = self._require([case_id])
        # Cut at the case's revision, so that the history and the label agree if a colleague decides right now.
        history = [
            decision.model_dump(include={"label", "decided_at", "is_undo"})
            | {"reviewer": visible(decision.reviewer or "")}
            for decision in self._queue.history(case.id)[: case.revision]
        ]
        return vars(case_view(case, self._find(similar), search)) | {"history": history}

    def names(self) -> object:
        """Return the sources and scopes to suggest. A name that cannot be shown as it is could not be typed."""
        everything = Selection(status="all", scopes=self._scopes)
        found = {field: self._queue.commonest(field, everything, limit=_SUGGESTED_NAMES) for field in _ORIGINS}
        return {field: [name for name, _ in found[field] if name and visible(name) == name] for field in found}

    def overview(self) -> object:
        health = self._queue.health()
        # The health's figures cover every scope.
        overview: dict[str, object] = {"health": health.model_dump(include={"problem", "data_loss"})}
        if self._scopes is None:
            overview = {"health": health, "location": visible(self._queue.location)}
        with suppress(QueueError):  # the health says why there are no figures
            overview |= self._figures()
        return overview

    def decide(self, ids: list[str], label: Label, was: str, revisions: Mapping[str, int] | None) -> None:
        self._require(ids)
        self._queue.resolve(ids, label, reviewer=self._name, was=was, revisions=revisions)

    def undo(self, ids: list[str], was: str, revisions: Mapping[str, int] | None) -> None:
        self._require(ids)
        self._queue.undo(ids, reviewer=self._name, was=was, revisions=revisions)

    def _figures(self) -> dict[str, object]:
        workload = self._queue.workload(scopes=self._scopes)
        start = datetime.combine(min(workload.days), time(), UTC)
        recent = Selection(status="all", purpose="review", since=start, scopes=self._scopes)
        return {
            "waiting": workload.waiting,
            "withheld": workload.withheld,
            "oldest": workload.oldest and dict(zip(("id", "first_seen"), workload.oldest, strict=True)),
            "last_day": workload.last_day._asdict(),
            "days": [{"day": day, **flow._asdict()} for day, flow in workload.days.items()],
            "decided": self._queue.count(Selection(status="decided", scopes=self._scopes)),
            "tallies": [tally._asdict() for tally in self._queue.tallies(recent)],
            "top": {field: self._top(field) for field in _ORIGINS},
        }

    def _top(self, field: Literal["source", "scope"]) -> list[object]:
        return [
            {"name": name and visible(name), "can_filter": bool(name) and visible(name or "") == name, "cases": count}
            for name, count in self._queue.commonest(field, Selection(scopes=self._scopes), limit=_TOP_NAMES)
        ]

    def _selection(self, asked: Selection) -> Selection:
        """Limit a selection to the reviewer's scopes. A search for a known reference overrides every other filter."""
        if reference := reference_in(asked.search or ""):
            referred = Selection(reference=reference, scopes=self._scopes)
            if self._queue.count(referred):
                return referred
        return asked.model_copy(update={"scopes": self._scopes})

    def _find(self, ids: Sequence[str]) -> list[Case]:
        return [case for case in self._queue.find(ids) if self._scopes is None or case.scope in self._scopes]

    def _require(self, ids: Sequence[str]) -> list[Case]:
        """Return the cases. One of another scope gets the same error as one that does not exist."""
        if len(found := self._find(ids)) < len(set(ids)):
            raise UnknownCaseError("a case is not in the queue; it may have expired or been purged")
        return found
