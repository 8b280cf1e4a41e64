"""The page's requests. Listing and deciding use only what the queue's index serves; the overview does the slow work."""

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
from guardrail.review.views import desk
from guardrail.review.views.markup import visible
from guardrail.verdict import Frozen, Label

PAGE_SIZE = 50
_OVERVIEW_DAYS = 30
_MOST_IDS = 1_000
_STATUSES = {StaleError: 409, UnknownCaseError: 404, QueueError: 503}

_Asked = TypeVar("_Asked", bound=BaseModel)


class _Listing(Selection):
    order: desk.Order = "work"
    offset: Annotated[int, Field(ge=0, lt=2**31)] = 0


class _Opening(Frozen):
    id: str
    similar: str = ""
    """Ids, with commas between them."""


class _Undoing(Frozen):
    ids: Annotated[list[str], Field(min_length=1, max_length=_MOST_IDS)]
    was: Label | None = None
    """The label that stood when the reviewer saw the cases."""


class _Deciding(_Undoing):
    label: Label


class Api:
    def __init__(self, queue: ReviewQueue, reviewer: str | None) -> None:
        self._queue = queue
        self._reviewer = reviewer

    def routes(self) -> list[Route]:
        return [
            _route("GET", "/cases", _Listing, self._list),
            _route("GET", "/case", _Opening, self._open),
            _route("GET", "/overview", Frozen, self._overview),
            _route("POST", "/decide", _Deciding, self._decide),
            _route("POST", "/undo", _Undoing, self._undo),
        ]

    def _list(self, asked: _Listing) -> object:
        selection = Selection(**asked.model_dump(exclude={"order", "offset"}))
        entries = desk.listing(self._queue, selection, asked.order, PAGE_SIZE + 1, asked.offset)
        rows = [
            {"summary": desk.summary(case), "similar": similar, "centrality": centrality}
            for case, similar, centrality in entries[:PAGE_SIZE]
        ]
        return {
            "rows": rows,
            "total": self._queue.count(selection),
            "previous": max(asked.offset - PAGE_SIZE, 0) if asked.offset else None,
            "next": asked.offset + PAGE_SIZE if len(entries) > PAGE_SIZE else None,
        }

    def _open(self, asked: _Opening) -> object:
        case = self._queue.get(asked.id)
        history = [
            made.model_dump(include={"label", "decided_at", "is_undo"}) | {"reviewer": visible(made.reviewer or "")}
            for made in self._queue.history(case.id)
        ]
        return vars(desk.sheet(case, self._queue.find(asked.similar.split(",")))) | {"history": history}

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

    def _decide(self, asked: _Deciding) -> object:
        self._queue.resolve(asked.ids, asked.label, reviewer=self._reviewer, was=asked.was or PENDING)
        return {"ids": asked.ids}

    def _undo(self, asked: _Undoing) -> object:
        self._queue.undo(asked.ids, reviewer=self._reviewer, was=asked.was or PENDING)
        return {"ids": asked.ids}


def _route(method: str, path: str, kind: type[_Asked], answer: Callable[[_Asked], object]) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            if method == "POST":
                asked = kind.model_validate_json(await request.body())
            else:
                asked = kind.model_validate(dict(request.query_params))
        except ValidationError as error:
            first = error.errors()[0]
            raise HTTPException(400, visible(": ".join([*map(str, first["loc"]), first["msg"]]))) from None
        try:
            return Response(to_json(await run_in_threadpool(answer, asked)), media_type="application/json")
        except tuple(_STATUSES) as error:
            raise HTTPException(_STATUSES[type(error)], str(error)) from None

    return Route(path, endpoint, methods=[method])
