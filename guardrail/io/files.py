"""Find files, and open them as text."""

import codecs
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

STANDARD_INPUT = Path("-")
_SAMPLE_BYTES = 2**20
_PIECE_CHARACTERS = 2**20
# UTF-16 and the code pages are what Excel saves.
_ENCODINGS = "utf-8 utf-16 utf-16-le utf-16-be utf-32 cp874 cp932 cp949 cp950 gb18030".split()
_ENCODINGS += [f"cp{page}" for page in range(1250, 1259)]
# UTF-32's first mark starts with UTF-16's.
_MARKS = {"\ufeff".encode(name): name for name in ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")}
_WORDS = re.compile(r"(?: [^\W\d]{1,20}+[,.]?){4}")


class NotTextError(ValueError):
    """The bytes are not text in the encoding that they were read in."""


def walk(paths: Iterable[Path], on_error: Callable[[OSError], object]) -> Iterator[Path]:
    """Yield the files, and those in the folders in name order, hidden ones included. Links to folders are followed."""
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        seen: set[str] = set()
        for folder, subfolders, names in os.walk(path, onerror=on_error, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:
                subfolders.clear()
                continue
            seen.add(real)
            subfolders[:] = sorted(set(subfolders) - {".git"})
            if Path(folder).name == ".guardrail":  # a review queue that a project keeps there holds attacks on purpose
                names = [name for name in names if name not in ("queue.db", "queue.db-shm", "queue.db-wal")]
            files = (Path(folder, name).absolute() if name == "-" else Path(folder, name) for name in sorted(names))
            # Reading a pipe or a device might never end. A broken link is kept, to be reported.
            yield from (file for file in files if file.is_file() or not file.exists())


def suffix_of(path: Path) -> str:
    """The suffix that gives a file's format: ".csv" for "Rows.CSV.gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def open_bytes(path: Path, *, unzip: bool = False) -> Iterator[io.BufferedReader]:
    """Open a file, or standard input for "-", as a stream whose first megabyte can be peeked at."""
    if path == STANDARD_INPUT and sys.stdin is None:
        raise ValueError(f"{path}: standard input is closed; name a file")
    opener: Any = gzip.open if unzip and path.suffix.lower() == ".gz" else open
    file: Any = sys.stdin.buffer if path == STANDARD_INPUT else opener(path, "rb")
    try:
        with io.BufferedReader(file, _SAMPLE_BYTES) as data:
            yield data
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file: {error}") from None


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """Open a file of the user's own data. By default its encoding is detected. Line ends are not translated."""
    with open_bytes(path, unzip=True) as data:
        encoding = encoding or _encoding_of(data.peek())
        try:
            with io.TextIOWrapper(data, encoding, newline="") as text:
                yield text
        except UnicodeError:
            name = encoding.removesuffix("-sig")
            raise NotTextError(
                f"{path} is not {name} text throughout; save it as CSV or JSON Lines, in UTF-8"
            ) from None


def decode_pieces(file: io.BufferedReader, name: str, encoding: str | None = None) -> Iterator[str]:
    """Yield untrusted text in pieces, or raise NotTextError. Line ends are not translated, so spans stay exact.

    Its encoding is that of its byte-order mark, else the one given, and is never guessed. An attacker could otherwise
    add a byte that makes the guard read gibberish where the application reads orders.
    """
    mark = next(filter(file.peek().startswith, _MARKS), b"")
    file.read(len(mark))
    used = _MARKS.get(mark) or encoding or "utf-8"
    is_utf_8 = codecs.lookup(used).name.startswith("utf-8")
    try:
        with io.TextIOWrapper(file, used, newline="") as text:
            while piece := text.read(_PIECE_CHARACTERS):
                # UTF-16 can decode as UTF-8, with a NUL after each letter. Any binary file decodes in a code page.
                if piece.count("\0") > len(piece) // 4 > 0 or ("\0" in piece and not is_utf_8):
                    raise UnicodeError
                # A UTF-16 mark may precede UTF-8 words, which a loader that ignores errors would still read.
                if mark and not is_utf_8 and _WORDS.search(piece.encode(used).decode(errors="ignore")):
                    raise UnicodeError
                yield piece
    except UnicodeError:
        remedy = "its byte-order mark is wrong" if mark else "convert it, or give its --encoding"
        raise NotTextError(f"{name}: it is not {used.upper()} text; {remedy}") from None


def _encoding_of(start: bytes) -> str:
    """UTF-8 if the bytes are valid UTF-8, else chardet's guess. chardet can be misled by a charset named in a text."""
    with suppress(UnicodeDecodeError):
        codecs.getincrementaldecoder("utf-8")().decode(start)
        return "utf-8-sig"
    import chardet

    # Rows in plain ASCII would outweigh the few that show the code page. Those with a NUL show UTF-16.
    sample = b"\n".join(line for line in start.split(b"\n") if b"\0" in line or not line.isascii())
    return chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)["encoding"] or "utf-8"
