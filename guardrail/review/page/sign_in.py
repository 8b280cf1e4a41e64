"""Find out who sent a request: by the page's one token, by a reviewer's own token, or from a trusted proxy.

A token is sent in a header. A browser would send a cookie to every other port of the host too.
"""

import ipaddress
import re
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import Request

from guardrail.review.cases import Reviewer
from guardrail.review.reviewers import Reviewers
from guardrail.review.views.markup import visible

SignIn = Callable[[Request], Reviewer]
"""Returns a request's reviewer, or raises `HTTPException`."""


def by_one_token(token: str, name: str | None) -> SignIn:
    """Whoever has the token reviews every scope, under one name."""

    def sign_in(request: Request) -> Reviewer:
        if not secrets.compare_digest(_token_of(request).encode(), token.encode()):
            raise _bad_token("open the link that guardrail review serve printed, which changes at each start")
        return Reviewer(name=name)

    return sign_in


def by_own_token(reviewers: Reviewers) -> SignIn:
    def sign_in(request: Request) -> Reviewer:
        if not ((token := _token_of(request)) and (reviewer := reviewers.with_token(token))):
            raise _bad_token("open your own link, and if it has been revoked, ask for a new one")
        return reviewer

    return sign_in


def by_proxy_header(reviewers: Reviewers, header: str, proxies: Sequence[str]) -> SignIn:
    """A proxy signs people in, and names them in a header. Raise `ValueError` for a bad header name or address."""
    if not re.fullmatch("[A-Za-z0-9_-]+", header):
        raise ValueError(f"the identity header must be a name such as X-Forwarded-Email, got {visible(header)!r}")
    if isinstance(proxies, str) or not proxies:
        raise ValueError("an identity header needs a list of trusted proxies, as anyone else could send it too")
    networks = [ipaddress.ip_network(proxy) for proxy in proxies]
    if any(network.prefixlen == 0 for network in networks):
        raise ValueError("a trusted proxy cannot be every address; give the proxy's own address or network")

    def is_trusted(request: Request) -> bool:
        with suppress(ValueError):
            address = ipaddress.ip_address(request.client.host if request.client else "")
            return any((getattr(address, "ipv4_mapped", None) or address) in network for network in networks)
        return False

    def sign_in(request: Request) -> Reviewer:
        if not is_trusted(request):
            raise HTTPException(403, "the request did not come through a trusted proxy")
        # Two values mean that the proxy added its own to one from the browser.
        if len(values := request.headers.getlist(header)) != 1:
            raise HTTPException(403, "the proxy did not name exactly one reviewer")
        name = values[0].encode("latin-1").decode(errors="surrogateescape")  # proxies send UTF-8
        if (reviewer := reviewers.with_name(name)) is None:
            raise HTTPException(403, f"the name {visible(name)} is not among this queue's reviewers")
        return reviewer

    return sign_in


def _token_of(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token if scheme == "Bearer" else ""


def _bad_token(advice: str) -> HTTPException:
    return HTTPException(401, f"the token is missing or wrong; {advice}", {"WWW-Authenticate": "Bearer"})
