"""Extract the text of PDF, Word, Excel and mail files, including comments, properties and hidden parts."""

import codecs
import email.errors
import email.policy
import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from email.headerregistry import HeaderRegistry
from typing import Any, NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

from guardrail._utils.extras import MissingExtraError, needing

MAX_BYTES = 2**28  # of a file that is read whole, and of what it unpacks to
_MAX_ROWS = 2**20  # as in Excel. A higher row number would stand for empty rows without end.
_OFFICE_NOTES = re.compile(r"(?:.*comment.*|docProps/(?:core|custom)|xl/drawings/\w+)\.xml", re.IGNORECASE)
_MEDIA = re.compile("image/|audio/|video/|application/(?:x-)?pkcs7-signature")
# A header that is parsed as a date or an address loses whatever else it says.
_MAIL_POLICY = email.policy.default.clone(header_factory=HeaderRegistry(use_default_map=False))
# Quoted-printable allows spaces here, and after a lone carriage return Python's decoder would drop the rest.
_SOFT_LINE_BREAK = re.compile(rb"=[ \t]*+(?:\r\n?|\n)")
_NEXT_MESSAGE = re.compile(rb"^(?=From .*\n[\w-]+:)", re.MULTILINE)

logging.getLogger("pypdf").addHandler(logging.NullHandler())  # its warnings would quote the file on the terminal


class Attachment(NamedTuple):
    name: str
    data: bytes
    is_read: bool = False
    """Whether its content has already been yielded as text. It may still be a document in another format."""
    is_media: bool = False
    """Whether it claims to be a picture, a sound or a video, or the signature of a mail."""


Parts = Iterator[str | Attachment]


@contextmanager
def parsing(name: object) -> Iterator[None]:
    """Turn any error of a parser into a ValueError, or a MissingExtraError, that names the file."""
    try:
        with needing("files"):
            yield
    except MissingExtraError as error:
        raise MissingExtraError(f"{name}: {error}") from None
    except Exception as error:  # a damaged file can make a parser raise anything
        raise ValueError(f"{name}: it cannot be read: {str(error) or type(error).__name__}") from error


def read_pdf(data: bytes) -> Parts:
    import pypdf

    pdf = pypdf.PdfReader(io.BytesIO(data))
    if pdf.is_encrypted and not pdf.decrypt(""):
        raise ValueError("the PDF needs a password; save a copy without one")
    pages = [page.extract_text() for page in pdf.pages]
    if not any(map(str.strip, pages)):
        raise ValueError("the PDF's pages hold no text; if they are pictures, run OCR first")
    yield from pages
    notes = [note.get_object() for page in pdf.pages for note in page.annotations or ()]
    values = [note[key] for note in notes if isinstance(note, dict) for key in ("/Contents", "/V") if key in note]
    values += [field.value for field in (pdf.get_fields() or {}).values()]
    values += [value.get_object() for value in (pdf.metadata or {}).values()]
    yield from dict.fromkeys(value for value in values if isinstance(value, str))
    yield from (Attachment(name, each) for name, versions in pdf.attachments.items() for each in versions)


def read_word(data: bytes) -> Parts:
    from docx2python import docx2python

    _check_unpacked_size(data)
    with docx2python(io.BytesIO(data), duplicate_merged_cells=False) as document:
        yield document.text
    yield from _office_notes(data)


def read_excel(data: bytes) -> Parts:
    lines: dict[str, None] = {}
    for formulas in (False, True):  # a loader may take a formula, or the value that was saved with it
        for title, rows in read_sheets(data, formulas=formulas):
            lines |= dict.fromkeys([title, *("\t".join(filter(None, row)) for row in rows)])
    yield from (*lines, *_office_notes(data))


def read_sheets(data: bytes, *, formulas: bool = False) -> Iterator[tuple[str, Iterator[list[str]]]]:
    """Return each sheet's title and rows. Hidden ones are included."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    def rows(sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # cells beyond the size that the file claims would go unread
        for number, row in enumerate(sheet.values):
            if number == _MAX_ROWS:
                raise ValueError("a sheet has more rows than Excel allows")
            yield ["" if value is None else unescape(str(value)) for value in row]

    _check_unpacked_size(data)
    book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=not formulas)
    return ((sheet.title, rows(sheet)) for sheet in book.worksheets)


def read_mail(data: bytes) -> Parts:
    data = _SOFT_LINE_BREAK.sub(b"=\n", data.removeprefix(codecs.BOM_UTF8))
    for part in email.message_from_bytes(data, policy=_MAIL_POLICY).walk():
        yield "\n".join(f"{name}: {value}" for name, value in part.items())
        yield from filter(None, (part.get_unixfrom(), part.preamble, part.epilogue))
        if not isinstance(body := part.get_payload(decode=True), bytes):
            continue
        if any(isinstance(defect, email.errors.InvalidBase64CharactersDefect) for defect in part.defects):
            raise ValueError("a part of the mail claims to be base64, and is not")
        name, charset = part.get_filename(""), part.get_content_charset("utf-8")
        # Text with a NUL is UTF-16 or no text at all, whatever the sender says, so it is read as a file. So is text in
        # a charset that Python has no name for.
        if is_read := part.get_content_maintype() == "text" and b"\0" not in body and _is_known(charset):
            yield body.decode(charset, "replace")
            if "a".encode(charset) != b"a":  # the sender may have named it to turn plain words into gibberish
                yield body.decode("ascii", "ignore")
        yield Attachment(name, body, is_read, is_media=_MEDIA.match(part.get_content_type()) is not None)


def _is_known(charset: str) -> bool:
    try:
        return bool("a".encode(charset))
    except (LookupError, ValueError):
        return False


def read_mailbox(data: bytes) -> Parts:
    for message in _NEXT_MESSAGE.split(data):
        yield from read_mail(message)


def _check_unpacked_size(data: bytes) -> None:
    if sum(member.file_size for member in ZipFile(io.BytesIO(data)).infolist()) > MAX_BYTES:
        raise ValueError(f"it unpacks to more than {MAX_BYTES >> 20} MB")


def _office_notes(data: bytes) -> list[str]:
    """Comments, properties and a workbook's text boxes, which the libraries leave out of the text."""
    with ZipFile(io.BytesIO(data)) as archive:
        parts = [
            ElementTree.fromstring(archive.read(name)) for name in archive.namelist() if _OFFICE_NOTES.fullmatch(name)
        ]
    return [" ".join(part.itertext()) for part in parts]
