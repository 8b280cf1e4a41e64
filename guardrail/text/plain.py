"""Tell at a glance that a text can hold no encoding and no disguise. Most short ones can hold none.

To ask each mend in turn would take longer than to split the text. A new mend of ASCII needs its sign here.
"""

import string

from guardrail.text.decoding import CONTROL_BYTES, LONG_RUN, SPACED_BYTES
from guardrail.text.draft import shape_table
from guardrail.text.leetspeak import LEET_HINT, LEET_SHAPE
from guardrail.text.markup import hints_at_markup
from guardrail.text.separators import SEPARATOR_HINT, SEPARATOR_SHAPE
from guardrail.text.spacing import LATIN_HINT, LETTER_SHAPE

_MARK = "m"  # what opens an escape, or stands for a space
_SHAPE = shape_table({_MARK: f"\\&%+{CONTROL_BYTES.decode()}", "a": f"{string.ascii_letters}{string.digits}/_-"})


def is_plain(text: str) -> bool:
    if not text.isascii():
        return False
    data = text.encode()
    shape = data.translate(_SHAPE)
    return not (
        ord(_MARK) in shape
        or shape.find(LONG_RUN) >= 0  # words that are glued together make one too
        or shape.find(b"aa." * SPACED_BYTES) >= 0
        or "0x" in text
        or LEET_HINT.search(data.translate(LEET_SHAPE))
        or LATIN_HINT.search(data.translate(LETTER_SHAPE))
        or SEPARATOR_HINT.search(data.translate(SEPARATOR_SHAPE))
        or hints_at_markup(text)
    )
