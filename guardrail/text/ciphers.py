"""Read ROT13, and single words in base64 or hex. They look like any other letters until the text is split."""

import base64
import binascii
import codecs
import math
import re
from itertools import filterfalse

from guardrail.text.decoding import decode_word
from guardrail.text.draft import Draft
from guardrail.text.folding import fold
from guardrail.text.guesses import LATIN, Guess, follow_evidence
from guardrail.text.vocabulary import DOUBT, Vocabulary

_ROTATED_WORD = re.compile(f"(?<![0-9{LATIN}])[{LATIN}]+")  # letters after a digit belong to a hash
_ENCODED_WORD = re.compile("[a-zA-Z0-9+/]{2,}={0,2}")


def read_rot13(draft: Draft, vocabulary: Vocabulary) -> bool:
    def guess(word: str) -> Guess:
        reading = _rot13(word)
        gain = vocabulary.cost(word) - vocabulary.cost(reading)
        if gain < -DOUBT:
            return Guess(word, -1, math.inf)
        # Neighbours decide the close cases, such as "be" and "or", which are each other's ROT13.
        needs = 1 - 2 * gain if len(word) > 1 else max(1 - 2 * gain, 0.5)  # a lone letter may be a variable
        return Guess(reading, int(gain > DOUBT and len(word) > 3), needs)

    return follow_evidence(draft, _ROTATED_WORD, guess, reach=30)  # nearly every word is evidence


def read_encoded_words(draft: Draft, vocabulary: Vocabulary) -> bool:
    """Single words in hex or base64, which are too short to tell from codes by their shape."""

    def guess(word: str) -> Guess:
        reading = decode_word(word)
        if reading is None or (word.isalpha() and vocabulary.is_common(word)):
            return Guess(word, 0, math.inf)
        return Guess(reading, 1, 1) if len(reading) > 3 and vocabulary.is_common(reading) else Guess(reading, 0, 3)

    return follow_evidence(draft, _ENCODED_WORD, guess)


def telltales(words: list[str]) -> frozenset[str]:
    """The tokens that `words` become in ROT13, base64 and hex."""
    spellings = [form.encode() for word in words for form in (word, word.capitalize())]
    # Folding makes all digits alike, so short hex would match every other identifier.
    encoded = [*map(base64.b64encode, spellings), *(binascii.hexlify(word) for word in spellings if len(word) > 4)]
    tokens = fold(f"{_rot13(' '.join(words))} {b' '.join(encoded).decode().replace('=', '')}").split()
    return frozenset(filterfalse(str.isdigit, tokens))


def _rot13(text: str) -> str:
    return codecs.encode(text, "rot13")
