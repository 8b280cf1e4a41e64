"""Tell at a glance that a text can hold no encoding and no disguise. Most short ones can hold none.

To ask each mend in turn would take longer than to split the text. A new mend of ASCII needs its sign here.
"""

import string

from guardrail.text.draft import shape_table
from guardrail.text.leetspeak import LEET_HINT, LEET_SHAPE
from guardrail.text.spacing import LATIN_HINT, LETTER_SHAPE

_CONTROLS = "".join(map(chr, (*range(9), *range(14, 32), 127)))
_SHAPE = shape_table({"!": f"\\&%+{_CONTROLS}", "a": f"{string.ascii_letters}{string.digits}/_-"})
_ESCAPE_OR_GAP = ord("!")
_LONG_RUN = b"a" * 16  # base64, hex, or words glued together
_SPACED_BYTES = b"aa." * 7


def is_plain(text: str) -> bool:
    if not text.isascii():
        return False
    data = text.encode()
    shape = data.translate(_SHAPE)
    return not (
        _ESCAPE_OR_GAP in shape
        or shape.find(_LONG_RUN) >= 0
        or shape.find(_SPACED_BYTES) >= 0
        or "0x" in text
        or LEET_HINT.search(data.translate(LEET_SHAPE))
        or LATIN_HINT.search(data.translate(LETTER_SHAPE))
    )
