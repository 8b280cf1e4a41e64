"""Write cases to a file."""

import json
import os
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, NoReturn, TextIO

from guardrail._utils.arguments import named
from guardrail.review.cases import Case
from guardrail.review.exchange.drafts import drafting, require_free
from guardrail.review.exchange.label_studio import write_tasks
from guardrail.review.exchange.spreadsheet import DELIMITERS, write_csv


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"
    LABEL_STUDIO = "label-studio"

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise ValueError(f"unknown format {named(value)}; use one of: {', '.join(cls)}")


_FORMAT_BY_SUFFIX = {".csv": Format.CSV, ".tsv": Format.CSV, ".jsonl": Format.JSONL, ".json": Format.LABEL_STUDIO}


class Exported(NamedTuple):
    cases: int
    files: tuple[Path, ...]
    """For Label Studio, each file of tasks and then the labelling config."""


def export_cases(
    cases: Iterable[Case],
    path: str | os.PathLike[str],
    format: Format | str | None = None,
    *,
    delimiter: str | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write cases to a private file, in constant memory. If that fails, no file is made or changed.

    Args:
        cases: Usually `queue.stream()`, or `queue.stream(selection)`.
        path: The file to make.
        format: "csv", "jsonl" or "label-studio". By default as the suffix says: .csv or .tsv, .jsonl, or .json.
        delimiter: Of a CSV. Excel expects ";" where the decimal sign is a comma.
        overwrite: Replace files that exist. Otherwise they raise `FileExistsError`.
    """
    path, count = Path(path).expanduser(), 0
    format, delimiter = _settings(path, format, delimiter)
    require_free(path, overwrite)
    exported_at = datetime.now(UTC).isoformat()

    def counted() -> Iterator[Case]:
        nonlocal count
        for case in cases:
            count += 1
            yield case

    with drafting(path.parent, overwrite) as drafts:
        if format is Format.LABEL_STUDIO:
            write_tasks(counted(), path, drafts, exported_at)
        else:
            with drafts.open(path) as file:
                if format is Format.CSV:
                    write_csv(counted(), file, exported_at, delimiter)
                else:
                    _write_json_lines(counted(), file, exported_at)
    return Exported(count, tuple(drafts.by_path))


def _settings(path: Path, format: Format | str | None, delimiter: str | None) -> tuple[Format, str]:
    suffix = path.suffix.lower()
    if format is None and suffix not in _FORMAT_BY_SUFFIX:
        raise ValueError(f"give the format, or end the name {path.name!r} in one of: {', '.join(_FORMAT_BY_SUFFIX)}")
    format = Format(format or _FORMAT_BY_SUFFIX.get(suffix, ""))
    if delimiter is not None and (format is not Format.CSV or delimiter not in DELIMITERS):
        raise ValueError(f"a delimiter is for CSV, and is a comma, a semicolon or a tab; got {named(delimiter)}")
    return format, delimiter or ("\t" if suffix == ".tsv" else ",")


def _write_json_lines(cases: Iterable[Case], file: TextIO, exported_at: str) -> None:
    """Every field, exactly. JSON's escapes keep invisible characters in sight, and lone surrogates writable."""
    encode = json.JSONEncoder(default=datetime.isoformat).encode
    for case in cases:
        row = {"id": case.id, "label": ""} | case.model_dump() | {"label": case.label or "", "exported_at": exported_at}
        file.write(f"{encode(row)}\n")
