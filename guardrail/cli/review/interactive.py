"""`guardrail review label` with no ids: go through the cases, one key for each decision."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import typer
from rich.console import Console
from rich.text import Text

from guardrail.review import Label, ReviewQueue, Selection, StaleError
from guardrail.review.cases import PENDING
from guardrail.review.views.case_view import CaseView, Order, Summary, case_view, listing, standing
from guardrail.review.views.markup import Segment

READING_SECONDS = 0.7
"""A terminal cannot tell a held key from a new press. This is longer than the usual wait before a key repeats."""
_LABEL_KEYS = {"b": Label.BENIGN, "a": Label.ATTACK}
_MEMBER_KEYS = "123456789"
_LABEL_STYLES = {Label.BENIGN: "bold green", Label.ATTACK: "bold red"}
# Brackets as in `git diff --word-diff`, so that changes can be read without colour.
_CHANGES = {"added": ("{+", "+}", "bold cyan"), "removed": ("[-", "-]", "dim strike"), "skipped": ("", "", "dim")}
_BAR = "  | "


class _Made(NamedTuple):
    """A decision that can be undone."""

    label: Label
    before: dict[str, int]
    """By id, each case's revision when it was decided."""
    expected: dict[str, int]
    """By id, each case's revision now, unless a colleague has changed it."""


def review_interactively(queue: ReviewQueue, selection: Selection, reviewer: str | None) -> None:
    """Show the selected cases one at a time, until the user quits. Raise `ValueError` if there is no terminal."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise ValueError("this needs a terminal; in a script, run `guardrail review label ID benign`")
    console = Console(highlight=False, markup=False, emoji=False)
    InteractiveReview(queue, selection, reviewer, console).run(typer.getchar)


class InteractiveReview:
    """The loop that shows a case and reads keys. `clock` returns seconds."""

    def __init__(
        self,
        queue: ReviewQueue,
        selection: Selection,
        reviewer: str | None,
        console: Console,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._queue, self._selection, self._reviewer = queue, selection, reviewer
        self._console, self._clock = console, clock
        self._is_pending = selection.status == "pending" and not (
            selection.label or selection.reference or selection.sampled
        )
        self._decisions: list[_Made] = []
        self._seen: set[str] = set()
        """Skipped cases, and decided ones that the selection still holds."""
        self._undone: list[str] = []
        self._left_out: set[str] = set()
        self._count = 0

    def run(self, next_key: Callable[[], str]) -> None:
        with suppress(KeyboardInterrupt, EOFError):
            while self._review_next(next_key):
                pass
        self._console.print(f"\n{self._count:,} decided, {self._queue.count():,} pending")

    def _review_next(self, next_key: Callable[[], str]) -> bool:
        """Show a case and act on the keys. Return False to quit."""
        view = self._next_view()
        if view is None:
            self._console.print("\nNothing more to review." + ("  u undo  q quit" if self._decisions else ""))
            if not self._decisions:
                return False
        else:
            _draw(self._console, view, self._queue.count(self._selection))
        members = dict(zip(_MEMBER_KEYS, view.members if view else (), strict=False))
        included = {number for number, member in members.items() if member.summary.id not in self._left_out}
        if len(included) < len(members):
            self._say_included(included)
        quiet_since = self._clock()
        while (key := next_key()) not in ("q", ""):
            if key == "u" and self._decisions:
                self._undo()
                return True
            if key in members:
                included ^= {key}
                self._left_out ^= {members[key].summary.id}
                self._say_included(included)
            elif view and key == "s":
                self._seen.update([view.summary.id], (member.summary.id for member in view.members))
                return True
            elif view and key in _LABEL_KEYS:
                waited, quiet_since = self._clock() - quiet_since, self._clock()
                if waited >= READING_SECONDS:
                    self._decide(view, [members[number].summary for number in sorted(included)], _LABEL_KEYS[key])
                    return True
                self._console.print("too fast: read the case, then press the key again", style="dim", end="\r")
        return False

    def _say_included(self, included: set[str]) -> None:
        self._console.print(f"with {', '.join(sorted(included))}" if included else "this case alone")

    def _next_view(self) -> CaseView | None:
        undone, self._undone = self._queue.find(self._undone), []
        if undone:
            return case_view(undone[0], undone[1:])
        # Grouping covers only the first cases, so fall back to the plain order.
        orders: tuple[Order, ...] = ("grouped", "work") if self._is_pending else ("work",)
        for order in orders:
            for case, similar, _ in listing(self._queue, self._selection, order, len(self._seen) + 1):
                if case.id not in self._seen:
                    fresh = [id_ for id_ in similar if id_ not in self._seen]
                    return case_view(case, self._queue.find(fresh[: len(_MEMBER_KEYS)]))
        return None

    def _decide(self, view: CaseView, members: list[Summary], label: Label) -> None:
        seen = {case.id: case.revision for case in (view.summary, *members)}
        ids = list(seen)
        with self._unless_stale():
            self._queue.resolve(ids, label, reviewer=self._reviewer, was=view.summary.label or PENDING, revisions=seen)
            self._decisions.append(_Made(label, seen, {id_: revision + 1 for id_, revision in seen.items()}))
            self._count += len(ids)
            if not self._is_pending:
                self._seen.update(ids)
            self._console.print(f"\n{label}: {len(ids)}", style=_LABEL_STYLES[label])

    def _undo(self) -> None:
        # If this one is refused, the earlier ones are forgotten: a second press must not undo one of them instead.
        (*earlier, last), self._decisions = self._decisions, []
        ids = list(last.expected)
        with self._unless_stale():
            self._queue.undo(ids, reviewer=self._reviewer, was=last.label, revisions=last.expected)
            for made in earlier:
                restored = (id_ for id_ in ids if made.expected.get(id_) == last.before[id_])
                made.expected.update({id_: last.expected[id_] + 1 for id_ in restored})
            self._decisions = earlier
            self._count -= len(ids)
            self._undone = ids
            self._console.print(f"\nundone: {len(ids)}")

    @contextmanager
    def _unless_stale(self) -> Iterator[None]:
        try:
            yield
        except StaleError as error:
            self._console.print(f"\n{error}", style="yellow")


def _draw(console: Console, view: CaseView, left: int) -> None:
    case = view.summary
    console.print()
    console.rule(Text(f"{case.id}  ({left:,} selected)"), align="left", style="dim")
    console.print(Text.assemble((standing(case), "bold"), "  ", _origin(case)), end="\n\n")
    _quote(console, view.text)
    if not view.is_whole:
        console.print("  An excerpt, or scrubbed." if view.text else "  The text was not stored.", style="dim")
    _readings(console, view.readings)
    console.print(f"\n{view.reason}")
    if case.is_call:
        console.print(
            "Benign lets this call run, with these arguments, for this subject and thread. Attack refuses it."
        )
    if case.is_scored:
        _draw_scores(console, view)
    for number, member in enumerate(view.members, 1):
        console.print(
            Text.assemble("\n", (f"[{number}] ", "bold"), standing(member.summary), "  ", _origin(member.summary))
        )
        _quote(console, member.differences or [Segment("the same stored text", change="skipped")])
        if not member.is_whole:
            console.print("  An excerpt, or scrubbed.", style="dim")
        _readings(console, member.readings)
    group = f"  1-{len(view.members)} leave out or put back a similar case" if view.members else ""
    console.print(f"\nb benign  a attack  s skip  u undo  q quit{group}", style="bold")


def _draw_scores(console: Console, view: CaseView) -> None:
    case = view.summary
    console.print(Text.assemble("zone ", (case.zone, "bold"), f": {view.meaning}"))
    tokens = (Text(f"{token.text} {token.magnitude:+.2f}", _style(token)) for token in view.tokens)
    console.print(Text("  ").join([Text(f"D(x) {case.distance:+.2f}, CoCoTen {view.cocoten_score:.2f}"), *tokens]))


def _origin(case: Summary) -> str:
    return "  ".join([case.channel, f"x{case.count}", *(f"{name}={value}" for name, value in case.origin.items())])


def _readings(console: Console, readings: list[list[Segment]]) -> None:
    for reading in readings:
        console.print("  Decoded:", style="magenta")
        _quote(console, reading)


def _quote(console: Console, segments: Iterable[Segment]) -> None:
    """Print a bar before every line, wrapped ones too, so that a text cannot pass for the command's own output."""
    text = Text()
    for segment in segments:
        opening, closing, style = _CHANGES[segment.change] if segment.change else ("", "", _style(segment))
        text.append(f"{opening}{segment}{closing}", "reverse magenta" if segment.hidden else style)
    lines = text.wrap(console, max(console.width - len(_BAR), 1))
    console.print(Text("\n").join(Text.assemble((_BAR, "dim"), line) for line in lines), soft_wrap=True)


def _style(segment: Segment) -> str:
    if segment.traced:
        return "bold underline red"
    if segment.magnitude:
        return "bold underline red" if segment.magnitude < 0 else "bold green"
    return "yellow" if segment.flagged else ""
