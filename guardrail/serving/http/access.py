"""Decide who may use the service: the holder of a token, or without tokens any program on this machine."""

import hashlib
import ipaddress
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

TOKEN_VARIABLE = "GUARDRAIL_TOKEN"
_MIN_TOKEN_LENGTH = 16
_TOKEN = re.compile(r"[!-~]+")
_PORT = re.compile(r":\d+$")

Tokens = Mapping[str, str | None]
"""Each token, and the scope that it is bound to or None."""


class Access:
    """Checks the credentials of requests."""

    def __init__(self, tokens: Tokens) -> None:
        # A token is looked up by its hash, so the time that a lookup takes says nothing about any token.
        self._scopes = {_hashed(token): scope for token, scope in tokens.items()}

    def scope_of(self, headers: Headers) -> str | None:
        """Return the scope that the request's token is bound to, if any. Raises HTTPException if it may not pass."""
        if not self._scopes:
            # A web page can point its own name at 127.0.0.1, and a reverse proxy can expose a loopback port.
            if not _names_loopback(headers.get("host", "")):
                raise HTTPException(403, f"the Host header is not a loopback address; that needs {TOKEN_VARIABLE}")
            return None
        scheme, _, token = headers.get("authorization", "").partition(" ")
        key = _hashed(token.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", ""))
        if key not in self._scopes:
            advice = "send it as 'Authorization: Bearer TOKEN'"
            raise HTTPException(401, f"the token is missing or wrong; {advice}", {"WWW-Authenticate": "Bearer"})
        return self._scopes[key]


def read_tokens(path: Path | None, from_environment: str | None) -> Tokens:
    """Return the tokens in a file, and the one that the environment gives.

    Each line of the file is a token, then optionally a space and its scope. A line that starts with # is a comment.

    Raises:
        ValueError: If a token is weak or repeated, or the file has none. The error never quotes a token.
    """
    tokens: dict[str, str | None] = {}

    def add(where: str, token: str, scope: str | None = None) -> None:
        if len(token) < _MIN_TOKEN_LENGTH or not _TOKEN.fullmatch(token):
            rule = f"{_MIN_TOKEN_LENGTH} or more ASCII characters, and no spaces"
            raise ValueError(f"{where}: a token needs {rule}; `openssl rand -hex 32` makes one")
        if token in tokens:
            raise ValueError(f"{where}: this token is given twice")
        tokens[token] = scope

    if path is not None:
        for number, line in enumerate(map(str.strip, path.read_text(encoding="utf-8-sig").splitlines()), 1):
            if line and not line.startswith("#"):
                add(f"{path}, line {number}", *line.split(maxsplit=1))
        if not tokens:
            raise ValueError(f"{path} holds no tokens")
    if from_environment is not None:  # an empty value is a failed secret lookup, and must not turn tokens off
        add(TOKEN_VARIABLE, from_environment.strip())
    return tokens


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address.lower() == "localhost"


@lru_cache(maxsize=16)
def _names_loopback(host_header: str) -> bool:
    return is_loopback(_PORT.sub("", host_header).removeprefix("[").removesuffix("]"))


def _hashed(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
