"""`guardrail review label` with no ids: go through the cases, one key for each decision."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import typer
from rich.console import Console

from guardrail.cli.review import drawing
from guardrail.review import Label, ReviewQueue, Selection, StaleError
from guardrail.review.cases import PENDING
from guardrail.review.views import desk

READING_SECONDS = 0.7
"""A terminal cannot tell a held key from a new press. This is longer than the usual wait before a key repeats."""
_LABEL_KEYS = {"b": Label.BENIGN, "a": Label.ATTACK}
_MEMBER_KEYS = "123456789"


def sit(queue: ReviewQueue, selection: Selection, reviewer: str | None) -> None:
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise ValueError("going through the cases takes a terminal; a script gives ids and then benign or attack")
    Sitting(queue, selection, reviewer, Console(highlight=False, markup=False, emoji=False)).run(typer.getchar)


class Sitting:
    """`clock` gives seconds."""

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
        self._is_pending = selection.status == "pending" and not selection.label
        self._made: list[tuple[list[str], Label]] = []
        self._passed: set[str] = set()
        """Skipped cases, and decided ones that the selection still holds."""
        self._undone: list[str] = []

    def run(self, next_key: Callable[[], str]) -> None:
        with suppress(KeyboardInterrupt, EOFError):
            while self._turn(next_key):
                pass
        decided = sum(len(ids) for ids, _ in self._made)
        self._console.print(f"\n{decided:,} decided, {self._queue.count():,} pending")

    def _turn(self, next_key: Callable[[], str]) -> bool:
        """Show a case and act on it. False ends the sitting."""
        sheet = self._next_sheet()
        if sheet is None:
            self._console.print("\nNothing more to review." + ("  u undo  q quit" if self._made else ""))
            if not self._made:
                return False
        else:
            drawing.draw(self._console, sheet, self._queue.count(self._selection))
        members = dict(zip(_MEMBER_KEYS, sheet.members if sheet else (), strict=False))
        ticked, quiet_since = set(members), self._clock()
        while (key := next_key()) not in ("q", ""):
            if key == "u" and self._made:
                self._undo()
                return True
            if key in members:
                ticked ^= {key}
                self._console.print(f"with {', '.join(sorted(ticked))}" if ticked else "this case alone")
            elif sheet and key == "s":
                self._passed.update([sheet.summary.id], (member.summary.id for member in sheet.members))
                return True
            elif sheet and key in _LABEL_KEYS:
                waited, quiet_since = self._clock() - quiet_since, self._clock()
                if waited >= READING_SECONDS:
                    self._decide(sheet, [members[number].summary.id for number in sorted(ticked)], _LABEL_KEYS[key])
                    return True
                self._console.print("too soon to have been read; press it again", style="dim", end="\r")
        return False

    def _next_sheet(self) -> desk.Sheet | None:
        undone, self._undone = self._queue.find(self._undone), []
        if undone:
            return desk.sheet(undone[0], undone[1:])
        # Groups reach only so far into the queue; the plain order reaches all of it.
        orders: tuple[desk.Order, ...] = ("grouped", "work") if self._is_pending else ("work",)
        for order in orders:
            for case, similar, _ in desk.listing(self._queue, self._selection, order, len(self._passed) + 1):
                if case.id not in self._passed:
                    fresh = [id_ for id_ in similar if id_ not in self._passed]
                    return desk.sheet(case, self._queue.find(fresh[: len(_MEMBER_KEYS)]))
        return None

    def _decide(self, sheet: desk.Sheet, members: list[str], label: Label) -> None:
        ids = [sheet.summary.id, *members]
        with self._unless_stale():
            self._queue.resolve(ids, label, reviewer=self._reviewer, was=sheet.summary.label or PENDING)
            self._made.append((ids, label))
            if not self._is_pending:
                self._passed.update(ids)
            self._console.print(f"\n{label}: {len(ids)}", style=drawing.LABEL_STYLES[label])

    def _undo(self) -> None:
        ids, label = self._made.pop()
        with self._unless_stale():
            self._queue.undo(ids, reviewer=self._reviewer, was=label)
            self._undone = ids
            self._console.print(f"\nundone: {len(ids)}")

    @contextmanager
    def _unless_stale(self) -> Iterator[None]:
        try:
            yield
        except StaleError as error:
            self._console.print(f"\n{error}", style="yellow")
