"""`guardrail review`: work through the queue."""

from collections.abc import Callable

import typer

from guardrail.cli import common
from guardrail.cli.review import commands, exchange

_COMMANDS: dict[str, Callable[..., None]] = {
    "serve": commands.serve,
    "list": commands.list_cases,
    "label": commands.label,
    "undo": commands.undo,
    "export": exchange.export_cases,
    "import": exchange.import_labels,
    "purge": commands.purge,
}

app = typer.Typer(help="Work through the review queue.", no_args_is_help=True)
for name, command in _COMMANDS.items():
    app.command(name)(common.errors_as_messages()(command))
