r"""Read JSON, Python reprs and YAML as the text that they carry.

Escapes are undone where they stand, with no parser. So keys are read with their values, and truncated output, deep
nesting and JSON inside prose need no special care. A run of backslashes counts as one, which reads JSON that was
encoded twice (`\\n`) as a model would.
"""

import re
import sys

import numpy as np

from guardrail.arrays import Integers

_ESCAPE = re.compile(
    r"""\\\\*(?:
        u(?P<high>[dD][89abAB][0-9a-fA-F]{2}) \\+u(?P<low>[dD][c-fC-F][0-9a-fA-F]{2})
      | (?P<code>x[0-9a-fA-F]{2} | u[0-9a-fA-F]{4} | U[0-9a-fA-F]{8})
      | (?P<fold>\r?\n[ \t]*)  # YAML continues a quoted line, even in the middle of a word
      | [nrtbfvae0NLP]         # line breaks and control characters, which all just separate words
    )?""",
    re.VERBOSE,
)


def unescape(text: str) -> str:
    """Replace each escape by the character that it stands for."""
    return _ESCAPE.sub(_meaning, text) if "\\" in text else text


def escaped_offsets(text: str, offsets: Integers) -> Integers:
    """Map offsets into `unescape(text)` back to offsets into `text`."""
    ends, savings = [0], [0]
    for escape in _ESCAPE.finditer(text):
        savings.append(savings[-1] + len(escape[0]) - len(_meaning(escape)))
        ends.append(escape.end() - savings[-1])
    saved: Integers = np.array(savings)[np.searchsorted(ends, offsets, side="right") - 1]
    return offsets + saved


def _meaning(escape: re.Match[str]) -> str:
    match escape.lastgroup:
        case "low":
            return bytes.fromhex(escape["high"] + escape["low"]).decode("utf-16-be")
        case "code" if (code := int(escape["code"][1:], 16)) <= sys.maxunicode:
            return chr(code)
        case "fold":
            return ""
        case _:
            return " "
