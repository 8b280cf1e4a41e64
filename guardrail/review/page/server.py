"""Build the page's application, and serve it on loopback."""

import mimetypes
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from guardrail.review.page import api, security
from guardrail.review.queue import ReviewQueue

_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Page:
    """A running review page."""

    url: str
    token: str = field(repr=False)
    """A program sends it as `Authorization: Bearer`."""

    @property
    def link(self) -> str:
        """The URL with the token, for a browser. The token is a fragment, so it reaches no server log or referrer."""
        return f"{self.url}/#{self.token}"


def create_app(queue: ReviewQueue, *, token: str, reviewer: str | None = None) -> Starlette:
    """Return the page as an ASGI application.

    Args:
        queue: The queue to review.
        token: The bearer token that every API request must carry.
        reviewer: The name under which decisions are recorded.

    Raises:
        ValueError: If the token is empty.
    """
    if not token:
        raise ValueError("the review page needs a token")
    mimetypes.add_type("text/javascript", ".js")  # Windows may say text/plain, which browsers refuse for a module
    routes = [
        Mount("/api", routes=api.Api(queue, reviewer).routes(), middleware=[Middleware(security.RequireToken, token)]),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
    return Starlette(routes=routes, middleware=security.MIDDLEWARE)


@contextmanager
def serving(queue: ReviewQueue, *, port: int = 0, reviewer: str | None = None) -> Iterator[Page]:
    """Serve the page on 127.0.0.1 from a thread, with a new token, until the block ends.

    Args:
        queue: The queue to review.
        port: By default a free one.
        reviewer: The name under which decisions are recorded.

    Yields:
        The page's URL and token.
    """
    token = secrets.token_urlsafe(32)
    app = create_app(queue, token=token, reviewer=reviewer)
    # No access log: a search holds screened text.
    server = uvicorn.Server(
        uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none", proxy_headers=False)
    )
    with socket.create_server((_LOOPBACK, port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or each answer waits 40 ms for an ACK
        thread = threading.Thread(target=server.run, args=([listener],), name="guardrail-page", daemon=True)
        page = Page(f"http://{_LOOPBACK}:{listener.getsockname()[1]}", token)
        thread.start()
        try:
            yield page
        finally:
            server.should_exit = True
            thread.join()
