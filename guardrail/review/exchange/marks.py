"""Read the labels in a file, whichever tool last saved it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from guardrail._utils.arguments import named
from guardrail.channels import Channel
from guardrail.io import Record, parse_label, read_records
from guardrail.review.cases import case_id
from guardrail.review.exchange import label_studio
from guardrail.review.exchange.spreadsheet import as_written
from guardrail.verdict import Label

_ID_COLUMNS = "case_id", "id"  # where there are both, `id` is Label Studio's own
_MOST_PROBLEMS_SHOWN = 20


class BadRowsError(ValueError):
    """Nothing was imported. `problems` has a line for each bad row, in the file's order."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        shown, count = self.problems[:_MOST_PROBLEMS_SHOWN], len(self.problems)
        ending = f"nothing was imported: {count:,} bad {'row' if count == 1 else 'rows'}"
        return "\n".join([*shown, ending if count == len(shown) else f"{ending}, the first {len(shown)} shown"])


class Mark(NamedTuple):
    """A label that somebody gave a case in a file."""

    case_id: str
    label: Label
    reviewer: str | None
    exported_at: str
    is_genuine: bool
    """Whether the row's digest, channel and scope reproduce its id. If not, only the queue knows its scope."""
    scope: str | None
    number: int
    place: str


class Sheet:
    """The marks in a file by case id, and what is wrong with its rows by their numbers."""

    def __init__(self, path: Path) -> None:
        self.marks: dict[str, Mark] = {}
        self.problems: dict[int, str] = {}
        self.unlabelled = 0
        self._has_label_column = False
        for number, row in enumerate(read_records(path, columns=_ID_COLUMNS)):
            record = row._replace(number=number)  # each sheet of a workbook numbers its rows anew
            try:
                for mark in self._marks_in(record):
                    self._add(mark)
            except ValueError as error:
                self.problems[record.number] = f"{record.place}: {error}"
        if self.unlabelled and not self._has_label_column:
            raise ValueError(f"{path} has no column named label")

    def _marks_in(self, record: Record) -> Iterator[Mark]:
        for fields in label_studio.flatten(record.fields) if label_studio.is_task(record.fields) else [record.fields]:
            self._has_label_column |= "label" in fields
            if label := parse_label(fields.get("label")):
                yield _mark(label, fields, record)
            else:
                self.unlabelled += 1

    def _add(self, mark: Mark) -> None:
        first = self.marks.setdefault(mark.case_id, mark)
        if first.label is mark.label:
            return
        if first.number == mark.number:
            raise ValueError("its annotations disagree; delete the wrong ones, or make one the ground truth")
        raise ValueError(f"the label is {mark.label}, but {first.place} labels the same case {first.label}")


def _mark(label: Label, fields: dict[str, Any], record: Record) -> Mark:
    def cell(name: str) -> str:
        return as_written(str(fields.get(name) or "").strip())

    id_ = next(filter(None, map(cell, _ID_COLUMNS)), "").lower()
    if len(id_) != 32 or not (id_.isascii() and id_.isalnum()):
        raise ValueError(f"{named(id_)} is not a case id; copy it from the export" if id_ else "the id is missing")
    digest, channel, written = cell("digest").lower(), cell("channel").lower(), str(fields.get("scope") or "")
    # A cell cannot tell no scope from an empty one, nor our apostrophe from the scope's own. The id can.
    possible = (None, written, cell("scope")) if channel in Channel.__members__.values() else ()
    scopes = [scope for scope in dict.fromkeys(possible) if case_id(digest, Channel(channel), scope) == id_]
    reviewer = cell("reviewer") or label_studio.annotator_name(fields.get("annotator"))
    scope = next(iter(scopes), None)
    return Mark(id_, label, reviewer, cell("exported_at"), bool(scopes), scope, record.number, record.place)
