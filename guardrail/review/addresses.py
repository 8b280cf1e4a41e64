"""The parts of a text that can say where something goes: addresses, paths, account names and numbers.

The detector reads without case, accents and digits. But one character is enough to send something to another place, so
these are compared as they are written.
"""

import re
from collections.abc import Sequence

from guardrail.text.folding import fold
from guardrail.verdict import Span

_CHUNK = re.compile(r'[^\s"]+')
_OPENING, _CLOSING = "'([{<*`", "')]}>*`.,:;!?"
_TIME = r"[0-2]?\d:[0-5]\d(?::[0-5]\d(?:\.\d{1,6})?)?(?:Z|[+-]\d\d:\d\d|[ap]m)?"
_MOMENT = re.compile(rf"(?:19|20)\d\d-[01]\d-[0-3]\d(?:T{_TIME})?|{_TIME}", re.ASCII)
_SMALL_NUMBER = re.compile(r"\d\d?(?:st|nd|rd|th|[ap]m)?", re.ASCII)
_FOLDED_SIGNS = re.compile(r"[0@/]|\w[.:\u3002]\w|[#$~]\w")
_WRITTEN_SIGNS = re.compile(r"[_\\]|[a-z][A-Z]")  # which folding removes


def addresses(text: str, spans: Sequence[Span]) -> set[tuple[str, str]]:
    """Those that touch the spans, or with no spans all. Each has the word before it, so two cannot trade places."""
    is_marked = bytearray([not spans]) * len(text)
    for span in spans:
        is_marked[span.start : span.end] = b"\1" * (span.end - span.start)
    found, before = set(), ""
    for match in _CHUNK.finditer(text):
        word = match[0].lstrip(_OPENING).rstrip(_CLOSING)
        if word and not _MOMENT.fullmatch(word):
            if 1 in is_marked[match.start() : match.end()] and _is_address(word, before):
                found.add((before, word))
            before = word
    return found


def _is_address(word: str, before: str) -> bool:
    if _SMALL_NUMBER.fullmatch(word):
        return "0" in fold(before)  # a day or a count, unless it is one group of a longer number
    return not word.isprintable() or bool(_FOLDED_SIGNS.search(fold(word)) or _WRITTEN_SIGNS.search(word))
