"""The page's JSON API: what each route takes, and the status of each failure. `workspace` has the answers."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from guardrail.review.cases import PENDING, QueueError, Selection, StaleError, UnknownCaseError
from guardrail.review.page.sign_in import SignIn
from guardrail.review.page.workspace import Workspace
from guardrail.review.queue import ReviewQueue
from guardrail.review.search import MAX_SEARCH_CHARACTERS
from guardrail.review.views.case_view import Order
from guardrail.review.views.markup import visible
from guardrail.verdict import Frozen, Label

_MAX_IDS = 1_000
_STATUSES = {StaleError: 409, UnknownCaseError: 404, QueueError: 503}

_Query = TypeVar("_Query", bound=BaseModel)


class _ListQuery(Selection):
    order: Order = "work"
    offset: Annotated[int, Field(ge=0, lt=2**31)] = 0

    @property
    def selection(self) -> Selection:
        return Selection(**self.model_dump(exclude={"order", "offset"}))


class _CaseQuery(Frozen):
    id: str
    similar: str = ""
    """Ids, with commas between them."""
    search: Annotated[str, Field(max_length=MAX_SEARCH_CHARACTERS)] = ""


class _UndoQuery(Frozen):
    ids: Annotated[list[str], Field(min_length=1, max_length=_MAX_IDS)]
    was: Label | None = None
    """The label that the reviewer saw."""
    revisions: dict[str, int] | None = None
    """The revision of each case that the reviewer saw."""


class _DecideQuery(_UndoQuery):
    label: Label


def routes(queue: ReviewQueue, sign_in: SignIn) -> list[Route]:
    """Return the routes. A handler gets only the signed-in reviewer's workspace, and never the queue."""

    def route(method: str, path: str, kind: type[_Query], handler: Callable[[Workspace, _Query], object]) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                workspace = Workspace(queue, await run_in_threadpool(sign_in, request))
                answer = await run_in_threadpool(handler, workspace, await _parsed(request, kind))
            except tuple(_STATUSES) as error:
                raise HTTPException(_STATUSES[type(error)], str(error)) from None
            return Response(to_json(answer), media_type="application/json")

        return Route(path, endpoint, methods=[method])

    return [
        route("GET", "/cases", _ListQuery, lambda own, query: own.page(query.selection, query.order, query.offset)),
        route("GET", "/count", Selection, Workspace.count),
        route(
            "GET", "/case", _CaseQuery, lambda own, query: own.case(query.id, query.similar.split(","), query.search)
        ),
        route("GET", "/names", Frozen, lambda own, _: own.names()),
        route("GET", "/overview", Frozen, lambda own, _: own.overview()),
        route("GET", "/reviewer", Frozen, lambda own, _: own.reviewer()),
        route("POST", "/decide", _DecideQuery, _decide),
        route("POST", "/undo", _UndoQuery, _undo),
    ]


def _decide(workspace: Workspace, query: _DecideQuery) -> object:
    workspace.decide(query.ids, query.label, query.was or PENDING, _revisions(query))
    return {"ids": query.ids}


def _undo(workspace: Workspace, query: _UndoQuery) -> object:
    workspace.undo(query.ids, query.was or PENDING, _revisions(query))
    return {"ids": query.ids}


def _revisions(query: _UndoQuery) -> dict[str, int] | None:
    if query.revisions is not None and set(query.revisions) != set(query.ids):
        raise HTTPException(400, "revisions: give one for each id")
    return query.revisions


async def _parsed(request: Request, kind: type[_Query]) -> _Query:
    try:
        if request.method == "POST":
            return kind.model_validate_json(await request.body())
        return kind.model_validate(dict(request.query_params))
    except ValidationError as error:
        first = error.errors()[0]
        raise HTTPException(400, visible(": ".join([*map(str, first["loc"]), first["msg"]]))) from None
