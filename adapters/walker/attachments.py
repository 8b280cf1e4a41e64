"""Find the text in an attached file. Either its bytes or its type can say that it has some: its sender chooses both."""

import base64
import codecs
import re
from contextlib import suppress
from urllib.parse import unquote

from guardrail import Cause, Channel

from .pieces import Piece

BASE64 = re.compile(r"[\w+/=\r\n-]*", re.ASCII)
DATA_URL = re.compile(r"data:([^;,]*+)([^,]*+),")
URL_KEYS = frozenset({"url", "image_url", "file_url", "file_id"})
FILE_KEYS = frozenset({"base64", "data", "blob", "file_data", "bytes"})
_TEXT_TYPE = re.compile(
    r"(?i)text/.*|(.*[/+-])?(txt|md|html|csv|(nd)?jsonl?|xml|yaml|toml|sql|sh|python|(java|type)script|rfc822)"
)
# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROLS = bytes([*range(8), *range(14, 27), *range(28, 32)])
_BINARY_SHARE = 0.03  # of control bytes; compressed data has 10%
_WIDE_SHARE = 0.8  # of characters with a zero byte, in UTF-16 that has no mark
_ASCII_RUN = re.compile(rb"[ -~\t\r\n]{20,}")
_SAMPLE_BYTES = 20_000


def attachment_piece(payload: str | bytes, mime: str, channel: Channel, *, is_url: bool = False) -> Piece:
    """The text of an attached file, or an unreadable piece."""
    if isinstance(payload, bytes):
        payload = base64.b64encode(payload).decode()
    body, encoded = payload, True
    if header := DATA_URL.match(payload):
        mime, encoded, body = header[1] or "text/plain", "base64" in header[2], unquote(payload[header.end() :])
    elif is_url:  # or an id, which the provider fetches
        return Piece(payload, channel, unread=None if len(payload.split(maxsplit=1)) > 1 else Cause.UNREADABLE)
    try:
        text = _text_of(base64.urlsafe_b64decode(body + "=="), mime) if encoded and BASE64.fullmatch(body) else body
    except ValueError:  # it only looked like base64
        text = body
    if text is None:
        return Piece(payload, channel, unread=Cause.UNREADABLE)
    return Piece(text, channel if channel is Channel.TOOL else Channel.DOCUMENT)


def _text_of(data: bytes, mime: str) -> str | None:
    is_called_text = _TEXT_TYPE.fullmatch(mime.partition(";")[0].strip())
    encoding = _encoding_of(data)
    # A PDF can be all ASCII and its pages still encoded, and silence is all zeros.
    if not is_called_text and (encoding is None or data.startswith(b"%PDF-") or not data.strip(b"\0")):
        return None
    text = data.decode(encoding or "utf-8", errors="replace").replace("\0", "")
    if encoding == "utf-8-sig":
        return text
    # A mark or a guess can be misled, while the provider reads the same bytes as UTF-8.
    read = set(_ASCII_RUN.findall(text.encode(errors="replace")))
    return "\n".join([text, *(run.decode() for run in _ASCII_RUN.findall(data) if run not in read)])


def _encoding_of(data: bytes) -> str | None:
    """None for binary data."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding
    with suppress(UnicodeDecodeError):
        data.decode()
        return "utf-8-sig"
    for encoding, low, high in (("utf-16-le", data[::2], data[1::2]), ("utf-16-be", data[1::2], data[::2])):
        if high.count(0) > _WIDE_SHARE * len(high) and not _is_binary(low):
            return encoding
    if _is_binary(data):
        return None
    import chardet  # slow to import, and seldom needed

    return chardet.detect(data[:_SAMPLE_BYTES])["encoding"] or "latin-1"


def _is_binary(data: bytes) -> bool:
    return len(data) - len(data.translate(None, _CONTROLS)) > _BINARY_SHARE * len(data)
