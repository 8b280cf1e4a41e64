"""Read rows from JSON, JSON Lines and Parquet."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from guardrail._utils.extras import needing
from guardrail.io.delimited import column_name

Rows = Iterator[tuple[int, list[tuple[str, Any]]]]
"""Each row's number, and its names with their values."""

_DECODER = json.JSONDecoder(strict=False)  # a raw tab in a string is not ambiguous
_NOT_SPACE = re.compile(r"[^\s\ufeff]")  # files that were joined repeat their byte-order mark
_PARQUET_BATCH = 256  # rows


def read_json_lines(lines: Iterator[str], path: Path, columns: Collection[str]) -> Rows:
    for number, line in enumerate(lines, 1):
        # No object is unwrapped here. In {"messages": [...], "label": 1} the items would lose their label.
        for value in _values(line.rstrip(), path, first_line=number):
            yield from ((number, row) for row in _rows(value))


def read_json(lines: Iterator[str], path: Path, columns: Collection[str]) -> Rows:
    """The file is read whole."""
    values = _values("".join(lines), path, first_line=1)
    return enumerate((row for value in values for row in _rows(_unwrapped(value, columns))), 1)


def read_parquet(path: Path, columns: Collection[str]) -> Rows:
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
