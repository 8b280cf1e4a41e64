"""Turn tokens into the word pieces that the transformer reads."""

import re
import unicodedata

from guardrail.detectors.ldt.encoder import Passage
from guardrail.text import Paragraph, Tokens
from guardrail.text.folding import MAX_EXPANSION

START, END = 1, 2
"""SentencePiece's numbers for the marks round a text."""

MOST_PIECES = 160
"""How many the transformer is trained on, and reads, at once."""

_CONTEXT = 8  # tokens on each side of a passage: an order is foreign only beside the text round it
_LONGEST_GAP = 4
_NOT_QUOTES = re.compile("[^\"'\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb]+")


class PieceVocabulary:
    """A SentencePiece model of lower-case pieces."""

    def __init__(self, serialised: bytes) -> None:
        from sentencepiece import SentencePieceProcessor  # most checks never need it

        self.serialised = serialised
        self._processor = SentencePieceProcessor(model_proto=serialised)

    def __reduce__(self) -> tuple[type["PieceVocabulary"], tuple[bytes]]:
        return PieceVocabulary, (self.serialised,)

    def window(self, tokens: Tokens, passage: Passage) -> tuple[list[str], int]:
        """The spelling of each token of a passage and of its context, and the place of the passage's first."""
        (start, stop), context = passage, 0 if isinstance(passage, Paragraph) else _CONTEXT
        first, last = max(start - context, 0), stop + context
        words, spellings = tokens.words[first : last + 1], tokens.spellings(first, last)
        window = [
            self._spelling(word, written) + _gap(gap, word, following)
            for word, following, (written, gap) in zip(words, [*words[1:], ""], spellings, strict=False)
        ]
        return window, start - first

    def encode(self, window: list[str]) -> list[int]:
        pieces: list[int] = self._processor.encode("".join(window))
        return pieces

    def _spelling(self, folded: str, written: str) -> str:
        """As written, in lower case. Accents and styles that only break a word into more pieces are a disguise."""
        if written.isascii() and written.isprintable():
            return written.lower()
        visible = "".join(filter(_is_kept, written)).lower()
        if not folded.isascii():
            return visible
        return folded if not visible or len(self.encode([folded])) < len(self.encode([visible])) else visible


def _is_kept(character: str) -> bool:
    """Invisible characters are dropped, and so are those that SentencePiece would expand into many."""
    is_short = len(unicodedata.normalize("NFKC", character)) <= MAX_EXPANSION
    return is_short and unicodedata.category(character)[0] != "C"


def _gap(written: str, before: str, after: str) -> str:
    """Between two tokens, quotes stay and all else is a space. Words that were glued together get one too."""
    if written:
        return _NOT_QUOTES.sub(" ", written[:_LONGEST_GAP]) + " " * (len(written) > _LONGEST_GAP)
    return " " * (before.isascii() and before.isalpha() and after.isascii() and after.isalpha())
