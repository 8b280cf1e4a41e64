"""Read CSV and TSV as spreadsheets save them. Excel sheets are converted to CSV and read here too."""

import csv
import io
from collections.abc import Collection, Iterator
from itertools import chain, islice, pairwise, zip_longest
from pathlib import Path
from typing import NamedTuple

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # for a single column, in which a spreadsheet may leave commas unquoted
_HEADER_WITHIN = 50  # lines
_MAX_CELL_LENGTH = 2**27  # characters; the limit stops a quote that is never closed from filling the memory


class NoHeaderError(ValueError):
    """No row near the top of a table names any of the columns."""


class Header(NamedTuple):
    number: int
    cells: list[str]
    delimiter: str


def column_name(name: object) -> str:
    return str(name).strip().casefold()


def read_head(lines: Iterator[str]) -> list[str]:
    """Consume and return the first lines, among which the header must be."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_LENGTH))
    head = list(islice(lines, _HEADER_WITHIN))
    # "sep=;" is a hint for Excel, which neither shows nor numbers it.
    return head[1:] if head and head[0].lower().startswith(("sep=", '"sep=')) else head


def find_header(head: list[str], columns: Collection[str]) -> Header | None:
    """Return the first row that names one of the columns, split by the delimiter that gives it the most cells."""
    headers = (
        Header(number, cells, delimiter if len(cells) > 1 else _NO_DELIMITER)
        for delimiter in _DELIMITERS
        for number, (above, cells) in enumerate(pairwise(chain([[]], csv.reader(head, delimiter=delimiter))), 1)
        if any(column_name(cell) in columns for cell in cells) and not _may_be_data(cells, above)
    )
    return min(headers, key=lambda header: (header.number, -len(header.cells)), default=None)


def as_lines(rows: Iterator[list[str]]) -> Iterator[str]:
    """Yield a sheet's rows as CSV, padded or cut to the width of the widest row near the top."""
    head = list(islice(rows, _HEADER_WITHIN))
    width = max(map(len, head), default=0)
    for row in chain(head, rows):
        csv.writer(lines := io.StringIO(newline=""), quoting=csv.QUOTE_ALL).writerow([*row, *[""] * width][:width])
        lines.seek(0)
        yield from lines


def _may_be_data(cells: list[str], above: list[str]) -> bool:
    """Whether a row may be data with a value such as "message". A real header is wider than any title above it."""
    names, filled_above = set(map(column_name, cells)) - {""}, sum(bool(cell.strip()) for cell in above)
    return filled_above >= max(len(names), 2) and names.isdisjoint(("label", "id"))


def read_delimited(
    lines: Iterator[str], path: Path | str, columns: Collection[str]
) -> Iterator[tuple[int, list[tuple[str, str]]]]:
    """Yield each row under the header: its number in a spreadsheet, and its (column, cell) pairs.

    Raises NoHeaderError if no row names one of `columns`, and ValueError for a malformed row.
    """
    head = read_head(lines)
    if not head:
        return
    if not (header := find_header(head, columns)):
        raise NoHeaderError(f"{path}: there is no header row with one of these columns: {', '.join(columns)}")
    number, names, delimiter = header
    rows = csv.reader(chain(head, lines), delimiter=delimiter, strict=True)
    try:
        for cells in islice(rows, header.number, None):
            number += 1
            if any(map(str.strip, cells[len(names) :])):
                raise ValueError(
                    f"{path}, row {number}: there are {len(cells)} cells under {len(names)} column names; "
                    f"put a cell that holds {delimiter!r} in double quotes"
                )
            if any(map(str.strip, cells)) and cells != names:  # files that were joined repeat their header
                yield number, list(zip_longest(names, cells[: len(names)], fillvalue=""))
    except csv.Error as error:
        raise ValueError(
            f"{path}, row {number + 1}: a quote is out of place or never closed ({error}); "
            "inside a quoted cell, write each quote twice"
        ) from None
