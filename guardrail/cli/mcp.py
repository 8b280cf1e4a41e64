"""`guardrail mcp`: a proxy between an MCP client and a server."""

import logging
from typing import Annotated

import typer

from guardrail._utils.extras import needing
from guardrail.cli import common
from guardrail.guard import Guard
from guardrail.review import ReviewQueue


def mcp(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="The command that starts the server.")
    ] = None,
    url: Annotated[str | None, typer.Option(help="A remote server's Streamable HTTP endpoint.")] = None,
    header: Annotated[
        list[str] | None,
        typer.Option(metavar="'NAME: VALUE'", help="A header for --url. $VARIABLE is read from the environment."),
    ] = None,
    scope: Annotated[str | None, typer.Option(help="The tenant that the cases belong to.")] = None,
    subject: Annotated[str | None, typer.Option(help="The end user that the cases belong to.")] = None,
    model: common.ModelOption = None,
    policy: common.PolicyOption = None,
    queue: common.QueueOption = None,
) -> None:
    """Stand between an MCP client and a server, and withhold the server's poisoned tools and results."""
    if bool(command) == bool(url):
        raise ValueError("give either a server's command, as in `guardrail mcp -- COMMAND`, or its --url")
    if header and not url:
        raise ValueError("--header needs --url")
    with needing("mcp"):
        from guardrail.serving.mcp import remote, session, transports
        from guardrail.serving.mcp.screening import MessageScreen

    server = remote.connect(url, remote.parse_headers(header or ())) if url else transports.start(command or [])
    logging.basicConfig(format="guardrail: %(message)s")
    # The SDK's logs quote what a server sends, and some clients show a server's log to their model.
    logging.getLogger("mcp").setLevel(logging.CRITICAL + 1)
    with transports.own_standard_streams() as client, ReviewQueue(queue) as cases:
        guard = Guard(model=model, policy=policy, queue=cases)
        common.complain(f"the review queue is at {cases.location}")
        session.run(MessageScreen(guard, scope, subject), client, server)
