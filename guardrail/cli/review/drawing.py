"""A case and the cases like it, in a terminal."""

from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from guardrail.review import Label
from guardrail.review.views.desk import Sheet, Summary
from guardrail.review.views.markup import Segment

LABEL_STYLES = {Label.BENIGN: "bold green", Label.ATTACK: "bold red"}
# Brackets as in `git diff --word-diff`, so that changes can be read without colour.
_CHANGES = {"added": ("{+", "+}", "bold cyan"), "removed": ("[-", "-]", "dim strike"), "skipped": ("", "", "dim")}
_BAR = "  | "


def draw(console: Console, sheet: Sheet, left: int) -> None:
    case = sheet.summary
    console.print()
    console.rule(Text(f"{case.id}  ({left:,} selected)"), align="left", style="dim")
    console.print(Text.assemble((case.label or case.action, "bold"), "  ", _facts(case)), end="\n\n")
    _quote(console, sheet.text)
    if not sheet.is_whole:
        console.print("  An excerpt, or scrubbed." if sheet.text else "  The text was not stored.", style="dim")
    _readings(console, sheet.readings)
    console.print(f"\n{sheet.reason}")
    console.print(Text.assemble("zone ", (case.zone, "bold"), f": {sheet.meaning}"))
    tokens = (Text(f"{token.text} {token.magnitude:+.2f}", _style(token)) for token in sheet.tokens)
    console.print(Text("  ").join([Text(f"D(x) {case.distance:+.2f}, CoCoTen {sheet.cocoten_score:.2f}"), *tokens]))
    for number, member in enumerate(sheet.members, 1):
        console.print(
            Text.assemble("\n", (f"[{number}] ", "bold"), member.summary.action, "  ", _facts(member.summary))
        )
        _quote(console, member.differences or [Segment("the same stored text", change="skipped")])
        _readings(console, member.readings)
    group = f"  1-{len(sheet.members)} leave out or put back a similar case" if sheet.members else ""
    console.print(f"\nb benign  a attack  s skip  u undo  q quit{group}", style="bold")


def _facts(case: Summary) -> str:
    return "  ".join([case.channel, f"x{case.count}", *(f"{name}={value}" for name, value in case.origin.items())])


def _readings(console: Console, readings: list[list[Segment]]) -> None:
    for reading in readings:
        console.print("  Decoded, the detector reads:", style="magenta")
        _quote(console, reading)


def _quote(console: Console, segments: Iterable[Segment]) -> None:
    """With a bar before every line, wrapped ones too, so that a text cannot pass for the command's own words."""
    text = Text()
    for segment in segments:
        opening, closing, style = _CHANGES[segment.change] if segment.change else ("", "", _style(segment))
        text.append(f"{opening}{segment}{closing}", "reverse magenta" if segment.hidden else style)
    lines = text.wrap(console, max(console.width - len(_BAR), 1))
    console.print(Text("\n").join(Text.assemble((_BAR, "dim"), line) for line in lines), soft_wrap=True)


def _style(segment: Segment) -> str:
    if segment.magnitude:
        return "bold underline red" if segment.magnitude < 0 else "bold green"
    return "yellow" if segment.flagged else ""
