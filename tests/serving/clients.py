"""The official MCP client, in either major version of the SDK."""

import os
import sys
from contextlib import asynccontextmanager

import mcp
import mcp.client.session

from tests.serving.parts import GUARDRAIL, model_option

IS_SDK_1 = not hasattr(mcp, "Client")
# After its own 10 seconds, which a start on a busy machine can take, SDK 2 would fall back to the old protocol.
mcp.client.session.DISCOVER_TIMEOUT_SECONDS = 120


def guarded(*arguments):
    """The command line of the proxy."""
    return [GUARDRAIL, "mcp", *model_option(), "--queue", "queue.db", *map(str, arguments)]


@asynccontextmanager
async def session_with(command, mode="legacy", **environment):
    """Yield a session. In SDK 2, the mode "auto" uses the newest protocol that the server has."""
    server = mcp.StdioServerParameters(
        command=str(command[0]), args=list(map(str, command[1:])), env=os.environ | environment
    )
    transport = mcp.stdio_client(server, errlog=sys.stderr)
    if IS_SDK_1:
        async with transport as streams, mcp.ClientSession(*streams) as session:
            await session.initialize()
            yield session
    else:
        async with mcp.Client(transport, mode=mode) as client:
            yield client.session


async def dumped(call):
    """Await a call, and return its result as it was sent, or the code and message of its error."""
    try:
        return (await call).model_dump(mode="json", by_alias=True, exclude_none=True)
    except Exception as error:
        if not hasattr(error, "error"):
            raise
        return {"code": error.error.code, "message": error.error.message}
