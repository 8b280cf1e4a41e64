"""`guardrail review list`, `label`, `undo`, `purge` and `serve`."""

import json
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Annotated

import typer

from guardrail.cli import common
from guardrail.cli.review import options
from guardrail.review import Case, Label, ReviewQueue, Selection
from guardrail.review.cases import PENDING
from guardrail.review.views import markup
from guardrail.review.views.case_view import Order, listing
from guardrail.text.characters import printable

CaseIds = Annotated[list[str], typer.Argument(metavar="ID...", help="As `review list` prints them.")]
_AGE_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@options.with_filters
def list_cases(
    selection: Selection,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=10**9, help="How many to show.")] = 50,
    grouped: Annotated[bool, typer.Option("--grouped", help="Put similar cases under the first of them.")] = False,
    ranked: Annotated[bool, typer.Option("--ranked", help="By lexical centrality; use with --label attack.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Show all the stored text, not one line of it.")] = False,
    as_json: common.JsonOption = False,
    queue: common.QueueOption = None,
) -> None:
    """Show cases in review order: escalated ones first, then the most informative."""
    with options.open_queue(queue) as store:
        if grouped and ranked:
            raise ValueError("give either --grouped or --ranked, not both")
        shown = list(_listing(store, selection, "ranked" if ranked else "grouped" if grouped else "work", limit))
        for case, notes in shown:
            print(json.dumps(case.model_dump() | notes, default=str) if as_json else _described(case, notes, full))
        if not as_json:
            print(f"{len(shown):,} of {store.count(selection):,} cases")


@options.with_filters
def label(
    selection: Selection,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ID... benign|attack]", help="Without them, go through the cases one key at a time."),
    ] = None,
    reviewer: options.ReviewerOption = None,
    queue: common.QueueOption = None,
) -> None:
    """Decide that cases are benign or attacks."""
    reviewer = options.reviewer_or_user(reviewer)
    with options.open_queue(queue) as store:
        if not arguments:
            from guardrail.cli.review.interactive import review_interactively

            review_interactively(store, selection, reviewer)
            return
        *case_ids, decision = arguments
        if not case_ids or selection != Selection():
            raise ValueError("give ids and then benign or attack, with no filter; or no ids, to go through the cases")
        store.resolve(case_ids, decided := Label(decision.lower()), reviewer=reviewer)
    print(*(f"{case_id} {decided}" for case_id in dict.fromkeys(case_ids)), sep="\n")


def undo(case_ids: CaseIds, reviewer: options.ReviewerOption = None, queue: common.QueueOption = None) -> None:
    """Undo the latest decision on cases. The previous one, if any, applies again."""
    with options.open_queue(queue) as store:
        store.undo(case_ids, reviewer=options.reviewer_or_user(reviewer))
        labels = {decision.case_id: decision.label for decision in store.history(case_ids)}  # the latest of each
        for case_id in dict.fromkeys(case_ids):
            print(case_id, labels[case_id] or PENDING)


def purge(
    scope: Annotated[list[str] | None, typer.Option(help="The tenant. Repeat it for several.")] = None,
    subject: Annotated[list[str] | None, typer.Option(help="The end user. Repeat it for several.")] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Neither seen nor decided for this long: 12h, 90d, 2w.")
    ] = None,
    queue: common.QueueOption = None,
) -> None:
    """Permanently delete the cases that meet every condition given, with their decisions."""
    age = None if older_than is None else _age(older_than)
    with options.open_queue(queue) as store:
        deleted = store.purge(scope=scope, subject=subject, older_than=age)
    print(f"deleted {deleted:,} {'case' if deleted == 1 else 'cases'}")


def serve(
    port: Annotated[int, typer.Option(min=0, max=65_535, help="On 127.0.0.1. By default a free one.")] = 0,
    reviewer: options.ReviewerOption = None,
    queue: common.QueueOption = None,
) -> None:
    """Review cases in a browser. The page is served to this machine only, to whoever has the printed link."""
    with options.open_queue(queue) as store, suppress(KeyboardInterrupt):
        from guardrail.review.page import serving

        with serving(store, port=port, reviewer=options.reviewer_or_user(reviewer)) as page:
            print(f"Reviewing {printable(store.location)}. Open this link, and keep it to yourself:")
            print(f"\n  {page.link}\n\nCtrl+C stops the page.", flush=True)
            while True:
                time.sleep(3600)


def _listing(
    store: ReviewQueue, selection: Selection, order: Order, limit: int
) -> Iterator[tuple[Case, dict[str, object]]]:
    """Yield each case with its centrality, or the id of its group's first case, where there is one."""
    for case, similar, centrality in listing(store, selection, order, limit):
        yield case, {} if centrality is None else {"centrality": centrality}
        for other in store.find(similar) if similar else ():
            yield other, {"like": case.id}


def _described(case: Case, notes: dict[str, object], full: bool) -> str:
    indent = "    " if "like" in notes else ""
    facts = [case.id, case.label or case.action, case.channel, case.zone, f"{case.distance:+.2f}", f"x{case.count}"]
    named = {"scope": case.scope, "source": case.source, "centrality": notes.get("centrality")}
    facts += [f"{name}={markup.visible(str(value))[:40]}" for name, value in named.items() if value is not None]
    if full:
        lines = "".join(map(str, markup.segments(case.text))).split("\n")
    else:
        width, text = shutil.get_terminal_size().columns - len(indent) - 4, markup.preview(case)
        lines = [text if len(text) <= width else f"{text[: width - 3]}..."]
    # The bar keeps a text from passing for a case's heading.
    return "\n".join([indent + "  ".join(facts), *(f"{indent}  | {line}" for line in lines)])


def _age(written: str) -> timedelta:
    if not (found := re.fullmatch(r"(\d{1,5}) ?([smhdw])", written.strip().lower())):
        raise ValueError(f"an age is a number and one of s, m, h, d and w, such as 90d; got {written!r}")
    return timedelta(**{_AGE_UNITS[found[2]]: int(found[1])})
