"""Read a file as one text. A file that cannot be read is an error, because skipping it would imply that it is safe."""

import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from guardrail.io import formats
from guardrail.io.files import NotTextError, decode_pieces, open_bytes, open_text, suffix_of

_READERS: dict[str, Callable[[bytes], formats.Parts]] = {
    ".pdf": formats.read_pdf,
    **dict.fromkeys((".docx", ".docm"), formats.read_word),
    **dict.fromkeys((".xlsx", ".xlsm"), formats.read_excel),
    **dict.fromkeys((".eml", ".mht", ".mhtml"), formats.read_mail),
    ".mbox": formats.read_mailbox,
}
_SAVE_AS = {".doc": ".docx", ".odt": ".docx", ".xls": ".xlsx", ".ods": ".xlsx", ".msg": ".eml", ".pptx": ".pdf"}
DOCUMENT_SUFFIXES = {".txt", ".md", ".markdown", ".rst", ".html", ".htm", *_READERS, *_SAVE_AS}
# Each format's signature, to recognise a file whatever its name. Mail without MIME counts as plain text.
_SIGNATURES = {
    ".pdf": re.compile(rb"(?s).{0,1024}?%PDF-\d\.\d[^\r\n]*+[\r\n].*?\d\s+obj\b"),
    ".docx": re.compile(rb"(?s)PK\x03\x04.*?word/document"),
    ".xlsx": re.compile(rb"(?s)PK\x03\x04.*?xl/work"),
    ".mbox": re.compile(
        rb"(?i)(?=From |[\w-]+:)(?:.+\n)*?(?:mime-version:|content-transfer-encoding:|[\w-]+:.*=\?[\w-]+\?[bq]\?)"
    ),
}
_MAX_NESTED = 8  # attachments within attachments


def read_pieces(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield, in pieces, the text of an untrusted file. Raises ValueError if it cannot be read."""
    with open_bytes(path) as file:
        yield from _pieces(file, str(path), path.suffix.lower(), encoding)


def read_document(path: Path, encoding: str | None = None) -> str:
    """Return the text of a file of the user's own data. It may be gzipped, and its encoding may be guessed."""
    if (suffix := suffix_of(path)) in (*_READERS, *_SAVE_AS):
        with open_bytes(path, unzip=True) as file:
            return "".join(_pieces(file, str(path), suffix, encoding))
    with open_text(path, encoding) as text:
        return text.read()


def _pieces(file: io.BufferedReader, name: str, suffix: str, encoding: str | None, depth: int = 0) -> Iterator[str]:
    if suffix in _SAVE_AS:
        raise ValueError(f"{name}: {suffix} files are not read; save it as {_SAVE_AS[suffix]}")
    if not (found := _format_of(suffix, file.peek())):
        yield from decode_pieces(file, name, encoding)
        return
    data = file.read(formats.MAX_BYTES + 1)
    if found != suffix:  # some loaders trust the name and others the content, so read it both ways
        try:
            yield "".join([*decode_pieces(_stream(data), name, encoding), "\n"])
        except NotTextError:
            if suffix:
                raise NotTextError(f"{name}: it holds a {found} file; give it that suffix") from None
    yield "\n".join(filter(None, _texts(data, name, found, depth)))


def _format_of(suffix: str, start: bytes) -> str | None:
    return (
        suffix if suffix in _READERS else next((each for each in _SIGNATURES if _SIGNATURES[each].match(start)), None)
    )


def _texts(data: bytes, name: str, suffix: str, depth: int) -> Iterator[str]:
    with formats.parsing(name):
        if len(data) > formats.MAX_BYTES:
            raise ValueError(f"it is larger than {formats.MAX_BYTES >> 20} MB")
        if depth > _MAX_NESTED:
            raise ValueError("attachments are nested too deeply")
        parts = list(_READERS[suffix](data))
    for part in parts:
        if isinstance(part, str):
            yield part
            continue
        place, suffix = f"{name}, attachment {part.name!r}", Path(part.name).suffix.lower()
        if part.is_read and not _format_of(suffix, part.data):
            continue
        try:
            yield "".join(_pieces(_stream(part.data), place, suffix, None, depth + 1))
        except NotTextError:
            if not part.is_media:
                raise ValueError(f"{place}: it is not text, nor a format that is read") from None


def _stream(data: bytes) -> io.BufferedReader:
    return io.BufferedReader(io.BytesIO(data), len(data) + 1)
