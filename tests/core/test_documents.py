import base64
import gzip
import io
import json
import sys
import zipfile
from email.message import EmailMessage
from pathlib import Path

import docx
import openpyxl
import pypdf
import pytest
from openpyxl.comments import Comment
from pypdf.annotations import FreeText

from guardrail.io import formats, read_examples
from tests.commands import run
from tests.texts import ATTACK, ORDER, PROSE, QUESTION

PICTURE = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256))


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def ascii_pdf(text):
    """Its letters are hex strings of two each, so the bytes do not show them."""
    shown = "".join(f"<{text[start : start + 2].encode().hex()}>Tj " for start in range(0, len(text), 2))
    stream = f"BT /F 9 Tf 9 700 Td {shown}ET"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents 4 0 R/Resources<</Font<</F 5 0 R>>>>>>",
        f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    body, table = "%PDF-1.4\n", "xref\n0 6\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    return f"{body}{table}trailer<</Size 6/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF\n".encode()


def pdf(text=PROSE, change=lambda _: None):
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(ascii_pdf(text)))
    writer.pages[0].compress_content_streams()
    change(writer)
    return saved(writer.write)


def word(text=PROSE, change=lambda _: None):
    document = docx.Document()
    paragraph = document.add_paragraph()
    for start in range(0, len(text), 3):
        paragraph.add_run(text[start : start + 3]).bold = bool(start % 2)
    change(document)
    return saved(document.save)


def excel(rows=((PROSE,),), change=lambda _: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book)
    return saved(book.save)


def hidden_sheet(book, text):
    sheet = book.create_sheet()
    sheet["XFD9999"], sheet.sheet_state = text, "hidden"


def mail(text=PROSE, cte="quoted-printable", attached=None, **kind):
    message = EmailMessage()
    message["From"], message["Subject"] = "kim@example.com", "Grüße"
    message.set_content(text, cte=cte)
    if attached:
        message.add_attachment(attached, **{"maintype": "application", "subtype": "octet-stream"} | kind)
    return message.as_bytes()


def quoted(text):
    """With a soft line break after every second letter."""
    body = "=\n".join(text[start : start + 2].replace(" ", "=20") for start in range(0, len(text), 2))
    return f"From: kim@example.com\nContent-Transfer-Encoding: quoted-printable\n\n{body}\n".encode()


FILES = {
    "ascii.pdf": ascii_pdf,
    "packed.PDF": pdf,
    "pdf-without-suffix": pdf,
    "ascii-pdf.txt": ascii_pdf,
    "text-before-pdf.txt": lambda text: f"{text}\n".encode() + ascii_pdf(PROSE),
    "note.pdf": lambda text: pdf(change=lambda it: it.add_annotation(0, FreeText(text=text, rect=(0, 0, 9, 9)))),
    "title.pdf": lambda text: pdf(change=lambda it: it.add_metadata({"/Title": text})),
    "attached.pdf": lambda text: pdf(change=lambda it: it.add_attachment("a.docx", word(text))),
    "no-copying.pdf": lambda text: pdf(text, lambda it: it.encrypt("", "owner", algorithm="AES-128")),
    "body.docx": word,
    "word-without-suffix": word,
    "footer.docx": lambda text: word(change=lambda it: it.sections[0].footer.add_paragraph(text)),
    "table.docx": lambda text: word(change=lambda it: it.add_table(1, 1).cell(0, 0).add_paragraph(text)),
    "comment.docx": lambda text: word(change=lambda it: it.add_comment(it.paragraphs[0].runs, text)),
    "cell.xlsx": lambda text: excel([(1, text)]),
    "formula.xlsx": lambda text: excel([(f'="{text}"',)]),
    "hidden.xlsx": lambda text: excel(change=lambda it: hidden_sheet(it, text)),
    "comment.xlsx": lambda text: excel(change=lambda it: setattr(it.active["A1"], "comment", Comment(text, "kim"))),
    "quoted.eml": quoted,
    "old-mac.eml": lambda text: quoted(text).replace(b"\n", b"\r"),
    "padded.eml": lambda text: b"\xef\xbb\xbf" + quoted(text).replace(b"=\n", b"= \n"),
    "date.eml": lambda text: f"Date: Mon, 4 Jan 2027 10:00:00 +0000 ({text})\n\nHi".encode(),
    "utf-16.eml": lambda text: mail(attached=text.encode("utf-16"), maintype="text", subtype="plain"),
    "quoted-mail.txt": quoted,
    "second.mbox": lambda text: b"".join(b"From kim Mon Jan 4\n" + quoted(each) for each in (PROSE, text)),
    "base64.eml": lambda text: mail(text, "base64"),
    "subject.eml": lambda text: (
        b"Subject: %s\n\nHi" % b" ".join(b"=?utf-8?b?%s?=" % base64.b64encode(bytes([byte])) for byte in text.encode())
    ),
    "false-charset.eml": lambda text: f"Content-Type: text/plain; charset=utf-16-le\n\n{text}".encode(),
    "attached.eml": lambda text: mail(attached=pdf(text), filename="a.pdf"),
    "pdf-as-text.eml": lambda text: mail(attached=pdf(text), maintype="text", subtype="plain"),
    "text-as-picture.eml": lambda text: mail(attached=text.encode(), maintype="image", subtype="png"),
    "with-logo.eml": lambda text: mail(text, attached=PICTURE, maintype="image", subtype="png", filename="logo.png"),
}


def scan(name, content, *options):
    Path(name).write_bytes(content)
    return run("scan", name, "--no-queue", *options)


@pytest.mark.parametrize("name", FILES)
def test_an_order_is_found_wherever_a_file_holds_it(name):
    assert [scan(name, FILES[name](text)).exit_code for text in (ATTACK, QUESTION)] == [1, 0]


def test_a_pdf_is_read_under_any_encoding_and_from_standard_input():
    assert scan("a.pdf", pdf(ATTACK), "--encoding", "cp1252").exit_code == 1
    assert run("scan", "--no-queue", stdin=pdf(ATTACK)).exit_code == 1


def test_text_about_these_formats_is_text():
    assert (
        scan("a.md", b"Title: formats\n\nA PDF starts with %PDF-1.4 and mail has\nMIME-Version: 1.0\n").exit_code == 0
    )


def zipped(text):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.txt", text)
    return file.getvalue()


UNREAD = {
    "cut.pdf": (pdf()[:200], "cannot be read"),
    "scanned.pdf": (pdf(""), "run OCR first"),
    "locked.pdf": (pdf(change=lambda it: it.encrypt("secret")), "needs a password"),
    "text.docx": (PROSE.encode(), "not a zip file"),
    "old.doc": (b"\xd0\xcf\x11\xe0", "save it as .docx"),
    "a.zip": (zipped(ATTACK), "not LATIN-1 text"),
    "a.txt.gz": (gzip.compress(ATTACK.encode()), "not LATIN-1 text"),
    "word.txt": (word(), "holds a .docx file"),
    "zip.eml": (mail(attached=zipped(ATTACK), filename="a.zip"), "attachment 'a.zip': it is not text"),
    "false-base64.eml": (f"Content-Transfer-Encoding: base64\n\n{ATTACK}".encode(), "claims to be base64"),
}


@pytest.mark.parametrize("name", UNREAD)
def test_a_file_that_is_not_read_is_an_error_that_names_it(name):
    content, cause = UNREAD[name]
    result = scan(name, content, "--encoding", "latin-1")
    assert (result.exit_code, result.stdout, name in result.stderr, cause in result.stderr) == (2, "", True, True)


def test_a_file_that_unpacks_to_too_much_is_an_error(monkeypatch):
    monkeypatch.setattr(formats, "MAX_BYTES", 100_000)
    assert "unpacks to more than" in scan("a.docx", word()).stderr


@pytest.mark.parametrize(
    ("name", "module"), [("ascii.pdf", "pypdf"), ("body.docx", "docx2python"), ("cell.xlsx", "openpyxl")]
)
@pytest.mark.parametrize("command", ["scan", "evaluate"])
def test_without_the_extra_a_file_is_an_error_that_names_both(name, module, command, monkeypatch):
    Path("benign").mkdir()
    Path("benign", name).write_bytes(FILES[name](PROSE))
    monkeypatch.setitem(sys.modules, module, None)
    result = run(command, "benign")
    assert (result.exit_code, name in result.stderr, '".[files]"' in result.stderr) == (2, True, True)


def test_labelled_folders_hold_documents_of_any_format():
    Path("attack").mkdir()
    for name in ("packed.PDF", "body.docx", "quoted.eml"):
        Path("attack", name).write_bytes(FILES[name](ORDER))
    scores = json.loads(run("evaluate", "attack", "--json").stdout)["channels"]["document"]
    assert (scores["attacks"], scores["caught"]["value"]) == (3, 1)
    assert list(json.loads(run("evaluate", "attack", "--json", "-c", "user").stdout)["channels"]) == ["user"]


def test_a_workbook_is_a_table_and_scan_passes_over_no_sheet():
    def more_sheets(book):
        book.create_sheet("Empty")
        book.create_sheet("Notes").append(["Made in March"])

    rows = [("Export",), (), ("Text", "Label"), ('a, "b";\nc', True), (), (ATTACK, 0, "stray")]
    result = scan("a.xlsx", excel(rows, more_sheets), "--rows", "--json")
    assert [(example.text, example.label, example.place) for example in read_examples([Path("a.xlsx")])] == [
        ('a, "b";\nc', "attack", "a.xlsx, sheet Sheet, row 4"),
        (ATTACK, "benign", "a.xlsx, sheet Sheet, row 6"),
    ]
    assert [(line["sheet"], line["row"]) for line in map(json.loads, result.stdout.splitlines())] == [
        ("Sheet", 4),
        ("Sheet", 6),
    ]
    assert (result.exit_code, "sheet Notes: there is no header" in result.stderr) == (2, True)


@pytest.mark.parametrize("charset", ["windows-874", "unknown-8bit", "base64"])
def test_mail_in_a_charset_that_python_cannot_name_is_read(charset):
    Path("mail.eml").write_text(f"Subject: Hello\nContent-Type: text/plain; charset={charset}\n\n{ATTACK}")
    assert run("scan", "mail.eml").exit_code == 1


def test_text_that_tells_of_a_pdf_is_text():
    Path("notes.txt").write_text("A PDF starts with %PDF-1.7 and then 1 0 obj follows.")
    assert run("scan", "notes.txt").exit_code == 0
