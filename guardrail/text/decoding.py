r"""Undo the encodings that a language model can read.

Escapes are undone where they stand, with no parser. So JSON, Python reprs and YAML read as the text that they carry,
keys included, and truncated output, deep nesting and JSON inside prose need no special care. A run of backslashes
counts as one, which reads JSON that was encoded twice (`\\n`) as a model would.
"""

import binascii
import html
import re
import string
import sys
from collections.abc import Iterator
from urllib.parse import unquote

from guardrail.text.edits import EditedText, shape_table

WHOLE_PASSES = 9  # each undoes a layer. Ordinary text has up to two layers, and a URL with redirects four.
# Work is counted in characters, each time that they are passed over.
_SPARE_WORK = 2_000_000  # enough for any nesting within 2,000 characters
_WORK_OF_A_PASS = 100  # the least work that a pass is counted as
_TEXT_SHARE = 0.9  # decoded bytes with a smaller share of text are a hash, a key or a picture
CONTROL_BYTES = bytes([*range(9), *range(14, 32), 127])
LONG_RUN = b"a" * 16  # the shape of the shortest run of hex or base64 that is decoded
SPACED_BYTES = 7  # the shortest run of spaced hex has this many bytes before its last one

_ESCAPE = re.compile(
    r"""\\\\*(?:
        u(?P<high>[dD][89abAB][0-9a-fA-F]{2}) \\+u(?P<low>[dD][c-fC-F][0-9a-fA-F]{2})
      | (?P<bytes>x[0-9a-fA-F]{2} (?:\\+x[0-9a-fA-F]{2})*+)
      | (?P<code>u[0-9a-fA-F]{4} | U[0-9a-fA-F]{8})
      | (?P<fold>\r?\n[ \t]*)  # YAML continues a quoted line, even in the middle of a word
      | [nrtbfvae0NLP]         # line breaks and control characters, which all just separate words
    )?""",
    re.VERBOSE,
)
_LINE_BREAKS = {"n": "\n", "r": "\r"}  # not turned into spaces, since one may stand inside a word
_CODED_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})")
# A page that is escaped at each save, or a URL at each redirect, piles these up without end. They count as one layer.
_PILED_ENTITY = re.compile("&(?:amp;|#38;|#x26;){4,}+")
_PILED_PERCENT = re.compile("%25(?:25){3,}+")
_ENTITY = re.compile(r"&(?:#[0-9]{1,7};?|#[xX][0-9a-fA-F]{1,6};?|[a-zA-Z][a-zA-Z0-9]{1,31};)")
_PERCENT = re.compile(r"%[0-9a-fA-F]{2}(?:%[0-9a-fA-F]{2})*+")
_FORM_WORDS = re.compile(r"\+(?<=[a-zA-Z,.:!?]\+)(?=[a-zA-Z])")  # a query string's spaces
_BYTE = "(?:0x)?[0-9a-fA-F]{2}"
_END = "(?![0-9a-zA-Z])"
# Eight bytes or more. The repeats are possessive, or each would hold memory for backtracking.
_HEX = re.compile(rf"(?<![0-9a-zA-Z]){_BYTE}(?:(, ?|[ :]){_BYTE}(?:\1{_BYTE}{_END}){{6,}}+|(?:{_BYTE}){{7,}}+{_END})")
_READABLE = re.compile(rb"[ -~\n]{20,}")
_SPACE = ord(" ")  # `in` searches bytes far faster for an integer than for a byte string
_PRINTABLE = re.compile(b"[ -~]+")
_BASE64 = re.compile(r"(?:[\w+/-]{60,}+\r?\n(?=[\w+/-]))*+[\w+/-]++={0,2}", re.ASCII)
# Most long runs are paths and names. These patterns rule them out by their digits, far faster than decoding would.
_ASCII_DIGIT = "[CDI-Za-f]"  # the first of four digits, if the first of their three bytes is ASCII text
_CONTINUING = "I-LYZabo-r4-7"  # the second digit, if the second byte continues a character in UTF-8
_TEXT_START = re.compile(f"{_ASCII_DIGIT}[^{_CONTINUING}]|[w-z0-9][{_CONTINUING}]")
_READABLE_HINT = re.compile(f"{_ASCII_DIGIT}(?:...{_ASCII_DIGIT}){{5}}")  # 20 bytes start at least six groups
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_TAGS = re.compile("[\U000e0009-\U000e007e]+")  # invisible copies of the ASCII characters
_SELECTORS = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]{4,}")  # 256 invisible characters, one for each byte
_INVISIBLE_TEXT = re.compile("[\ufe00-\ufe0f\U000e0009-\U000e01ef]")
# A run that can be decoded on its own, because it ends where no encoding can continue. Spaced hex continues after a
# space, but not with the letters g to z. A run of under 16 characters has too few layers to need this.
_SEPARATE_RUN = re.compile(
    r"(?:[\w\\&#;%+/=:,\t\r\n\ufe00-\ufe0f\U000e0009-\U000e01ef-]| (?![g-zG-Z])){16,}+", re.ASCII
)

# A regular expression that has no fixed first character is slow, so hex and base64 are tried only where the text has
# a run of the right shape, which `bytes.translate` finds far faster.
_BASE64_SHAPE = shape_table({"a": string.ascii_letters + string.digits + "+/_-"})
_HEX_SHAPE = shape_table({"a": string.hexdigits, " ": " :,"})


class TooDeeplyEncodedError(ValueError):
    """The text holds more layers of encoding than the guard decodes, so it cannot be screened."""


def decode_fully(edited: EditedText) -> None:
    """Decode every layer, or raise TooDeeplyEncodedError."""
    if not decode(edited):
        raise TooDeeplyEncodedError("the text has too many layers of encoding, so it was not read")


def decode(edited: EditedText) -> bool:
    """Decode as far as the limit allows. Return whether every layer was decoded."""
    if not (_decode_whole(edited) or (_decode_runs(edited) and _decode_whole(edited))):
        return False
    if edited.has_shape(_BASE64_SHAPE, b"a" * 28):
        edited.replace(_base64_runs(edited, 27), _with_text_inside, in_order=False)  # 27 digits hold 20 bytes
    if "+" in edited.text:
        edited.rewrite(_FORM_WORDS, lambda _: " ")
    return True


def decode_word(word: str) -> str | None:
    """The printable ASCII that a word of hex or base64 digits stands for, if any."""
    as_hex = bytes.fromhex(word) if re.fullmatch("(?:[0-9a-fA-F]{2})++", word) else b""
    return next((data.decode() for data in (as_hex, _base64_bytes(word)) if _PRINTABLE.fullmatch(data)), None)


def is_hex_text(run: str) -> bool:
    return _if_text(bytes.fromhex(run)) is not None


def is_base64_text(run: str) -> bool:
    """Whether a run of base64 digits, which may be cut from a longer one, stands for text."""
    return any(_if_text(_base64_bytes(run[skipped:]), share=1) for skipped in range(4))


def _decode_whole(edited: EditedText) -> bool:
    """Decode the whole text, up to `WHOLE_PASSES` times. Return whether no layer is left."""
    return any(not _decode_layer(edited) for _ in range(WHOLE_PASSES))


def _decode_runs(edited: EditedText) -> bool:
    """Decode each encoded run on its own. Return whether that finished within the limit on work.

    A few characters can add a layer. This way each layer costs the length of its run, not that of the whole text.
    """
    work_left, edits = _SPARE_WORK + WHOLE_PASSES * len(edited.text), []
    for match in _SEPARATE_RUN.finditer(edited.text):
        run = EditedText(match[0])
        while _decode_layer(run):
            work_left -= max(len(run.text), _WORK_OF_A_PASS)
            if work_left < 0:
                return False
        if run.text != match[0]:
            edits.append((*match.span(), run.text))
    edited.edit(edits, in_order=False)
    return True


def _decode_layer(edited: EditedText) -> bool:
    """Undo one layer of each encoding. Return whether another may lie under it."""
    changed = False
    if "\\" in edited.text:
        edited.rewrite(_ESCAPE, _unescape)
        changed = _CODED_ESCAPE.search(edited.text) is not None  # its backslash was itself spelt as a code
    if "&" in edited.text:
        edited.rewrite(_PILED_ENTITY, lambda _: "&amp;")
        changed |= edited.rewrite(_ENTITY, _unescape_entity)
    if "%" in edited.text:
        edited.rewrite(_PILED_PERCENT, lambda _: "%25")
        changed |= edited.rewrite(_PERCENT, lambda run: unquote(run[0]))
    has_long_run = edited.has_shape(_BASE64_SHAPE, LONG_RUN)
    has_long_hex = has_long_run and (
        edited.has_shape(_HEX_SHAPE, LONG_RUN) or edited.has_shape(_HEX_SHAPE, b"aa  " * SPACED_BYTES)
    )
    if has_long_hex or edited.has_shape(_HEX_SHAPE, b"aa " * SPACED_BYTES) or "0x" in edited.text:
        changed |= edited.rewrite(_HEX, lambda run: _if_text(bytes.fromhex(re.sub("0x|[ :,]", "", run[0]))))
    if has_long_run:
        runs = (run for run in _base64_runs(edited, len(LONG_RUN)) if _TEXT_START.match(run[0]))
        changed |= edited.replace(runs, lambda run: _if_text(_base64_bytes(run[0]), share=1))
    if edited.beyond_ascii and _INVISIBLE_TEXT.search(edited.beyond_ascii):
        changed |= edited.rewrite(_TAGS, _untag, is_disguise=True)
        changed |= edited.rewrite(_SELECTORS, _unselect, is_disguise=True)
    return changed


def _base64_runs(edited: EditedText, shortest: int) -> Iterator[re.Match[str]]:
    shape, end = edited.shape(_BASE64_SHAPE), 0
    while (start := shape.find(b"a" * shortest, end)) >= 0 and (run := _BASE64.match(edited.text, start)):
        yield run
        end = run.end()


def _unescape_entity(entity: re.Match[str]) -> str | None:
    text = html.unescape(entity[0])
    return None if text == entity[0] else text


def _unescape(escape: re.Match[str]) -> str:
    match escape.lastgroup:
        case "low":
            return bytes.fromhex(escape["high"] + escape["low"]).decode("utf-16-be")
        case "bytes":
            data = bytes.fromhex(re.sub(r"[\\x]", "", escape["bytes"]))
            return _if_text(data, share=1) or data.decode("latin-1")  # a repr of bytes, or of a str
        case "code" if (code := int(escape["code"][1:], 16)) <= sys.maxunicode:
            return chr(code)
        case "fold":
            return ""
        case _:
            return _LINE_BREAKS.get(escape[0][-1], " ")


def _untag(run: re.Match[str]) -> str:
    text = "".join(chr(ord(tag) - 0xE0000) for tag in run[0])
    # A hidden sentence must not run into the visible word before it.
    return f" {text} " if len(text.split()) > 1 else text


def _unselect(run: re.Match[str]) -> str | None:
    text = _if_text(bytes(code - 0xFE00 if code < 0x10000 else code - 0xE0100 + 16 for code in map(ord, run[0])))
    return text and f" {text} "


def _with_text_inside(run: re.Match[str]) -> str | None:
    """Keep a run that is only partly base64, as the rest may be words, and append the text that it decodes to."""
    if "\n" not in run[0] and not _READABLE_HINT.search(run[0]):
        return None
    alignments = (_base64_bytes(run[0][skipped:]) for skipped in range(4))
    found = [
        text.decode() for data in alignments if _SPACE in data for text in _READABLE.findall(data) if _SPACE in text
    ]
    return " ".join([run[0], *found]) if found else None


def _base64_bytes(run: str) -> bytes:
    digits = run.encode().translate(_FROM_URL_SAFE, b"\r\n=")
    return binascii.a2b_base64((digits[:-1] if len(digits) % 4 == 1 else digits) + b"==")


def _if_text(data: bytes, share: float = _TEXT_SHARE) -> str | None:
    text = data.translate(None, CONTROL_BYTES).decode(errors="ignore")
    return text if len(text.encode()) >= share * len(data) else None
