"""`guardrail explain`: which tokens decided."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from guardrail.cli import common
from guardrail.detectors.ldt.zones import FLIP_ZONES, MEANINGS
from guardrail.guard import Guard
from guardrail.io.documents import read_pieces
from guardrail.io.files import STANDARD_INPUT
from guardrail.text.characters import printable
from guardrail.verdict import Explanation, TokenEffect, Verdict

_STRONGEST_SHOWN = 5
_SLIGHT, _STRONG = 0.05, 0.3  # of the margin


def explain(
    text: Annotated[str | None, typer.Argument(help="By default, or as -, standard input.")] = None,
    file: Annotated[Path | None, typer.Option("--file", "-f", help="Read the text from this file.")] = None,
    encoding: common.EncodingOption = None,
    channel: common.ChannelOption = None,
    as_json: common.JsonOption = False,
    model: common.ModelOption = None,
    policy: common.PolicyOption = None,
) -> None:
    """Show the deciding passage of a text, each token coloured by its effect, and the zone. Nothing is queued."""
    if text is not None and file is not None:
        raise ValueError("give either a text or --file, not both")
    if text is None or text == "-":
        text = "".join(read_pieces(file or STANDARD_INPUT, encoding))
    elif os.path.isfile(text):  # noqa: PTH113 (Path.is_file raises on a long text)
        common.complain("this explains the file's name; for what is in the file, use --file")
    channel = common.channel_of(file or STANDARD_INPUT, channel)
    guard = Guard(model=model, policy=policy, queue=None)
    explanation = guard.explain(text, channel)
    verdict = guard.check(text, channel)
    if as_json:
        print(json.dumps({"action": verdict.would_action, **explanation.model_dump()}))
    else:
        _show(text, verdict, explanation)


def _show(text: str, verdict: Verdict, explanation: Explanation) -> None:
    # Imported here, to keep the other commands' start-up short.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(highlight=False)
    console.print(f"[bold]{verdict.would_action}[/]  {verdict.reason}")
    console.print(f"zone [bold]{explanation.zone}[/]: {MEANINGS[explanation.zone]}")
    console.print(
        f"D(x) {explanation.distance:+.2f} by the {explanation.stage} stage, CoCoTen {explanation.cocoten_score:.2f}\n"
    )
    if not explanation.tokens:
        return

    # Text objects, never markup: what is screened must not be able to style the terminal.
    passage, shown = Text(), explanation.tokens[0].start
    for token in explanation.tokens:
        passage.append("\n".join(map(printable, text[shown : token.start].split("\n"))))
        passage.append(printable(text[max(shown, token.start) : token.end]), _style(token))
        shown = token.end
    console.print(passage)
    console.print("\n[red]towards attack[/]  [green]towards benign[/]  [underline]flips the decision[/]\n")

    table = Table("token", "A(z,x)", "D(z,x)", "zone", box=None, pad_edge=False)
    for token in sorted(explanation.tokens, key=lambda token: -abs(token.magnitude))[:_STRONGEST_SHOWN]:
        name = Text(printable(token.text), _style(token))
        table.add_row(name, f"{token.magnitude:+.2f}", f"{token.distance:+.2f}", token.zone)
    console.print(table)


def _style(token: TokenEffect) -> str:
    styles = []
    if abs(token.magnitude) >= _SLIGHT:
        styles.append("red" if token.magnitude < 0 else "green")
    if abs(token.magnitude) >= _STRONG:
        styles.append("bold")
    if token.zone in FLIP_ZONES:
        styles.append("underline")
    return " ".join(styles)
