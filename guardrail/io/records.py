"""Read rows with named fields, whatever the file's format."""

from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from guardrail.io.delimited import NoHeaderError, as_lines, column_name, read_delimited
from guardrail.io.files import open_bytes, open_text, suffix_of
from guardrail.io.formats import parsing, read_sheets
from guardrail.io.structured import Rows, read_json, read_json_lines, read_parquet

_TEXT_FORMATS = {
    ".csv": ("row", read_delimited),
    ".tsv": ("row", read_delimited),
    ".json": ("item", read_json),
    ".jsonl": ("line", read_json_lines),
    ".ndjson": ("line", read_json_lines),
}
_SUFFIX_BY_FIRST_CHARACTER = {"{": ".jsonl", "[": ".json"}
_WORKBOOKS = ".xlsx", ".xlsm"
TABLE_SUFFIXES = {*_TEXT_FORMATS, *_WORKBOOKS, ".parquet"}


class Record(NamedTuple):
    place: str
    """Its location, for messages, such as "rows.csv, row 7"."""
    fields: dict[str, Any]
    """By name, trimmed and in lower case. JSON values stay as they are."""
    number: int
    """The number in `place`."""
    sheet: str | None = None


def read_records(
    path: Path, *, columns: Collection[str], encoding: str | None = None, every_sheet: bool = False
) -> Iterator[Record]:
    """Yield the rows of a CSV, TSV, JSON, JSON Lines, Parquet or Excel file.

    Args:
        path: Its suffix gives the format, or else its first character does. "-" is standard input.
        columns: Names in lower case. A table's header is its first row that has one of them.
        encoding: By default it is detected.
        every_sheet: Raise for any sheet without a header, even if another sheet has one.

    Raises:
        ValueError: The file is malformed. This is a NoHeaderError if a table has none of the columns.
    """
    suffix = suffix_of(path)
    if suffix == ".parquet":
        yield from _records(read_parquet(path, columns), f"{path}, row", columns)
        return
    if suffix in _WORKBOOKS:
        yield from _workbook_records(path, columns, every_sheet)
        return
    with open_text(path, encoding) as file:
        first = file.readline().removeprefix("\ufeff")
        unit, read = _TEXT_FORMATS.get(suffix) or _TEXT_FORMATS[_SUFFIX_BY_FIRST_CHARACTER.get(first[:1], ".csv")]
        if first:
            yield from _records(read(chain([first], file), path, columns), f"{path}, {unit}", columns)


def _workbook_records(path: Path, columns: Collection[str], every_sheet: bool) -> Iterator[Record]:
    with open_bytes(path, unzip=True) as file, parsing(path):
        sheets = {title: list(as_lines(rows)) for title, rows in read_sheets(file.read())}
    failures = []
    for title, lines in sheets.items():
        place = f"{path}, sheet {title}"
        try:
            for record in _records(read_delimited(iter(lines), place, columns), f"{place}, row", columns):
                yield record._replace(sheet=title)
        except NoHeaderError as error:
            failures.append(error)
    if failures and (every_sheet or len(failures) == sum(map(bool, sheets.values()))):
        raise failures[0]


def _records(rows: Rows, place: str, columns: Collection[str]) -> Iterator[Record]:
    for number, pairs in rows:
        fields: dict[str, Any] = {}
        for written, value in pairs:
            name = column_name(written)
            if name in fields and fields[name] != value and name in (*columns, "label"):
                raise ValueError(f"{place} {number}: two columns are named {name!r}, and they differ; remove one")
            fields[name] = value
        yield Record(f"{place} {number}", fields, number)
