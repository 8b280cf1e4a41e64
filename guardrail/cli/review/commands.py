"""`guardrail review list`, `label`, `undo` and `purge`."""

import json
import re
import shutil
from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated

import typer

from guardrail.cli import common
from guardrail.cli.review import options
from guardrail.review import Case, Label, ReviewQueue, Selection
from guardrail.review.cases import PENDING
from guardrail.review.search import ID_CHARACTERS, reference_in
from guardrail.review.views import markup
from guardrail.review.views.case_view import Order, listing, standing

CaseIds = Annotated[list[str], typer.Argument(metavar="ID...", help="As `review list` prints them, or references.")]
_DECIDING_CHARACTERS = 16  # of a reference. A text can be made to match a shorter one.
_CALL_LINES = 3
_AGE_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@options.with_filters
def list_cases(
    selection: Selection,
    notice: Annotated[str | None, typer.Argument(metavar="[REFERENCE]", help="The same as --reference.")] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=10**9, help="How many to show.")] = 50,
    grouped: Annotated[bool, typer.Option("--grouped", help="Put similar cases under the first of them.")] = False,
    ranked: Annotated[bool, typer.Option("--ranked", help="By lexical centrality; use with --label attack.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Show all the stored text, not one line of it.")] = False,
    as_json: common.JsonOption = False,
    queue: common.QueueOption = None,
) -> None:
    """Show cases in review order: escalated ones first, then the most informative."""
    if notice is not None:
        selection = options.narrowed(selection, reference=notice)
    with options.open_queue(queue) as store:
        if grouped and ranked:
            raise ValueError("give either --grouped or --ranked, not both")
        shown = list(_listing(store, selection, "ranked" if ranked else "grouped" if grouped else "work", limit))
        for case, notes in shown:
            print(json.dumps(case.model_dump() | notes, default=str) if as_json else _described(case, notes, full))
        if not as_json:
            print(f"{len(shown):,} of {store.count(selection):,} cases")
        if selection.reference and not shown:
            common.complain(_no_case(selection.reference))


@options.with_filters
def label(
    selection: Selection,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ID... benign|attack]",
            help="Ids or references. Without them, go through the cases one key at a time.",
        ),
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
        *names, decision = arguments
        if not names or selection != Selection(scope=selection.scope, channel=selection.channel):
            raise ValueError(
                "give ids and then benign or attack, with no filter but --scope and --channel; "
                "or no ids, to go through the cases"
            )
        decided, case_ids = Label(decision.lower()), _case_ids(store, names, selection)
        for case in store.find(case_ids):
            if selection.scope not in (None, case.scope) or selection.channel not in (None, case.channel):
                raise ValueError(f"case {case.id} is of another scope or channel")
        store.resolve(case_ids, decided, reviewer=reviewer)
    print(*(f"{case_id} {decided}" for case_id in case_ids), sep="\n")


def undo(case_ids: CaseIds, reviewer: options.ReviewerOption = None, queue: common.QueueOption = None) -> None:
    """Undo the latest decision on cases. The previous one, if any, applies again."""
    with options.open_queue(queue) as store:
        case_ids = _case_ids(store, case_ids, Selection(status="decided"))
        store.undo(case_ids, reviewer=options.reviewer_or_user(reviewer))
        labels = {decision.case_id: decision.label for decision in store.history(case_ids)}  # the latest of each
        for case_id in case_ids:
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


def _case_ids(store: ReviewQueue, names: list[str], within: Selection) -> list[str]:
    """Return the id that each name stands for. An unknown id is returned as it is, for the queue to answer."""
    known = {case.id for case in store.find(names)}
    return list(dict.fromkeys(name if name in known else _referred_id(store, name, within) for name in names))


def _referred_id(store: ReviewQueue, name: str, within: Selection) -> str:
    if (reference := reference_in(name)) is None:
        return name
    if len(reference) < _DECIDING_CHARACTERS:
        raise ValueError(f"to decide by a reference, give at least its first {_DECIDING_CHARACTERS} characters")
    cases = store.cases(options.narrowed(within, reference=reference), limit=2)
    if len(cases) > 1:
        raise ValueError(
            f"the text of reference {reference} has a case in several scopes or channels; "
            f"give an id from `guardrail review list {reference}`"
        )
    if not cases and len(reference) != ID_CHARACTERS:
        raise ValueError(_no_case(reference))
    return cases[0].id if cases else reference


def _no_case(reference: str) -> str:
    return f"no case has the reference {reference}; it may have expired, or its text was not queued"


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
    evidence = [case.zone, f"{case.distance:+.2f}"] if case.is_scored else [case.cause]
    facts = [case.id, standing(case), case.channel, *evidence, f"x{case.count}"]
    named = {"scope": case.scope, "source": case.source, "centrality": notes.get("centrality")}
    named["purpose"] = None if case.purpose == "review" else case.purpose
    facts += [f"{name}={markup.visible(str(value))[:40]}" for name, value in named.items() if value is not None]
    if full:
        lines = "".join(map(str, markup.segments(case.text))).split("\n")
    else:
        width = shutil.get_terminal_size().columns - len(indent) - 4
        lines = [line if len(line) <= width else f"{line[: width - 3]}..." for line in _opening_lines(case)]
    # The bar keeps a text from passing for a case's heading.
    return "\n".join([indent + "  ".join(facts), *(f"{indent}  | {line}" for line in lines)])


def _opening_lines(case: Case) -> list[str]:
    """Return one line of a text. For a held call, return the call, and its first source and passage."""
    if case.is_call:
        return [markup.visible(line) for line in case.text.split("\n") if line][:_CALL_LINES]
    return [markup.preview(case)]


def _age(written: str) -> timedelta:
    if not (found := re.fullmatch(r"(\d{1,5}) ?([smhdw])", written.strip().lower())):
        raise ValueError(f"an age is a number and one of s, m, h, d and w, such as 90d; got {written!r}")
    return timedelta(**{_AGE_UNITS[found[2]]: int(found[1])})
