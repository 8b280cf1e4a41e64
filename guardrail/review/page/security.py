"""Check each request's token, host and origin, and set the browser's security headers.

The token is sent in a header. A browser would send a cookie to every other port of localhost too.
"""

import secrets

from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class RequireToken:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._expected = f"Bearer {token}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not secrets.compare_digest(Request(scope).headers.get("authorization", "").encode(), self._expected):
            raise HTTPException(401, "the token is missing or wrong", {"WWW-Authenticate": "Bearer"})
        await self._app(scope, receive, send)


async def _same_origin_only(request: Request, call_next: RequestResponseEndpoint) -> Response:
    own = f"http://{request.headers['host']}"
    is_foreign = request.headers.get("origin", own) != own
    response = PlainTextResponse("Invalid origin header", 403) if is_foreign else await call_next(request)
    response.headers.update(_HEADERS)
    return response


MIDDLEWARE = [
    # Against DNS rebinding. Any port will do, so that a tunnel works.
    Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"]),
    Middleware(BaseHTTPMiddleware, dispatch=_same_origin_only),
]
