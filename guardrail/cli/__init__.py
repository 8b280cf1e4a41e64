"""The `guardrail` command."""

import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from guardrail.cli import common, review
from guardrail.cli.calibrate import calibrate
from guardrail.cli.compare import compare
from guardrail.cli.diagnose import diagnose
from guardrail.cli.evaluate import evaluate
from guardrail.cli.explain import explain
from guardrail.cli.mcp import mcp
from guardrail.cli.rank import rank
from guardrail.cli.scan import scan
from guardrail.cli.serve import serve
from guardrail.cli.study import study
from guardrail.cli.train import train
from guardrail.model import Model

app = typer.Typer(
    help="Screen text for prompt injection and jailbreaks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which hold screened text
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"langchain-guardrail {version('langchain-guardrail')}, model {Model.shipped().id}")
        raise typer.Exit


@app.callback()
def _start(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the release and model.")] = False,
) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # escape what the terminal cannot show
        sys.stdout.reconfigure(errors="backslashreplace")


for command in (scan, explain, serve, train, evaluate, calibrate, compare, diagnose, rank, study):
    app.command()(common.errors_as_messages()(command))
# Options after the server's command are the server's own, even without "--".
app.command(context_settings={"allow_interspersed_args": False})(common.errors_as_messages()(mcp))
app.add_typer(review.app, name="review")
