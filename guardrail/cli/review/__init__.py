"""`guardrail review`: work through the queue."""

from collections.abc import Callable

import typer

from guardrail.cli import common
from guardrail.cli.review import commands, exchange, page

_COMMANDS: dict[str, Callable[..., None]] = {
    "serve": page.serve,
    "list": commands.list_cases,
    "label": commands.label,
    "undo": commands.undo,
    "export": exchange.export_cases,
    "import": exchange.import_labels,
    "purge": commands.purge,
}
_REVIEWER_COMMANDS: dict[str, Callable[..., None]] = {
    "add": page.add_reviewer,
    "list": page.list_reviewers,
    "revoke": page.revoke_reviewer,
}

app = typer.Typer(help="Work through the review queue.", no_args_is_help=True)
for name, command in _COMMANDS.items():
    app.command(name)(common.errors_as_messages()(command))

reviewers = typer.Typer(help="Say who may use a shared page.", no_args_is_help=True)
for name, command in _REVIEWER_COMMANDS.items():
    reviewers.command(name)(common.errors_as_messages()(command))
app.add_typer(reviewers, name="reviewers")
