"""The SDK's stdio transports, as peers that exchange plain dictionaries. Both major versions of the SDK work."""

import json
import logging
import os
import shutil
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from typing import Any, BinaryIO

import anyio
import anyio.to_thread
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCMessage
from pydantic import TypeAdapter, ValidationError

from guardrail.serving.mcp.extraction import Fields
from guardrail.serving.mcp.proxy import Peer
from guardrail.serving.mcp.screening import INTERNAL_ERROR, error_message

logger = logging.getLogger("guardrail")

Connection = AbstractAsyncContextManager[Peer]
_MESSAGE: TypeAdapter[Any] = TypeAdapter(JSONRPCMessage)
# For each kind of message, the key that marks it and the keys that it may have. No other key is relayed.
_ENVELOPES = {"method": ("id", "method", "params"), "error": ("id", "error"), "result": ("id", "result")}


class StreamPeer:
    """A peer on a pair of the SDK's streams. `name` is for the log."""

    unsupported_methods = frozenset[str]()

    def __init__(self, name: str, incoming: Any, outgoing: Any) -> None:
        self._name, self._incoming, self._outgoing = name, incoming, outgoing

    async def messages(self) -> AsyncIterator[Fields]:
        with suppress(anyio.ClosedResourceError):
            async for item in self._incoming:
                if isinstance(item, Exception):
                    logger.warning("dropped a message from the %s that is not valid JSON-RPC", self._name)
                    if (id_ := _answered_id(item)) is not None:  # or its request would wait forever
                        yield error_message(id_, INTERNAL_ERROR, f"The {self._name}'s answer is not valid JSON-RPC.")
                else:
                    yield _envelope(getattr(item.message, "root", item.message))

    async def send(self, message: Fields, metadata: Any = None) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            await self._outgoing.send(SessionMessage(_MESSAGE.validate_python(message), metadata))


def start(command: Sequence[str]) -> Connection:
    """Return a connection that runs a server, and stops it at the end. Raises ValueError if it cannot be found."""
    if shutil.which(command[0]) is None:
        raise ValueError(f"cannot start the MCP server: there is no program {command[0]!r}; give its full path")
    return _server_process(command)


@contextmanager
def own_standard_streams() -> Iterator[Connection]:
    """Yield a connection to the client. Meanwhile, anything else that is printed goes to standard error."""
    sys.stdout.flush()
    # These are never closed: a thread may still be waiting to read when the process ends.
    source, sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        yield _client(source, sink)
    finally:
        sys.stdout.flush()
        os.dup2(sink.fileno(), 1)


class _StandardStreams:
    """Lines for the SDK's transport. With its own reader, the proxy could not end before its client does."""

    def __init__(self, source: BinaryIO, sink: BinaryIO) -> None:
        self._source, self._sink = source, sink
        self._reading = anyio.CancelScope()

    async def __aiter__(self) -> AsyncIterator[str]:
        while line := await self._read_line():
            if line.strip():
                yield line.decode(errors="replace")

    async def write(self, line: str) -> None:
        await anyio.to_thread.run_sync(self._write_line, line, abandon_on_cancel=True)

    async def flush(self) -> None:
        """`write` has done it."""

    def stop_reading(self) -> None:
        self._reading.cancel()

    async def _read_line(self) -> bytes:
        if not self._reading.cancel_called:
            with anyio.CancelScope() as self._reading:
                return await anyio.to_thread.run_sync(self._source.readline, abandon_on_cancel=True)
        return b""

    def _write_line(self, line: str) -> None:
        with suppress(BrokenPipeError):  # the client has gone, and the end of its input will say so
            self._sink.write(line.encode())
            self._sink.flush()


@asynccontextmanager
async def _client(source: BinaryIO, sink: BinaryIO) -> AsyncIterator[Peer]:
    streams = _StandardStreams(source, sink)
    async with stdio_server(streams, streams) as (incoming, outgoing), outgoing:
        try:
            yield StreamPeer("client", incoming, outgoing)
        finally:
            streams.stop_reading()


@asynccontextmanager
async def _server_process(command: Sequence[str]) -> AsyncIterator[Peer]:
    # The client set the environment for the server. The guard's own variables can hold the queue's password.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GUARDRAIL_")}
    parameters = StdioServerParameters(
        command=command[0], args=list(command[1:]), env=environment, encoding_error_handler="replace"
    )
    async with stdio_client(parameters) as streams:
        yield StreamPeer("server", *streams)


def _answered_id(error: Exception) -> str | int | None:
    """Return the id of an answer that the SDK could not read, such as one with half of a surrogate pair."""
    for problem in error.errors() if isinstance(error, ValidationError) else ():
        message = problem["input"]
        if problem["type"] == "json_invalid":
            with suppress(ValueError, RecursionError):
                message = json.loads(message)
        if isinstance(message, dict) and "jsonrpc" in message and "method" not in message:
            return message["id"] if type(message.get("id")) in (str, int) else None
    return None


def _envelope(message: Any) -> Fields:
    kind = next(key for key in _ENVELOPES if key in type(message).model_fields)
    keys = [key for key in _ENVELOPES[kind] if key in type(message).model_fields and key in message.model_fields_set]
    fields = {"jsonrpc": "2.0"} | {key: getattr(message, key) for key in keys}
    return fields | {"error": message.error.model_dump(exclude_unset=True)} if kind == "error" else fields
