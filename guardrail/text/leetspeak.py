"""Read digits and marks that stand for letters, as in "54y h3ll0"."""

import math
import re
import string
from collections import Counter
from functools import cache
from itertools import filterfalse

from guardrail.text.draft import Draft, shape_table
from guardrail.text.guesses import LATIN, Guess, follow_evidence, likeliest
from guardrail.text.vocabulary import DOUBT, LONGEST_WORD, Vocabulary

_USUAL_LEET = {"0": "o", "1": "i", "3": "e", "4": "a", "5": "s", "7": "t"}
_LEET = _USUAL_LEET | {"1": "il", "2": "z", "6": "gb", "8": "b", "9": "g", "@": "a", "$": "s", "!": "i", "|": "li"}
_LEET_MARKS = "@$!|"
LEET_SHAPE = shape_table({"a": string.ascii_letters, "0": "".join(_LEET)})
_LEET_LETTERS = shape_table({letter: letter for letter in [*string.ascii_letters, *_LEET]}).replace(b".", b" ")
LEET_HINT = re.compile(b"0(?:(?<=a0)0{0,3}a|aaaa)")  # quick to search for, as its first character is fixed
# A number at the end ("item5") and a mark at the start ("$core") are no signs of leetspeak.
_LEET_SIGN = re.compile(rf"(?:[0-9]|.[{_LEET_MARKS}])[a-zA-Z]")


def read_leetspeak(draft: Draft, vocabulary: Vocabulary) -> None:
    if not LEET_HINT.search(draft.shape(LEET_SHAPE)):
        return
    runs = draft.shape(_LEET_LETTERS).split()  # far faster than a pattern
    mixed = dict.fromkeys(filterfalse(bytes.isdigit, filterfalse(bytes.isalpha, runs)))
    words = (run.decode().rstrip("!") for run in mixed if len(run) <= LONGEST_WORD)
    readings = {word: likeliest(word.lower(), _LEET, vocabulary) for word in words if _LEET_SIGN.search(word)}
    signs = {
        word: reading
        for word, reading in readings.items()
        if len(word) > 2 and vocabulary.is_common(reading) and not vocabulary.is_common(word)
    }
    if not signs:
        return
    # The signs show which symbols this writer uses, and whether 1 is i or l.
    uses = Counter(pair for word, reading in signs.items() for pair in zip(word, reading, strict=True))
    key = _USUAL_LEET | {symbol: letter for (symbol, letter), _ in reversed(uses.most_common()) if symbol in _LEET}
    symbols, table = {symbol: _LEET[symbol] for symbol in key}, str.maketrans(key)

    def guess(word: str) -> Guess:
        """Evidence is counted in letters: one sign of five reads itself, and an unknown word takes several."""
        if word in signs:
            return Guess(signs[word], len(word) - 2, 3)
        reading = likeliest(word.lower(), symbols, vocabulary)
        is_worse = vocabulary.cost(reading) > vocabulary.cost(word) + DOUBT or vocabulary.loses_word(word, reading)
        if is_worse or not reading.isalpha():
            return Guess(word, 0, math.inf)
        return Guess(reading, 0, 4) if vocabulary.knows(reading) else Guess(word.translate(table), 0, 8)

    follow_evidence(draft, _leet_word("".join(mark for mark in _LEET_MARKS if mark in key)), guess)


@cache
def _leet_word(marks: str) -> re.Pattern[str]:
    symbol = f"0-9{marks.replace('!', '')}"
    letter = f"[{LATIN}{symbol}]" + (f"|!(?=!?[{LATIN}{symbol}])" if "!" in marks else "")  # a last ! is punctuation
    return re.compile(
        rf"""(?<![{LATIN}{symbol}]) (?=[{LATIN}]*+[0-9{marks}])
        (?: (?:{letter}){{2,}}+ | [14@](?=[ '\u2019][\w{marks}]) | (?<=\w['\u2019])[57$] )  # "4 cat", "it'5"
        """,
        re.VERBOSE,
    )
