"""Build the page's application, and serve it."""

import mimetypes
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from guardrail.review.page import api, security, sign_in
from guardrail.review.queue import ReviewQueue
from guardrail.review.reviewers import new_token

_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Page:
    """A running review page."""

    url: str
    """Where it listens."""
    token: str = field(repr=False)
    """A program sends it as `Authorization: Bearer`. It is empty for a shared page."""

    @property
    def link(self) -> str:
        """The URL with the token, for a browser. The token is a fragment, so it reaches no server log or referrer."""
        return f"{self.url}/#{self.token}" if self.token else f"{self.url}/"


def create_app(
    queue: ReviewQueue,
    *,
    token: str | None = None,
    reviewer: str | None = None,
    url: str | None = None,
    identity_header: str | None = None,
    trusted_proxies: Sequence[str] = (),
) -> Starlette:
    """Return the page as an ASGI application. Give `token` for one person, or `url` to share it.

    Args:
        queue: The queue to review.
        token: The bearer token that every API request must carry.
        reviewer: The name under which that token's decisions are recorded.
        url: The address at which `queue.reviewers` open the page, through a proxy. Each uses their own token.
        identity_header: The header in which the proxy names the signed-in reviewer. Tokens are then not accepted.
        trusted_proxies: The addresses or networks from which that header is believed. The server must report the peer's
            own address, and not one from `X-Forwarded-For`.

    Raises:
        ValueError: If there is neither a token nor a URL, or the arguments do not go together.
    """
    if trusted_proxies and identity_header is None:
        raise ValueError("trusted proxies are only for an identity header; name the header too")
    if url is None:
        if identity_header is not None:
            raise ValueError("an identity header is for a shared page; give the page's URL too")
        if not token:
            raise ValueError("the review page needs a token")
        identify = sign_in.by_one_token(token, reviewer)
    elif token is not None or reviewer is not None:
        raise ValueError("a shared page takes no token or reviewer's name, as each reviewer has their own")
    elif identity_header is None:
        identify = sign_in.by_own_token(queue.reviewers)
    else:
        identify = sign_in.by_proxy_header(queue.reviewers, identity_header, trusted_proxies)
    mimetypes.add_type("text/javascript", ".js")  # Windows may say text/plain, which browsers refuse for a module
    routes = [
        Mount("/api", routes=api.routes(queue, identify)),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
    return Starlette(routes=routes, middleware=security.middleware(None if url is None else security.public_url(url)))


@contextmanager
def serving(
    queue: ReviewQueue,
    *,
    port: int = 0,
    reviewer: str | None = None,
    host: str = _LOOPBACK,
    url: str | None = None,
    identity_header: str | None = None,
    trusted_proxies: Sequence[str] = (),
) -> Iterator[Page]:
    """Serve the page from a thread until the block ends. Without `url`, it is on loopback and has one new token.

    `create_app` describes the other arguments.

    Args:
        queue: The queue to review.
        port: By default a free one.
        host: The address to listen on. Only a shared page can leave loopback.

    Yields:
        The page's URL and token.

    Raises:
        ValueError: If the arguments do not go together.
    """
    if url is None and host not in security.LOOPBACK_HOSTS:
        raise ValueError("only a shared page can listen beyond 127.0.0.1; give the URL at which reviewers open it")
    token = new_token() if url is None else None
    app = create_app(
        queue, token=token, reviewer=reviewer, url=url, identity_header=identity_header, trusted_proxies=trusted_proxies
    )
    # No access log: a search holds screened text.
    server = uvicorn.Server(
        uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none", proxy_headers=False)
    )
    family, name = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    with socket.create_server((host, port), family=family) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or each answer waits 40 ms for an ACK
        thread = threading.Thread(target=server.run, args=([listener],), name="guardrail-page", daemon=True)
        page = Page(f"http://{name}:{listener.getsockname()[1]}", token or "")
        thread.start()
        try:
            yield page
        finally:
            server.should_exit = True
            thread.join()
