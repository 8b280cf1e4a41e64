"""Read the labels in an exported file, whichever tool last saved it, and record them as decisions."""

import os
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from guardrail._utils.arguments import named, require_strings
from guardrail.channels import Channel
from guardrail.io import Record, parse_label, read_records
from guardrail.review.cases import Decision, Moment, case_id
from guardrail.review.exchange import label_studio
from guardrail.review.exchange.spreadsheet import unescaped
from guardrail.review.queue import ReviewQueue
from guardrail.verdict import Label

_AT_ONCE = 500  # cases whose texts are in memory
_ID_COLUMNS = "case_id", "id"  # where there are both, `id` is Label Studio's own
_MAX_PROBLEMS_SHOWN = 20
_MOMENT: TypeAdapter[datetime] = TypeAdapter(Moment)


class Imported(NamedTuple):
    """What an import did."""

    recorded: int
    """New decisions."""
    replaced: int
    """Of those, the ones that replaced an earlier decision."""
    absent: int
    """Of those, the ones on cases that have expired, or are from another queue."""
    unchanged: int
    """Labels that the queue already had."""
    outdated: int
    """Labels left out, because somebody has changed or undone them in the queue since the export."""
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

    Returns:
        How many labels were recorded, and how many were left out and why.

    Raises:
        BadRowsError: For unknown ids, unknown labels, and different labels on one case.
        ValueError: If the file cannot be read at all.
    """
    require_strings(reviewer=reviewer)
    file = _LabelFile(Path(path).expanduser())
    decisions, replaced, absent, outdated = [], 0, 0, 0
    for row, is_stored, history in _look_up(queue, file):
        current = history[-1].label if history else None
        if row.label is current:
            continue
        try:
            earlier = _before_export(history, row.exported_at)
        except ValidationError:
            file.problems[row.number] = f"{row.place}: exported_at is no longer a time; restore it, or empty it"
            continue
        if earlier is not None and not force and _was_recorded_since(row, history, len(earlier)):
            outdated += 1
            continue
        # If the export wrote this name beside another label, it is not the name of whoever changed that label.
        is_inherited = any(row.reviewer == old.reviewer and row.label is not old.label for old in earlier or ())
        name = reviewer if is_inherited else row.reviewer or reviewer
        decisions.append(Decision(case_id=row.case_id, scope=row.scope, label=row.label, reviewer=name))
        replaced += current is not None
        absent += not is_stored
    if file.problems:
        raise BadRowsError([problem for _, problem in sorted(file.problems.items())])
    recorded = queue.merge(decisions)
    return Imported(recorded, replaced, absent, len(file.rows) - recorded - outdated, outdated, file.unlabelled)


class BadRowsError(ValueError):
    """Nothing was imported. `problems` has a line for each bad row, in the file's order."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        shown, count = self.problems[:_MAX_PROBLEMS_SHOWN], len(self.problems)
        ending = f"nothing was imported: {count:,} bad {'row' if count == 1 else 'rows'}"
        return "\n".join([*shown, ending if count == len(shown) else f"{ending}, the first {len(shown)} shown"])


class _LabelledRow(NamedTuple):
    """A label that somebody gave a case in a file."""

    case_id: str
    label: Label
    reviewer: str | None
    exported_at: str
    proves_id: bool
    """Whether the row's digest, channel and scope reproduce its id. If not, only the queue knows its scope."""
    scope: str | None
    number: int
    place: str


class _LabelFile:
    """A file's labelled rows by case id, and its problems by row number."""

    def __init__(self, path: Path) -> None:
        self.rows: dict[str, _LabelledRow] = {}
        self.problems: dict[int, str] = {}
        self.unlabelled = 0
        self._has_label_column = False
        for number, read in enumerate(read_records(path, columns=_ID_COLUMNS)):
            record = read._replace(number=number)  # each sheet of a workbook numbers its rows anew
            try:
                for row in self._rows_in(record):
                    self._add(row)
            except ValueError as error:
                self.problems[record.number] = f"{record.place}: {error}"
        if self.unlabelled and not self._has_label_column:
            raise ValueError(f"{path} has no column named label")

    def _rows_in(self, record: Record) -> Iterator[_LabelledRow]:
        for fields in label_studio.flatten(record.fields) if label_studio.is_task(record.fields) else [record.fields]:
            self._has_label_column |= "label" in fields
            if label := parse_label(fields.get("label")):
                yield _parse_row(label, fields, record)
            else:
                self.unlabelled += 1

    def _add(self, row: _LabelledRow) -> None:
        first = self.rows.setdefault(row.case_id, row)
        if first.label is row.label:
            return
        if first.number == row.number:
            raise ValueError("its annotations disagree; delete the wrong ones, or make one the ground truth")
        raise ValueError(f"the label is {row.label}, but {first.place} labels the same case {first.label}")


def _parse_row(label: Label, fields: dict[str, Any], record: Record) -> _LabelledRow:
    def cell(name: str) -> str:
        return unescaped(str(fields.get(name) or "").strip())

    id_ = next(filter(None, map(cell, _ID_COLUMNS)), "").lower()
    if len(id_) != 32 or not (id_.isascii() and id_.isalnum()):
        raise ValueError(f"{named(id_)} is not a case id; copy it from the export" if id_ else "the id is missing")
    digest, channel, written = cell("digest").lower(), cell("channel").lower(), str(fields.get("scope") or "")
    # A cell cannot tell no scope from an empty one, nor our apostrophe from the scope's own. The id can.
    possible = (None, written, cell("scope")) if channel in Channel.__members__.values() else ()
    scopes = [scope for scope in dict.fromkeys(possible) if case_id(digest, Channel(channel), scope) == id_]
    reviewer = cell("reviewer") or label_studio.annotator_name(fields.get("annotator"))
    scope = next(iter(scopes), None)
    return _LabelledRow(id_, label, reviewer, cell("exported_at"), bool(scopes), scope, record.number, record.place)


def _look_up(queue: ReviewQueue, file: _LabelFile) -> Iterator[tuple[_LabelledRow, bool, list[Decision]]]:
    """Yield each row with its true scope, whether its case is stored, and its history. Record unknown ids."""
    all_ids = iter(file.rows)
    while ids := list(islice(all_ids, _AT_ONCE)):
        scopes = {case.id: case.scope for case in queue.find(ids)}
        histories = defaultdict(list)
        for decision in queue.history(ids):
            histories[decision.case_id].append(decision)
        for id_ in ids:
            row, history = file.rows[id_], histories[id_]
            if id_ in scopes or history:
                yield row._replace(scope=scopes[id_] if id_ in scopes else history[0].scope), id_ in scopes, history
            elif row.proves_id:
                yield row, False, []
            else:
                file.problems[row.number] = (
                    f"{row.place}: there is no case {id_}, and the row's digest, channel and scope do not give that id"
                )


def _before_export(history: list[Decision], exported_at: str) -> list[Decision] | None:
    """Return the decisions made before the export, or None if there are none or the export has no time."""
    if not (history and exported_at):
        return None
    moment = _MOMENT.validate_python(exported_at)
    return [decision for decision in history if decision.decided_at <= moment]


def _was_recorded_since(row: _LabelledRow, history: list[Decision], known: int) -> bool:
    """Return whether the row's label is the one that was exported, or one that the queue has been given since."""
    return any(decision.label is row.label for decision in history[max(known - 1, 0) :])
