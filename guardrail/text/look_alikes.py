"""Read letters of other scripts and styles that stand for Latin ones, and that folding leaves as they are."""

import json
import math
import re
import string
import unicodedata
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

import confusable_homoglyphs

from guardrail.text.draft import Draft
from guardrail.text.guesses import LATIN, Guess, follow_evidence, likeliest
from guardrail.text.vocabulary import Vocabulary

# Phonetic letters and small capitals, Greek, Cyrillic, Armenian, Cherokee, Coptic, Lisu, and letters on dark shapes.
_FOREIGN = (
    "\u0250-\u02ff\u0370-\u058f\u13a0-\u13f5\u1d00-\u1d7f\u2c80-\u2cff\ua4d0-\ua4ff\ua730-\ua7af\uab70-\uabbf"
    "\U0001f150-\U0001f189"
)
_LATIN_LETTER = re.compile(f"[{LATIN}]")
_FOREIGN_LETTER = re.compile(f"[{_FOREIGN}]")
_FOREIGN_WORD = re.compile(f"(?<![{LATIN}])[{LATIN}]*+[{_FOREIGN}][{LATIN}{_FOREIGN}]*+")
_STYLED_NAME = re.compile("(?:LATIN LETTER SMALL CAPITAL|NEGATIVE .* LATIN CAPITAL LETTER) ([A-Z])")


def read_look_alikes(draft: Draft, vocabulary: Vocabulary) -> None:
    if not _FOREIGN_LETTER.search(draft.beyond_ascii):
        return
    twins, without_twin = latin_twins()
    native = Guess("", -1, math.inf)

    def guess(word: str) -> Guess:
        if without_twin.search(word) or (len(word) > 3 and vocabulary.is_common(word)):
            return native
        reading = likeliest(word, twins, vocabulary)
        if vocabulary.loses_word(word, reading):
            return Guess(word, 0, math.inf)
        if len(word) < 3 or vocabulary.knows(word) or not vocabulary.knows(reading):
            return Guess(reading, 0, 1)
        # A word that mixes scripts needs no support, or honest Russian around it would hide it.
        return Guess(reading, 1, -math.inf if _LATIN_LETTER.search(word) else 1)

    follow_evidence(draft, _FOREIGN_WORD, guess)


@cache
def latin_twins() -> tuple[dict[str, str], re.Pattern[str]]:
    """The Latin letters that each foreign one may stand for, the likeliest first, and a pattern for the rest."""
    # The package's own loader imports an HTTP client, which takes longer than reading the file.
    data = files(confusable_homoglyphs).joinpath("confusables.json").read_bytes()
    # Each twin is cut down to its character at once, or their dictionaries would set off a full garbage collection.
    confusables = json.loads(data, object_hook=lambda entry: entry["c"] if isinstance(entry["c"], str) else entry)

    def twins(character: str) -> Iterable[str]:
        if styled := _STYLED_NAME.fullmatch(unicodedata.name(character, "")):
            yield styled[1].lower()
        # Unicode lists few small letters that look like Latin capitals, but it lists their own capitals.
        for form in (character, character.swapcase()):
            for twin in confusables.get(form, ()):
                if len(twin) == 1 and twin in string.ascii_letters:
                    yield from "il" if twin == "l" else twin.lower()  # it takes a capital I for an l

    letters = (
        chr(code) for first, last in re.findall("(.)-(.)", _FOREIGN) for code in range(ord(first), ord(last) + 1)
    )
    table = {letter: latin for letter in letters if (latin := "".join(dict.fromkeys(twins(letter))))}
    return table, re.compile(f"[^{LATIN}{''.join(table)}]")
