"""Connect to a remote server, with the SDK's Streamable HTTP transport."""

import logging
import os
import re
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from importlib.metadata import version
from string import Template
from typing import Any
from urllib.parse import urlsplit

from cachetools import FIFOCache
from mcp.client.streamable_http import create_mcp_http_client, streamable_http_client
from mcp.shared.message import ClientMessageMetadata

from guardrail.conversation.extraction import string_at
from guardrail.serving.mcp.extraction import Fields
from guardrail.serving.mcp.proxy import Peer
from guardrail.serving.mcp.transports import Connection, StreamPeer

logger = logging.getLogger("guardrail")

_IS_SDK_1 = version("mcp").startswith("1.")
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([ -~]*)", re.ASCII)
_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_MAX_EVENT_BYTES = 64_000_000  # the SDK's default is below the size of a screenshot
_MAX_TOOLS = 10_000


def parse_headers(lines: Iterable[str]) -> dict[str, str]:
    """Parse `NAME: VALUE` lines, and fill in environment variables. A ValueError never quotes a value."""
    headers = {}
    for line in lines:
        try:
            found = _HEADER.fullmatch(Template(line).substitute(os.environ).strip())
        except KeyError as error:
            raise ValueError(f"--header uses the variable {error.args[0]}, which is not set") from None
        except ValueError:
            raise ValueError("--header has a $ that starts no variable; write $$ for a dollar sign") from None
        if not found:
            raise ValueError("--header must be 'NAME: VALUE', in ASCII and on one line")
        headers[found[1]] = found[2]
    return headers


def connect(url: str, headers: Mapping[str, str]) -> Connection:
    """Return a connection to a server. Raises ValueError if the URL is not one of HTTP."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("--url must start with https:// or http://, and name a host")
    return _connection(url, headers)


@asynccontextmanager
async def _connection(url: str, headers: Mapping[str, str]) -> AsyncIterator[Peer]:
    options = {} if _IS_SDK_1 else {"max_sse_event_size": _MAX_EVENT_BYTES}
    client = create_mcp_http_client(dict(headers))
    client.event_hooks["response"].append(_log_refusal)
    async with client, streamable_http_client(url, http_client=client, **options) as (incoming, outgoing, *_):
        yield (_Sdk1Peer if _IS_SDK_1 else _Sdk2Peer)("server", incoming, outgoing)


async def _log_refusal(response: Any) -> None:
    """The error that the SDK gives the client does not say that credentials are the cause."""
    if response.status_code in (401, 403):
        logger.warning("the server answered with HTTP status %d; check --header", response.status_code)


class _Sdk1Peer(StreamPeer):
    # SDK 1 predates protocol 2026-07-28. A client that is refused this request falls back to the handshake.
    unsupported_methods = frozenset({"server/discover"})


class _Sdk2Peer(StreamPeer):
    """Adds the headers that repeat parts of a message. In SDK 2, the transport leaves that to its caller."""

    def __init__(self, name: str, incoming: Any, outgoing: Any) -> None:
        super().__init__(name, incoming, outgoing)
        self._version = ""
        self._schemas: FIFOCache[str, Any] = FIFOCache(_MAX_TOOLS)

    async def messages(self) -> AsyncIterator[Fields]:
        async for message in super().messages():
            result = message.get("result", {})
            if "serverInfo" in result and re.fullmatch(r"[\w.-]+", string_at(result, "protocolVersion"), re.ASCII):
                self._version = result["protocolVersion"]
            for tool in result["tools"] if isinstance(result.get("tools"), list) else ():
                if isinstance(tool, Mapping):
                    self._schemas[string_at(tool, "name")] = tool.get("inputSchema")
            yield message

    async def send(self, message: Fields, metadata: Any = None) -> None:
        await super().send(message, ClientMessageMetadata(headers=self._headers(message)))

    def _headers(self, message: Fields) -> dict[str, str]:
        from mcp.shared import inbound

        method, params = string_at(message, "method"), message.get("params") or {}
        stated = string_at(params["_meta"], _VERSION_KEY) if isinstance(params.get("_meta"), Mapping) else ""
        if not stated:  # before protocol 2026-07-28, a handshake sets the version
            is_known = self._version and method != "initialize"
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: self._version} if is_known else {}
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: stated, inbound.MCP_METHOD_HEADER: method}
        if name := string_at(params, inbound.NAME_BEARING_METHODS.get(method, "")):
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
        schema = self._schemas.get(name) if method == "tools/call" else None
        if schema and inbound.find_invalid_x_mcp_header(schema) is None:
            headers |= inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), params.get("arguments") or {})
        return headers
