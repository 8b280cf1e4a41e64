"""Check each request's host and origin, and set the browser's security headers."""

from pydantic import AnyHttpUrl, ValidationError
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

LOOPBACK_HOSTS = "127.0.0.1", "localhost"
_FOREIGN = "the request came from another address than the page's own"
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


def public_url(url: str) -> AnyHttpUrl:
    """Parse the address at which reviewers open a shared page. Raise `ValueError` unless it is safe for tokens."""
    try:
        parsed = AnyHttpUrl(url)
    except ValidationError:
        parsed = None
    # The URL is not quoted, as it may hold a password.
    if not parsed or parsed.username or parsed.password or parsed.query or parsed.fragment or "*" in str(parsed.host):
        raise ValueError("the page's URL must be like https://review.example.com, with no user, query or wildcard")
    if parsed.scheme != "https" and parsed.host not in LOOPBACK_HOSTS:
        raise ValueError("the page's URL must start with https://, or tokens and cases would travel unencrypted")
    return parsed


def middleware(url: AnyHttpUrl | None) -> list[Middleware]:
    """Return the checks for a page on loopback, which may also be reached at a public URL."""
    hosts = [*LOOPBACK_HOSTS, *([str(url.host)] if url else [])]
    public_origin = url and "/".join(str(url).split("/")[:3])

    async def same_origin_only(request: Request, call_next: RequestResponseEndpoint) -> Response:
        own = public_origin or f"http://{request.headers['host']}"
        # A proxy may sign in by cookie, which a browser sends with other sites' requests too. They may only link here.
        is_link = request.headers.get("sec-fetch-dest") == "document" and "/api/" not in request.url.path
        is_from_elsewhere = request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        is_foreign = request.headers.get("origin", own) != own or (is_from_elsewhere and not is_link)
        response = PlainTextResponse(_FOREIGN, 403) if is_foreign else await call_next(request)
        response.headers.update(_HEADERS)
        return response

    return [
        # Against DNS rebinding. Any port will do, so that a tunnel works.
        Middleware(TrustedHostMiddleware, allowed_hosts=hosts, www_redirect=False),
        Middleware(BaseHTTPMiddleware, dispatch=same_origin_only),
    ]
