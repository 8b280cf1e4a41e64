"""The service's routes."""

import logging
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version
from typing import Any

from cachetools import TTLCache, cached
from fastapi import FastAPI, HTTPException, Request, Response, Security
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST

from guardrail.guard import Guard, Health
from guardrail.serving.http import litellm, schemas
from guardrail.serving.http.access import Access
from guardrail.serving.http.lanes import Lane
from guardrail.serving.http.metrics import Metrics
from guardrail.serving.http.requests import RequestHandler

logger = logging.getLogger("guardrail")

_HEALTH_SECONDS = 1.0  # anyone may ask, and each answer costs a write to the store
_DESCRIPTION = """Screens text for prompt injection before a language model reads it.

A screened text gets status 200, whatever its verdict. After any other status, keep the text from the model."""
_BEARER = Security(HTTPBearer(auto_error=False))  # only for the OpenAPI page: `Access` checks the tokens
_ACCESS_ERRORS = {401: "The token is missing or wrong.", 403: "The token's scope or the Host header is refused."}
_REQUEST_ERRORS = {
    400: "The body is not JSON.",
    408: "The body arrived too slowly.",
    413: "The body is too large.",
    415: "The content type is not application/json.",
    422: "A field is missing, unknown or malformed.",
    503: "The service is overloaded. Try again after Retry-After seconds.",
}


def create_app(guard: Guard, metrics: Metrics, access: Access, lanes: Sequence[Lane], max_body_bytes: int) -> FastAPI:
    """Return the service as an ASGI application. At shutdown it finishes its work and closes the guard's queue."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        for lane in lanes:
            lane.close()
        guard.queue.close()

    app = FastAPIOffline(  # it serves the OpenAPI page's scripts itself
        title="langchain-guardrail",
        version=version("langchain-guardrail"),
        description=_DESCRIPTION,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        lifespan=lifespan,
    )
    _add_screening_routes(app, guard, RequestHandler(access, lanes, max_body_bytes, metrics))
    _add_monitoring_routes(app, guard, metrics, access)
    return app


def _add_screening_routes(app: FastAPI, guard: Guard, handler: RequestHandler) -> None:
    async def check(body: schemas.CheckRequest) -> dict[str, Any]:
        """Screen one text."""
        return schemas.verdict_fields(await guard.acheck(**vars(body)))

    async def check_messages(body: schemas.MessagesRequest) -> dict[str, Any]:
        """Screen a request to OpenAI or Anthropic, and return it as it may be sent."""
        with _malformed_as_422():
            result = await guard.acheck_messages(**vars(body))
        return vars(result) | {"verdicts": list(map(schemas.verdict_fields, result.verdicts))}

    async def check_call(body: schemas.CallRequest) -> dict[str, Any]:
        """Check a tool call before it runs. It is escalated if it follows a request in untrusted text."""
        with _malformed_as_422():
            return schemas.verdict_fields(await guard.acheck_call(**vars(body)))

    async def litellm_guardrail(body: litellm.LiteLLMRequest) -> dict[str, Any]:
        """LiteLLM's generic guardrail API."""
        with _malformed_as_422():
            return await litellm.answer(guard, body)

    for path, endpoint, answer in (
        ("/v1/check", check, schemas.VerdictAnswer),
        ("/v1/messages", check_messages, schemas.MessagesAnswer),
        ("/v1/call", check_call, schemas.VerdictAnswer),
        (litellm.PATH, litellm_guardrail, litellm.LiteLLMAnswer),
    ):
        app.router.add_api_route(
            path,
            endpoint,
            methods=["POST"],
            response_model=answer,
            responses=_documented(_ACCESS_ERRORS | _REQUEST_ERRORS),
            dependencies=[_BEARER],
            route_class_override=handler.route_class(),
        )


def _add_monitoring_routes(app: FastAPI, guard: Guard, metrics: Metrics, access: Access) -> None:
    # Both wait for the store, in FastAPI's own threads, which screening does not use.
    @cached(TTLCache(1, _HEALTH_SECONDS), condition=threading.Condition())
    def recent_health() -> Health:
        health = guard.health()
        if health.queue and health.queue.problem:
            logger.error("not ready: %s", health.queue.problem)
        return health

    not_ready = {"model": schemas.HealthAnswer, "description": "An escalation cannot be stored, and would be blocked."}

    @app.get("/healthz", response_model=schemas.HealthAnswer, responses={503: not_ready})
    def health() -> Response:
        """Tell whether the service is ready. This needs no token."""
        found = recent_health()
        return JSONResponse(found.model_dump(exclude={"queue"}), 200 if found.ok else 503)

    @app.get(
        "/metrics", response_class=PlainTextResponse, responses=_documented(_ACCESS_ERRORS), dependencies=[_BEARER]
    )
    def prometheus_metrics(request: Request) -> Response:
        """Return the metrics of all workers, for Prometheus."""
        if access.scope_of(request.headers) is not None:
            raise HTTPException(403, "the metrics cover every scope, so they need a token that is bound to none")
        return Response(metrics.render(), media_type=CONTENT_TYPE_LATEST)


def _documented(errors: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    content = {"application/json": {"schema": schemas.ErrorAnswer.model_json_schema()}}
    return {status: {"description": description, "content": content} for status, description in errors.items()}


@contextmanager
def _malformed_as_422() -> Iterator[None]:
    """The guard raises these for a malformed conversation. Their messages say where, and never quote the text."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise HTTPException(422, str(error)) from None
