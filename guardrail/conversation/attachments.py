"""Find the text in an attached file. The sender chooses its bytes and its type, so either one can mark it as text."""

import base64
import codecs
import re
from contextlib import suppress
from urllib.parse import unquote

BASE64 = re.compile(r"[\w+/=\r\n-]*", re.ASCII)
_DATA_URL = re.compile(r"data:([^;,]*+)([^,]*+),")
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
_BINARY_SHARE = 0.03  # the share of control bytes; compressed data has 10%
_WIDE_SHARE = 0.8  # of characters with a zero byte, in UTF-16 that has no byte-order mark
_ASCII_RUN = re.compile(rb"[ -~\t\r\n]{20,}")
_SAMPLE_BYTES = 20_000


def attachment_text(payload: str, mime: str) -> str | None:
    """Return the text in a file that is given as base64, a data URL or plain text. Return None for a binary file."""
    body, encoded = payload, True
    if header := _DATA_URL.match(payload):
        mime, encoded, body = header[1] or "text/plain", "base64" in header[2], unquote(payload[header.end() :])
    try:
        return _text_of(base64.urlsafe_b64decode(body + "=="), mime) if encoded and BASE64.fullmatch(body) else body
    except ValueError:  # it only looked like base64
        return body


def is_data_url(payload: str) -> bool:
    return _DATA_URL.match(payload) is not None


def _text_of(data: bytes, mime: str) -> str | None:
    has_text_type = _TEXT_TYPE.fullmatch(mime.partition(";")[0].strip())
    encoding = _encoding_of(data)
    # A PDF can be all ASCII while its pages are encoded, and silent audio is all zeros.
    if not has_text_type and (encoding is None or data.startswith(b"%PDF-") or not data.strip(b"\0")):
        return None
    text = data.decode(encoding or "utf-8", errors="replace").replace("\0", "")
    if encoding == "utf-8-sig":
        return text
    # The sender can fake an encoding while the provider reads the bytes as UTF-8, so ASCII runs are read too.
    read = set(_ASCII_RUN.findall(text.encode(errors="replace")))
    return "\n".join([text, *(run.decode() for run in _ASCII_RUN.findall(data) if run not in read)])


def _encoding_of(data: bytes) -> str | None:
    """Return the likely encoding, or None for binary data."""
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
