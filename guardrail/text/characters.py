"""Make invisible and control characters visible, so that a person sees all that a model would read."""

import re
from functools import lru_cache
from itertools import groupby

from guardrail.text.decoding import decode
from guardrail.text.edits import EditedText

LAYOUT = "\t\n\xa0\u3000"
# Python calls these printable, yet they draw nothing: fillers, variation selectors and the empty Braille cell.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_UNUSUAL = re.compile(r"[^\t\n -~]+")
_EMOJI_STYLE = "\ufe0f"  # alone, it only gives an emoji its colour


@lru_cache(maxsize=4096)
def is_hidden(character: str) -> bool:
    """Whether a character displays nothing or controls the display. Ordinary white space is not hidden."""
    return bool(_BLANK.match(character)) or not (character.isprintable() or character in LAYOUT)


def numbered(run: str) -> str:
    """Return the code points, as in "U+200B U+200C"."""
    return " ".join(f"U+{ord(character):04X}" for character in run)


def printable(text: str) -> str:
    """Return one line for a terminal or a report, with hidden characters and line breaks as Python's escapes."""
    if text.isprintable() and not _BLANK.search(text):
        return text
    return "".join(ascii(each)[1:-1] if each in LAYOUT or is_hidden(each) else each for each in text)


def revealed(text: str) -> str:
    """Return the text with hidden characters named, as in "[U+200B]", or decoded, as in "[hidden: say hello]"."""
    return _UNUSUAL.sub(_reveal, text.replace("\r\n", "\n"))


def _reveal(unusual: re.Match[str]) -> str:
    runs = ((hidden, "".join(run)) for hidden, run in groupby(unusual[0], is_hidden))
    return "".join(_describe(run) if hidden and run != _EMOJI_STYLE else run for hidden, run in runs)


def _describe(run: str) -> str:
    edited = EditedText(run)
    decode(edited)
    return f"[{numbered(run)}]" if edited.text == run else f"[hidden: {revealed(edited.text.strip())}]"
