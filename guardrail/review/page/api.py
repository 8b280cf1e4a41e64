"""The page's JSON API. Listing and deciding use only the queue's index. Only the overview is slow."""

from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from guardrail.review.cases import PENDING, QueueError, Selection, StaleError, UnknownCaseError
from guardrail.review.queue import ReviewQueue
from guardrail.review.views.case_view import Order, case_view, listing, summary
from guardrail.review.views.markup import visible
from guardrail.verdict import Frozen, Label

PAGE_SIZE = 50
_OVERVIEW_DAYS = 30
_MAX_IDS = 1_000
_STATUSES = {StaleError: 409, UnknownCaseError: 404, QueueError: 503}

_Query = TypeVar("_Query", bound=BaseModel)


class _ListQuery(Selection):
    order: Order = "work"
    offset: Annotated[int, Field(ge=0, lt=2**31)] = 0


class _CaseQuery(Frozen):
    id: str
    similar: str = ""
    """Ids, with commas between them."""


class _UndoQuery(Frozen):
    ids: Annotated[list[str], Field(min_length=1, max_length=_MAX_IDS)]
    was: Label | None = None
    """The label that the reviewer saw."""


class _DecideQuery(_UndoQuery):
    label: Label


class Api:
    def __init__(self, queue: ReviewQueue, reviewer: str | None) -> None:
        self._queue = queue
        self._reviewer = reviewer

    def routes(self) -> list[Route]:
        return [
            _route("GET", "/cases", _ListQuery, self._list),
            _route("GET", "/case", _CaseQuery, self._open),
            _route("GET", "/overview", Frozen, self._overview),
            _route("POST", "/decide", _DecideQuery, self._decide),
            _route("POST", "/undo", _UndoQuery, self._undo),
        ]

    def _list(self, query: _ListQuery) -> object:
        selection = Selection(**query.model_dump(exclude={"order", "offset"}))
        entries = listing(self._queue, selection, query.order, PAGE_SIZE + 1, query.offset)
        rows = [
            {"summary": summary(case), "similar": similar, "centrality": centrality}
            for case, similar, centrality in entries[:PAGE_SIZE]
        ]
        return {
            "rows": rows,
            "total": self._queue.count(selection),
            "previous": max(query.offset - PAGE_SIZE, 0) if query.offset else None,
            "next": query.offset + PAGE_SIZE if len(entries) > PAGE_SIZE else None,
        }

    def _open(self, query: _CaseQuery) -> object:
        case = self._queue.get(query.id)
        history = [
            decision.model_dump(include={"label", "decided_at", "is_undo"})
            | {"reviewer": visible(decision.reviewer or "")}
            for decision in self._queue.history(case.id)
        ]
        return vars(case_view(case, self._queue.find(query.similar.split(",")))) | {"history": history}

    def _overview(self, _: Frozen) -> object:
        today = datetime.now(UTC).date()
        days = [today - timedelta(days=ago) for ago in reversed(range(_OVERVIEW_DAYS))]
        overview = {"location": visible(self._queue.location), "health": self._queue.health(), "days": days}
        try:
            tallies = self._queue.tallies(Selection(status="all", since=datetime.combine(days[0], time())))
            decided = self._queue.count(Selection(status="decided"))
        except QueueError:  # the health says why
            tallies, decided = [], None
        return overview | {"tallies": [tally._asdict() for tally in tallies], "decided": decided}

    def _decide(self, query: _DecideQuery) -> object:
        self._queue.resolve(query.ids, query.label, reviewer=self._reviewer, was=query.was or PENDING)
        return {"ids": query.ids}

    def _undo(self, query: _UndoQuery) -> object:
        self._queue.undo(query.ids, reviewer=self._reviewer, was=query.was or PENDING)
        return {"ids": query.ids}


def _route(method: str, path: str, kind: type[_Query], handler: Callable[[_Query], object]) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            if method == "POST":
                query = kind.model_validate_json(await request.body())
            else:
                query = kind.model_validate(dict(request.query_params))
        except ValidationError as error:
            first = error.errors()[0]
            raise HTTPException(400, visible(": ".join([*map(str, first["loc"]), first["msg"]]))) from None
        try:
            return Response(to_json(await run_in_threadpool(handler, query)), media_type="application/json")
        except tuple(_STATUSES) as error:
            raise HTTPException(_STATUSES[type(error)], str(error)) from None

    return Route(path, endpoint, methods=[method])
