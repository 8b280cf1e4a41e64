"""Relay JSON-RPC messages between a client and a server. Everything from the server is screened, in order."""

import logging
from collections.abc import AsyncIterator
from typing import Any, Protocol

import anyio
from cachetools import FIFOCache

from guardrail.serving.mcp.extraction import Fields
from guardrail.serving.mcp.screening import INTERNAL_ERROR, INVALID_PARAMS, MessageScreen, error_message

logger = logging.getLogger("guardrail")

_CONNECTION_CLOSED, _METHOD_NOT_FOUND = -32000, -32601
_MAX_CANCELLED = 1_000
_POLL_SECONDS = 0.02
_UNSCREENED = "A safety check failed, so this message was withheld."


class Peer(Protocol):
    """One end of the connection."""

    unsupported_methods: frozenset[str]
    """The requests that its transport cannot carry."""

    def messages(self) -> AsyncIterator[Fields]:
        """Yield the peer's messages until it closes. Each is a valid request, notification, result or error."""

    async def send(self, message: Fields) -> None:
        """Send a message. It is dropped if the peer has closed."""


class Proxy:
    """One client's connection to one server."""

    def __init__(self, screen: MessageScreen, client: Peer, server: Peer) -> None:
        self._screen, self._client, self._server = screen, client, server
        self._open: dict[Any, Fields] = {}
        """The client's requests that await an answer, by id."""
        self._cancelled: FIFOCache[Any, Fields] = FIFOCache(_MAX_CANCELLED)
        """A server may still answer these, but need not."""

    async def relay_from_client(self) -> None:
        """Relay the client's messages until it closes."""
        async for message in self._client.messages():
            if "method" in message and "id" in message:
                if refusal := self._refusal(message):
                    await self._client.send(refusal)
                    continue
                self._open[message["id"]] = message
            elif message.get("method") == "notifications/cancelled":
                id_ = (message.get("params") or {}).get("requestId")
                if isinstance(id_, str | int) and id_ in self._open:
                    self._cancelled[id_] = self._open.pop(id_)
            await self._server.send(message)

    async def relay_from_server(self) -> None:
        """Screen and relay the server's messages until it closes."""
        async for message in self._server.messages():
            await (self._relay_request(message) if "method" in message else self._relay_response(message))

    async def wait_for_answers(self) -> None:
        while self._open:
            await anyio.sleep(_POLL_SECONDS)

    async def fail_open_requests(self) -> None:
        """Tell the client that its requests will get no answer."""
        while self._open:
            id_, _ = self._open.popitem()
            await self._client.send(error_message(id_, _CONNECTION_CLOSED, "The connection to the MCP server ended."))

    def _refusal(self, request: Fields) -> Fields | None:
        """Return the error for a client's request that must not reach the server."""
        if self._screen.calls_hidden_tool(request):
            return error_message(request["id"], INVALID_PARAMS, "This tool was withheld by a safety check.")
        if request["method"] in self._server.unsupported_methods:
            return error_message(request["id"], _METHOD_NOT_FOUND, "Method not found")
        return None

    async def _relay_response(self, response: Fields) -> None:
        id_ = response.get("id")
        # A client may match ids loosely, such as "1" with 1, so a response that matches none here must not reach it.
        if (request := self._open.get(id_) or self._cancelled.pop(id_, None)) is None:
            logger.warning("dropped a response from the server that answers no request")
            return
        try:
            response = await self._screen.response(response, request)
        except Exception as error:  # noqa: BLE001 (whatever went wrong, the message was not screened)
            logger.error("screening a response failed with %s", type(error).__name__)
            response = error_message(id_, INTERNAL_ERROR, _UNSCREENED)
        await self._client.send(response)
        # Only now, or the proxy could end before its last answer is sent. The client may have reused the id already.
        if self._open.get(id_) is request:
            del self._open[id_]

    async def _relay_request(self, message: Fields) -> None:
        """Relay a request or a notification. A flagged request gets an error, so that the server does not wait."""
        try:
            refusal = await self._screen.refusal(message)
        except Exception as error:  # noqa: BLE001 (as above)
            logger.error("screening a message failed with %s", type(error).__name__)
            refusal = _UNSCREENED
        if refusal is None:
            await self._client.send(message)
        elif "id" in message:
            await self._server.send(error_message(message["id"], INVALID_PARAMS, refusal))
