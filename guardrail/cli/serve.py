"""`guardrail serve`: the guard as an HTTP service."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from guardrail._utils.extras import needing
from guardrail.cli import common


def serve(
    host: Annotated[str, typer.Option(help="The address. Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="The port. With 0, a free one.")] = 8787,
    workers: Annotated[int, typer.Option(min=1, help="The number of processes. Use up to one for each core.")] = 1,
    tokens: Annotated[
        Path | None,
        typer.Option(help="A file with 'TOKEN' or 'TOKEN SCOPE' on each line. GUARDRAIL_TOKEN gives one token."),
    ] = None,
    max_body_bytes: Annotated[int, typer.Option(min=1, help="A larger request is refused.")] = 32_000_000,
    model: common.ModelOption = None,
    policy: common.PolicyOption = None,
    queue: common.QueueOption = None,
) -> None:
    """Screen texts and conversations over HTTP, for any language and for LiteLLM."""
    with needing("server"):
        from guardrail.serving.http import access, server

        for name in ("fastapi", "fastapi_offline", "prometheus_client"):  # only the workers import these
            if not find_spec(name):
                raise ModuleNotFoundError(name=name)

    known = access.read_tokens(tokens, os.environ.get(access.TOKEN_VARIABLE))
    server.serve(server.Service(max_body_bytes, model, policy, queue, known), host, port, workers)
