"""Run the proxy for one connection, and end it cleanly whichever side stops first."""

import signal
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, nullcontext

import anyio

from guardrail.serving.mcp.proxy import Proxy
from guardrail.serving.mcp.screening import MessageScreen
from guardrail.serving.mcp.transports import Connection

_LAST_ANSWERS_SECONDS = 10.0


def run(screen: MessageScreen, client: Connection, server: Connection) -> None:
    """Relay messages until the client closes or a signal arrives, then stop the server.

    Raises:
        ConnectionError: If the server ends or fails first. The client's open requests get an error.
    """
    if problem := anyio.run(_connect, screen, client, server):
        raise ConnectionError(problem)


async def _connect(screen: MessageScreen, client: Connection, server: Connection) -> str | None:
    async with client as client_peer:
        proxy, problem, has_relayed = None, None, False
        try:
            # The server runs in a process group of its own, so it would outlive a proxy that a signal simply killed.
            with _stop_signals() as signals:
                async with server as server_peer:
                    proxy = Proxy(screen, client_peer, server_peer)
                    problem, has_relayed = await _relay(proxy, signals), True
        except Exception as error:  # noqa: BLE001 (the transports raise their libraries' own errors, in groups)
            if not has_relayed:  # a transport may also complain of a late message while it closes
                problem = f"the connection to the MCP server failed: {_describe(error)}"
        if proxy is not None:
            await proxy.fail_open_requests()
    return problem


async def _relay(proxy: Proxy, signals: AsyncIterator[signal.Signals] | None) -> str | None:
    """Return what went wrong, or None if the client or a signal ended the connection."""
    problem, client_is_open = None, True

    async def from_client() -> None:
        nonlocal client_is_open
        await proxy.relay_from_client()
        client_is_open = False
        with anyio.move_on_after(_LAST_ANSWERS_SECONDS):
            await proxy.wait_for_answers()
        tasks.cancel_scope.cancel()

    async def from_server() -> None:
        nonlocal problem
        await proxy.relay_from_server()
        problem = "the MCP server closed the connection" if client_is_open else None
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(from_client)
        tasks.start_soon(from_server)
        if signals is not None:
            await anext(signals)
            tasks.cancel_scope.cancel()
    return problem


def _stop_signals() -> AbstractContextManager[AsyncIterator[signal.Signals] | None]:
    if sys.platform == "win32":  # there, the SDK ties the server's life to the proxy's
        return nullcontext()
    return anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def _describe(error: BaseException) -> str:
    """Name an error without its message, which can quote a URL with a key in it, or the server's text."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return f"HTTP status {status}"
    return (error.strerror if isinstance(error, OSError) else None) or type(error).__name__
