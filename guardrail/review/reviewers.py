"""The people who may use a shared review page. They are in the queue's store, so every page sees a change at once."""

import secrets
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from guardrail._utils.arguments import named, require_strings
from guardrail._utils.lazy import LazyModule
from guardrail.review.cases import Reviewer
from guardrail.review.client import StoreClient
from guardrail.verdict import digest_of

if TYPE_CHECKING:
    from guardrail.review import store
else:
    store = LazyModule("guardrail.review.store")

_MAX_NAME_CHARACTERS = 200


def new_token() -> str:
    """Return 256 random bits. They cannot be guessed from their hash, so a plain SHA-256 is safe to store."""
    return secrets.token_urlsafe(32)


class Reviewers:
    """A queue's reviewers, as `queue.reviewers`. Any method raises `QueueError` if the store fails."""

    def __init__(self, client: StoreClient) -> None:
        self._client = client

    def add(self, name: str, *, scopes: Iterable[str | None] | Literal["all"]) -> str:
        """Add a reviewer, and return their token. Only its hash is stored.

        Args:
            name: Recorded with their decisions. With an identity header, it is the value that the proxy sends.
            scopes: The scopes whose cases they can read and decide, or "all". None stands for cases with no scope.

        Raises:
            ValueError: If the name is taken or not printable, or there are no scopes.
        """
        if not isinstance(name, str):
            raise TypeError(f"name must be a str, got {named(name)}")
        if not (0 < len(name) <= _MAX_NAME_CHARACTERS and name.isprintable() and name == name.strip()):
            raise ValueError(
                f"a reviewer's name is 1 to {_MAX_NAME_CHARACTERS} printable characters with no space at either end, "
                f"got {named(name)}"
            )
        reviewer, token = Reviewer(name=name, scopes=_checked(scopes)), new_token()
        with self._client.transaction(writes=True) as connection:
            if store.reviewers.find(connection, name=name):
                raise ValueError(f"{name} is already a reviewer; for other scopes or a new token, revoke them first")
            store.reviewers.add(connection, reviewer, digest_of(token))
        return token

    def revoke(self, name: str) -> None:
        """Remove a reviewer, from their next request on. Their decisions stay. Raise `ValueError` if there is none."""
        with self._client.transaction(writes=True) as connection:
            if not store.reviewers.remove(connection, name):
                raise ValueError(f"there is no reviewer {named(name)}")

    def all(self) -> list[Reviewer]:
        """Return the reviewers, by name."""
        with self._client.transaction() as connection:
            return store.reviewers.find(connection)

    def with_name(self, name: str) -> Reviewer | None:
        with self._client.transaction() as connection:
            return next(iter(store.reviewers.find(connection, name=name)), None)

    def with_token(self, token: str) -> Reviewer | None:
        with self._client.transaction() as connection:
            return next(iter(store.reviewers.find(connection, token_digest=digest_of(token))), None)


def _checked(scopes: Iterable[str | None] | Literal["all"]) -> tuple[str | None, ...] | None:
    if scopes == "all":
        return None
    if isinstance(scopes, str) or not isinstance(scopes, Iterable):
        raise TypeError(f"scopes must be a list of scopes, or 'all', got {named(scopes)}")
    if not (listed := tuple(dict.fromkeys(scopes))):
        raise ValueError("a reviewer needs at least one scope, or 'all'")
    for scope in listed:
        require_strings(scope=scope)
    return listed
