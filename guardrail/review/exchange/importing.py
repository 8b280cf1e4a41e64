"""Turn the labels in a file into decisions."""

import os
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from guardrail._utils.arguments import require_strings
from guardrail.review.cases import Decision, Moment
from guardrail.review.exchange.marks import BadRowsError, Mark, Sheet
from guardrail.review.queue import ReviewQueue

_AT_ONCE = 500  # cases whose texts are in memory
_MOMENT: TypeAdapter[datetime] = TypeAdapter(Moment)


class Imported(NamedTuple):
    recorded: int
    """New decisions."""
    replaced: int
    """Those of them that overturned a standing one."""
    absent: int
    """Those of them on cases that have expired, or are from another queue."""
    unchanged: int
    """Labels that already stood."""
    outdated: int
    """Labels left out, because the queue has had them since the export and somebody then changed or undid them."""
    unlabelled: int
    """Rows with no label."""


def import_labels(
    queue: ReviewQueue, path: str | os.PathLike[str], *, reviewer: str | None = None, force: bool = False
) -> Imported:
    """Record the labels in an exported file, all or none. Importing it again changes nothing.

    Args:
        queue: Where the cases came from.
        path: CSV, Excel or JSON Lines with `id` and `label`, or Label Studio's JSON, JSON_MIN, CSV or TSV export.
        reviewer: Who labelled, where the file does not say.
        force: Record outdated labels too.

    Raises:
        BadRowsError: For unknown ids, unknown labels, and different labels on one case.
        ValueError: If the file cannot be read at all.
    """
    require_strings(reviewer=reviewer)
    sheet = Sheet(Path(path).expanduser())
    decisions, replaced, absent, outdated = [], 0, 0, 0
    for mark, is_stored, history in _looked_up(queue, sheet):
        standing = history[-1].label if history else None
        if mark.label is standing:
            continue
        try:
            earlier = _before_export(history, mark.exported_at)
        except ValidationError:
            sheet.problems[mark.number] = f"{mark.place}: exported_at is no longer a time; restore it, or empty it"
            continue
        if earlier is not None and not force and _has_stood_since(mark, history, len(earlier)):
            outdated += 1
            continue
        # A name that the export itself wrote is not that of whoever changed the label beside it.
        is_inherited = any(mark.reviewer == old.reviewer and mark.label is not old.label for old in earlier or ())
        name = reviewer if is_inherited else mark.reviewer or reviewer
        decisions.append(Decision(case_id=mark.case_id, scope=mark.scope, label=mark.label, reviewer=name))
        replaced += standing is not None
        absent += not is_stored
    if sheet.problems:
        raise BadRowsError([problem for _, problem in sorted(sheet.problems.items())])
    recorded = queue.merge(decisions)
    return Imported(recorded, replaced, absent, len(sheet.marks) - recorded - outdated, outdated, sheet.unlabelled)


def _looked_up(queue: ReviewQueue, sheet: Sheet) -> Iterator[tuple[Mark, bool, list[Decision]]]:
    """Each mark with its true scope, whether its case is stored, and the decisions on it. Unknown ids are problems."""
    all_ids = iter(sheet.marks)
    while ids := list(islice(all_ids, _AT_ONCE)):
        scopes = {case.id: case.scope for case in queue.find(ids)}
        histories = defaultdict(list)
        for decision in queue.history(ids):
            histories[decision.case_id].append(decision)
        for id_ in ids:
            mark, history = sheet.marks[id_], histories[id_]
            if id_ in scopes or history:
                yield mark._replace(scope=scopes[id_] if id_ in scopes else history[0].scope), id_ in scopes, history
            elif mark.is_genuine:
                yield mark, False, []
            else:
                sheet.problems[mark.number] = (
                    f"{mark.place}: there is no case {id_}, and the row's digest, channel and scope do not give that id"
                )


def _before_export(history: list[Decision], exported_at: str) -> list[Decision] | None:
    """The decisions that the export could have known of. None if the file does not say when it was made."""
    if not (history and exported_at):
        return None
    moment = _MOMENT.validate_python(exported_at)
    return [decision for decision in history if decision.decided_at <= moment]


def _has_stood_since(mark: Mark, history: list[Decision], known: int) -> bool:
    """Whether the label is the one that was exported, or one that the queue has been given since."""
    return any(decision.label is mark.label for decision in history[max(known - 1, 0) :])
