"""What the encoded and disguised parts of a text say."""

from collections.abc import Callable

from guardrail.channels import HEADS, Channel
from guardrail.model import Model
from guardrail.review.views.markup import visible
from guardrail.text import Tokens
from guardrail.text.characters import is_hidden
from guardrail.text.folding import fold
from guardrail.verdict import merged

_CONTEXT_TOKENS = 4


def tokenize(text: str, channel: Channel) -> Tokens:
    """Tokenize with the shipped model, whose vocabulary every fine-tuned model shares."""
    return Model.shipped().detectors[HEADS[channel]].tokens(text, strict=False)


def readings(tokens: Tokens) -> list[str]:
    """Return each stretch that says something other than what is written, with a few words around it.

    Encoded stretches come first, exactly as they decode. Undoing a disguise is a guess that can change an address or an
    amount, so the detector's reading is added only where it differs.
    """
    decoded = _stretches(Tokens(tokens.text, strict=False), lambda written, spelt, _: spelt != written)
    as_written = _without_hidden(tokens.text)
    decoded = [stretch for stretch in decoded if _without_hidden(stretch) not in as_written]
    known = "\n".join(map(_without_hidden, decoded))
    undisguised = map(_without_hidden, _stretches(tokens, _is_disguised))
    return decoded + [stretch for stretch in undisguised if stretch not in known]


def _is_disguised(written: str, spelt: str, word: str) -> bool:
    return spelt != written or (written.lower() != word and word not in fold(visible(written)))


def _stretches(tokens: Tokens, differs: Callable[[str, str, str], bool]) -> list[str]:
    """`differs` is given a token as it is written, as it is spelt once decoded, and folded."""
    spellings = tokens.spellings(0, len(tokens.words))
    forms = zip(tokens.offsets.tolist(), spellings, tokens.words, strict=True)
    places = [
        n for n, ((start, end), (spelt, _), word) in enumerate(forms) if differs(tokens.text[start:end], spelt, word)
    ]
    spans = merged((max(place - _CONTEXT_TOKENS, 0), place + 1 + _CONTEXT_TOKENS) for place in places)
    return ["".join(spelt + gap for spelt, gap in spellings[span.start : span.end]).strip() for span in spans]


def _without_hidden(text: str) -> str:
    return "".join(character for character in text if not is_hidden(character))
