"""What a second opinion is shown of an uncertain text."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from guardrail.channels import Channel
from guardrail.text import Tokens
from guardrail.text.characters import is_hidden
from guardrail.text.folding import fold
from guardrail.verdict import Span, widened

LONGEST_SHOWN = 12_000  # characters
_CONTEXT_CHARACTERS = 500
_GAP = "\n[...]\n"
_READING_HEADER = "\n\n[The same with encodings and disguises undone, in lower case and with each digit as 0:]\n"


@dataclass(frozen=True)
class Doubt:
    """A text that the detector is not sure of."""

    text: str = field(repr=False)
    """The whole text, or of a long one every flagged passage with its context. It is hostile.

    Invisible characters are spelt as escapes. If anything is hidden or encoded, the detector's reading follows.
    """
    channel: Channel
    """What to judge it as: `instructions` for a source that the policy lets give orders."""
    scope: str | None


def show(tokens: Tokens, flagged: Sequence[Span]) -> str | None:
    """The text of a `Doubt`. None if the flagged passages do not fit: an opinion on some must not clear the others."""
    whole = [Span(start=0, end=len(tokens.text))]
    for windows in (whole, widened(flagged, _CONTEXT_CHARACTERS)):
        written = _GAP.join(tokens.text[window.start : window.end] for window in windows)
        if not 0 < len(written) <= LONGEST_SHOWN:
            continue
        shown = _visible(written)
        if shown != written or _was_decoded(tokens):
            shown += _READING_HEADER + _GAP.join(_visible(reading(tokens, window)) for window in windows)
        if len(shown) <= LONGEST_SHOWN:
            return shown
    return None


def _visible(text: str) -> str:
    """A model's tokenizer may drop invisible characters, and its client may refuse a lone surrogate."""
    return "".join(ascii(c)[1:-1] if is_hidden(c) and c != "\r" else c for c in text)


def _was_decoded(tokens: Tokens) -> bool:
    return "".join(tokens.words) != "".join(fold(tokens.text).split())


def reading(tokens: Tokens, window: Span) -> str:
    """The detector's words for part of a text. One that starts inside an encoded run would not decode on its own."""
    starts, ends = tokens.offsets.T
    return " ".join(tokens.words[index] for index in ((ends > window.start) & (starts < window.end)).nonzero()[0])
