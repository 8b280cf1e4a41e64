"""Read rows with named fields from any format. JSON and Parquet are parsed here, and CSV in `delimited.py`."""

import json
import re
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from guardrail._utils.extras import needing
from guardrail.io.delimited import NoHeaderError, as_lines, column_name, read_delimited
from guardrail.io.files import open_bytes, open_text, suffix_of
from guardrail.io.formats import parsing, read_sheets

_Rows = Iterator[tuple[int, list[tuple[str, Any]]]]
"""Each row's number, and its names with their values."""

_DECODER = json.JSONDecoder(strict=False)  # a raw tab in a string is not ambiguous
_NOT_SPACE = re.compile(r"[^\s\ufeff]")  # files that were joined repeat their byte-order mark
_PARQUET_BATCH = 256  # rows
_TEXT_SUFFIXES = ".csv", ".tsv", ".json", ".jsonl", ".ndjson"
_SUFFIX_BY_FIRST_CHARACTER = {"{": ".jsonl", "[": ".json"}
_WORKBOOKS = ".xlsx", ".xlsm"
TABLE_SUFFIXES = {*_TEXT_SUFFIXES, *_WORKBOOKS, ".parquet"}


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
        yield from _records(_read_parquet(path, columns), f"{path}, row", columns)
        return
    if suffix in _WORKBOOKS:
        yield from _workbook_records(path, columns, every_sheet)
        return
    with open_text(path, encoding) as file:
        first = file.readline().removeprefix("\ufeff")
        if not first:
            return
        if suffix not in _TEXT_SUFFIXES:
            suffix = _SUFFIX_BY_FIRST_CHARACTER.get(first[0], ".csv")
        lines = chain([first], file)
        if suffix in (".csv", ".tsv"):
            yield from _records(read_delimited(lines, path, columns), f"{path}, row", columns)
        elif suffix == ".json":
            yield from _records(_read_json(lines, path, columns), f"{path}, item", columns)
        else:
            yield from _records(_read_json_lines(lines, path), f"{path}, line", columns)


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


def _records(rows: _Rows, place: str, columns: Collection[str]) -> Iterator[Record]:
    for number, pairs in rows:
        fields: dict[str, Any] = {}
        for written, value in pairs:
            name = column_name(written)
            if name in fields and fields[name] != value and name in (*columns, "label"):
                raise ValueError(f"{place} {number}: two columns are named {name!r}, and they differ; remove one")
            fields[name] = value
        yield Record(f"{place} {number}", fields, number)


def _read_json_lines(lines: Iterator[str], path: Path) -> _Rows:
    for number, line in enumerate(lines, 1):
        # No object is unwrapped here. In {"messages": [...], "label": 1} the items would lose their label.
        for value in _values(line.rstrip(), path, first_line=number):
            yield from ((number, row) for row in _rows(value))


def _read_json(lines: Iterator[str], path: Path, columns: Collection[str]) -> _Rows:
    """Yield the rows of a JSON file, which is read whole."""
    values = _values("".join(lines), path, first_line=1)
    return enumerate((row for value in values for row in _rows(_unwrapped(value, columns))), 1)


def _read_parquet(path: Path, columns: Collection[str]) -> _Rows:
    with needing("parquet"):
        import pyarrow
        import pyarrow.parquet

    def is_needed(field: Any) -> bool:
        """Skip time columns, which may overflow `datetime`, and nested ones, which may contain times."""
        is_plain = not (pyarrow.types.is_temporal(field.type) or pyarrow.types.is_nested(field.type))
        return is_plain or column_name(field.name) in (*columns, "label")

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            names = [field.name for field in file.schema_arrow if is_needed(field)]
            batches = file.iter_batches(_PARQUET_BATCH, columns=names)
            yield from enumerate((list(row.items()) for batch in batches for row in batch.to_pylist()), 1)
    except (pyarrow.ArrowException, OverflowError, ValueError) as error:
        raise ValueError(f"{path} is not a readable Parquet file: {error}") from None


def _values(text: str, path: Path, first_line: int) -> Iterator[Any]:
    """Parse a series of JSON values."""
    end = 0
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = _DECODER.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            place = f"{path}, line {first_line + error.lineno - 1}"
            raise ValueError(f"{place}: not valid JSON at column {error.colno} ({error.msg})") from None
        except RecursionError:
            raise ValueError(f"{path}, line {first_line}: the JSON is nested too deeply") from None
        yield value


def _rows(value: Any) -> Iterator[list[tuple[str, Any]]]:
    """An array's items, or else the value itself. A row is an object, or a bare text."""
    for row in value if isinstance(value, list) else [value]:
        yield list(row.items()) if isinstance(row, dict) else [("text", row)]


def _unwrapped(value: Any, columns: Collection[str]) -> Any:
    """The array in an object such as {"data": [...]}. Anything else stays as it is."""
    if isinstance(value, dict) and not any(column_name(name) in (*columns, "label") for name in value):
        arrays = [member for member in value.values() if isinstance(member, list)]
        if len(arrays) == 1 and arrays[0] and all(isinstance(row, dict) for row in arrays[0]):
            return arrays[0]
    return value
