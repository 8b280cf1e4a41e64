"""Take a screening request from its headers to its answer.

FastAPI reads and parses a body before it checks credentials, and does so on the event loop. Here the token is checked
first, then the size and the room, and a large body is parsed in its lane. Every failure is an error status.
"""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NoReturn, get_type_hints

from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from guardrail._utils.arguments import named
from guardrail.serving.http.access import Access
from guardrail.serving.http.lanes import Lane
from guardrail.serving.http.metrics import Metrics
from guardrail.serving.http.schemas import RequestBody

logger = logging.getLogger("guardrail")

_BODY_SECONDS = 30.0
_MAX_PROBLEMS = 5
_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False)  # it escapes lone surrogates, as they arrived

Endpoint = Callable[[Any], Awaitable[dict[str, Any]]]


class RequestHandler:
    """Answers the requests of the screening routes, within one worker's limits."""

    def __init__(self, access: Access, lanes: Sequence[Lane], max_body_bytes: int, metrics: Metrics) -> None:
        self._access, self._lanes, self._max_body_bytes, self._metrics = access, lanes, max_body_bytes, metrics

    def route_class(self) -> type[APIRoute]:
        """Return a class of route that this object serves. Its endpoint takes only `body`, and returns a dictionary."""
        handle = self._handle

        class ScreeningRoute(APIRoute):
            def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
                path, endpoint, body_type = self.path, self.endpoint, get_type_hints(self.endpoint)["body"]
                return partial(handle, path, endpoint, body_type)

        return ScreeningRoute

    async def _handle(self, path: str, endpoint: Endpoint, body_type: type[RequestBody], request: Request) -> Response:
        started = time.perf_counter()
        try:
            scope = self._access.scope_of(request.headers)
            with ExitStack() as places:
                data, lane = await self._read(request, places)
                answer = await lane.run(lambda: _answer(endpoint, body_type, data, scope))
            response = Response(answer, media_type="application/json")
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
        except Exception as error:  # noqa: BLE001 (the server would log its message, which can quote the text)
            logger.error("%s failed with %s", path, type(error).__name__)
            response = JSONResponse({"detail": "the service failed, so nothing was screened"}, 500)
        self._metrics.count_request(path, response.status_code, time.perf_counter() - started)
        return response

    async def _read(self, request: Request, places: ExitStack) -> tuple[bytes, Lane]:
        """Return the body and its lane, in which `places` then holds a place."""
        # A browser asks before it sends this type to another site, so a web page cannot fill the queue.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HTTPException(415, "the body must be JSON, with the header 'Content-Type: application/json'")
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise HTTPException(415, "the body must not be compressed")
        lane = self._enter_lane(int(request.headers.get("content-length", 0)), places)
        chunks, size = [], 0
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for chunk in request.stream():
                    size += len(chunk)
                    if size > lane.max_bytes or size > self._max_body_bytes:  # a chunked body declares no length
                        lane = self._enter_lane(size, places)
                    chunks.append(chunk)
        except TimeoutError:
            raise HTTPException(408, f"the body did not arrive within {_BODY_SECONDS:.0f} seconds") from None
        except ClientDisconnect:
            raise HTTPException(400, "the connection closed before the end of the body") from None
        return b"".join(chunks), lane

    def _enter_lane(self, size: int, places: ExitStack) -> Lane:
        if size > self._max_body_bytes:
            raise HTTPException(413, f"the body is larger than the limit of {self._max_body_bytes:,} bytes")
        lane = next(lane for lane in self._lanes if size <= lane.max_bytes)
        places.enter_context(lane.place())
        return lane


async def _answer(endpoint: Endpoint, body_type: type[RequestBody], data: bytes, scope: str | None) -> str:
    body = _parse(data, body_type)
    if scope is not None:
        body.bind_to(scope)
    return _ENCODER.encode(await endpoint(body))


def _parse(data: bytes, body_type: type[RequestBody]) -> RequestBody:
    try:
        value = _DECODER.decode(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise HTTPException(400, f"the body is not UTF-8, at byte {error.start}") from None
    except RecursionError:
        raise HTTPException(400, "the body is nested too deeply") from None
    except ValueError as error:
        raise HTTPException(400, f"the body is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise HTTPException(422, "the body must be a JSON object")
    try:
        return body_type.model_validate(value)
    except ValidationError as error:
        problems = error.errors(include_input=False)[:_MAX_PROBLEMS]
        raise HTTPException(422, "; ".join(f"{_place(each['loc'])}: {each['msg']}" for each in problems)) from None


def _place(location: tuple[int | str, ...]) -> str:
    """Describe where a problem is. The name of an unknown field may be screened text, so a long one is not quoted."""
    return ".".join(str(key) if len(str(key)) <= 32 else named(key) for key in location) or "the body"


def _finite(digits: str) -> float:
    return number if abs(number := float(digits)) < float("inf") else _refuse_number(digits)


def _refuse_number(digits: str) -> NoReturn:
    raise ValueError(f"{named(digits)} is not a finite number")


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_refuse_number)
