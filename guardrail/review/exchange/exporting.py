"""Write cases to a file."""

import filecmp
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, NoReturn, TextIO

from guardrail._utils.arguments import named
from guardrail.review.cases import Case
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

    Returns:
        The number of cases, and the files that were written.

    Raises:
        ValueError: If the format or the delimiter is unknown, or `path` is not a plain file.
        OSError: If the folder cannot be written.
    """
    path, count = Path(path).expanduser(), 0
    format, delimiter = _settings(path, format, delimiter)
    _require_free(path, overwrite)
    exported_at = datetime.now(UTC).isoformat()

    def counted() -> Iterator[Case]:
        nonlocal count
        for case in cases:
            count += 1
            yield case

    with _staging(path.parent, overwrite) as staged:
        if format is Format.LABEL_STUDIO:
            write_tasks(counted(), path, staged.open, exported_at)
        else:
            with staged.open(path) as file:
                if format is Format.CSV:
                    write_csv(counted(), file, exported_at, delimiter)
                else:
                    _write_json_lines(counted(), file, exported_at)
    return Exported(count, tuple(staged.by_path))


def _settings(path: Path, format: Format | str | None, delimiter: str | None) -> tuple[Format, str]:
    suffix = path.suffix.lower()
    if format is None and suffix not in _FORMAT_BY_SUFFIX:
        raise ValueError(f"give the format, or end the name {path.name!r} in one of: {', '.join(_FORMAT_BY_SUFFIX)}")
    format = Format(format or _FORMAT_BY_SUFFIX.get(suffix, ""))
    if delimiter is not None and (format is not Format.CSV or delimiter not in DELIMITERS):
        raise ValueError(f"a delimiter is for CSV, and is a comma, a semicolon or a tab; got {named(delimiter)}")
    return format, delimiter or ("\t" if suffix == ".tsv" else ",")


def _write_json_lines(cases: Iterable[Case], file: TextIO, exported_at: str) -> None:
    """Write every field exactly. JSON's escapes keep invisible characters visible, and lone surrogates writable."""
    encode = json.JSONEncoder(default=datetime.isoformat).encode
    for case in cases:
        row = {"id": case.id, "label": ""} | case.model_dump() | {"label": case.label or "", "exported_at": exported_at}
        file.write(f"{encode(row)}\n")


class _StagedFiles:
    """Private temporary files, which are renamed into place together once all are complete."""

    def __init__(self, scratch: Path, overwrite: bool) -> None:
        self._scratch, self._overwrite = scratch, overwrite
        self.by_path: dict[Path, Path] = {}

    @contextmanager
    def open(self, path: Path) -> Iterator[TextIO]:
        """Open a temporary file for `path`, which must be in the folder given to `_staging`."""
        self.by_path[path] = temporary = self._scratch / path.name
        temporary.touch(0o600)
        with temporary.open("w", encoding="utf-8", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())

    def publish(self) -> None:
        for path, temporary in self.by_path.items():
            if not (path.is_file() and filecmp.cmp(path, temporary, shallow=False)):
                _require_free(path, self._overwrite)
        for path, temporary in self.by_path.items():
            temporary.replace(path)


@contextmanager
def _staging(folder: Path, overwrite: bool) -> Iterator[_StagedFiles]:
    """Stage files in `folder`, and publish them if the block raises nothing."""
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise OSError(f"{folder} is not a folder that you can write to")
    with TemporaryDirectory(prefix=".export-", dir=folder) as scratch:
        staged = _StagedFiles(Path(scratch), overwrite)
        yield staged
        staged.publish()


def _require_free(path: Path, overwrite: bool) -> None:
    # Renaming over a link or a device, such as /dev/stdout, would destroy it.
    if str(path) == "-" or path.is_symlink() or (path.exists() and not path.is_file()):
        raise ValueError(f"{path} is not a plain file; name the file to write")
    if path.exists() and path.stat().st_size and not overwrite:
        raise FileExistsError(f"{path} exists, and may hold somebody's labels; choose another name, or use --overwrite")
