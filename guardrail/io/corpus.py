"""Read the texts that `guardrail scan` screens. They may be hostile, so any that cannot be read is reported."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from guardrail.io.documents import read_pieces
from guardrail.io.examples import holds_rows, read_text_records, text_of
from guardrail.io.files import walk


class Entry(NamedTuple):
    """One text to screen: a whole file, or a row of a table."""

    text: str
    path: Path
    place: str
    row: int | None = None
    sheet: str | None = None
    digest: str | None = None
    """The whole file's digest, if the file is too large to screen. `text` is then only its start."""


@dataclass(frozen=True)
class Corpus:
    """An iterable over the texts in files and folders."""

    paths: Iterable[Path]
    longest: Callable[[Path], int]
    """Returns the size limit for a file, in characters."""
    on_error: Callable[[str], object]
    """Called with a message for each file or row that cannot be read. Iteration then continues."""
    on_note: Callable[[str], object]
    columns: tuple[str, ...] | None = None
    """Possible names of the text column. If given, each row of a table is a text. Otherwise each file is."""
    encoding: str | None = None
    excluded: Collection[str] = ()
    """Patterns for the files to skip, matched against the end of their path."""

    def count(self) -> int | None:
        """Return the number of texts, or None if the files would have to be read to count them."""
        return None if self.columns else sum(1 for _ in self._files(self.paths, lambda _: None))

    def __iter__(self) -> Iterator[Entry]:
        for given in self.paths:
            for path in self._files([given], lambda error: self.on_error(f"{error.filename}: {error.strerror}")):
                try:
                    if self.columns and holds_rows(path, self.columns, self.encoding, named=path == given):
                        yield from self._rows(path, self.columns)
                    else:
                        yield self._whole(path)
                except OSError as error:
                    self.on_error(f"{path}: {error.strerror or error}")
                except (ValueError, ImportError) as error:
                    self.on_error(str(error))

    def _files(self, paths: Iterable[Path], on_error: Callable[[OSError], object]) -> Iterator[Path]:
        return (path for path in walk(paths, on_error) if not any(map(path.match, self.excluded)))

    def _rows(self, path: Path, columns: tuple[str, ...]) -> Iterator[Entry]:
        for index, record in enumerate(read_text_records(path, columns, self.encoding, every_sheet=True)):
            if not index and len(names := [name for name in columns if name in record.fields]) > 1:
                self.on_note(f"{path}: screening the column {names[0]}, not {names[1]}; choose with --text-column")
            try:
                yield Entry(text_of(record, columns), path, record.place, record.number, record.sheet)
            except ValueError as error:
                self.on_error(str(error))

    def _whole(self, path: Path) -> Entry:
        text, longest, pieces = "", self.longest(path), read_pieces(path, self.encoding)
        for piece in pieces:
            text += piece
            if len(text) > longest:  # it will be blocked unread, so the rest is only hashed
                digest = hashlib.sha256()
                for part in chain([text], pieces):
                    digest.update(part.encode("utf-8", "surrogatepass"))
                return Entry(text, path, str(path), digest=digest.hexdigest())
        return Entry(text, path, str(path))
