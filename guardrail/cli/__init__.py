"""The `guardrail` command."""

import io
import sys

import typer

from guardrail.cli.explain import explain
from guardrail.cli.scan import scan

app = typer.Typer(
    help="Screen text for prompt injection and jailbreaks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which hold screened text
)


@app.callback()
def _escape_what_the_terminal_cannot_show() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


app.command()(scan)
app.command()(explain)
