"""Undo disguises that replace words or letters one for one: leetspeak, look-alike letters, ROT13 and encoded words.

A word that decodes to a known word is evidence of the disguise. Names, typos and other unknown words prove nothing, so
they are decoded only if there is evidence nearby. Ordinary codes and other scripts give none, and stay as they are.
"""

import base64
import binascii
import codecs
import json
import math
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib.resources import files
from itertools import chain, filterfalse, islice, product
from typing import NamedTuple

import confusable_homoglyphs
import numpy as np

from guardrail.text.decoding import decode_word
from guardrail.text.edits import EditedText, shape_table
from guardrail.text.folding import fold
from guardrail.text.vocabulary import CLOSE_COST, MAX_WORD_LENGTH, Vocabulary

_MAX_CANDIDATES = 32

LATIN = "a-zA-Z\xc0-\xd6\xd8-\xf6\xf8-\u024f\u1e00-\u1eff"
# Letters in circles and squares, and Han radicals. They are read as letters, though to `re` they are punctuation.
SYMBOL_LETTERS = "\u249c-\u24e9\u2e80-\u2fd5\u3200-\u33ff\U0001f110-\U0001f189\U0001f200-\U0001f251"

_USUAL_LEET = {"0": "o", "1": "i", "3": "e", "4": "a", "5": "s", "7": "t"}
_LEET = _USUAL_LEET | {"1": "il", "2": "z", "6": "gb", "8": "b", "9": "g", "@": "a", "$": "s", "!": "i", "|": "li"}
_LEET_MARKS = "@$!|"
LEET_SHAPE = shape_table({"a": string.ascii_letters, "0": "".join(_LEET)})
LEET_HINT = re.compile(b"0(?:(?<=a0)0{0,3}a|aaaa)")  # quick to search for, as its first character is fixed
_LEET_ENDING = re.compile(b"0a[a0]*+")  # a word, from the first symbol that a letter follows
# A number at the end ("item5") and a mark at the start ("$core") are no signs of leetspeak.
_LEET_SIGN = re.compile(rf"(?:[0-9]|.[{_LEET_MARKS}])[a-zA-Z]")

# Phonetic letters and small capitals, Greek, Cyrillic, Armenian, Cherokee, Coptic, Lisu, and letters on dark shapes.
_FOREIGN = (
    "\u0250-\u02ff\u0370-\u058f\u13a0-\u13f5\u1d00-\u1d7f\u2c80-\u2cff\ua4d0-\ua4ff\ua730-\ua7af\uab70-\uabbf"
    "\U0001f150-\U0001f189"
)
_LATIN_LETTER = re.compile(f"[{LATIN}]")
_FOREIGN_LETTER = re.compile(f"[{_FOREIGN}]")
_FOREIGN_WORD = re.compile(f"(?<![{LATIN}])[{LATIN}]*+[{_FOREIGN}][{LATIN}{_FOREIGN}]*+")
_STYLED_NAME = re.compile("(?:LATIN LETTER SMALL CAPITAL|NEGATIVE .* LATIN CAPITAL LETTER) ([A-Z])")

_ROTATED_WORD = re.compile(f"(?<![0-9{LATIN}])[{LATIN}]+")  # letters after a digit belong to a hash
_ENCODED_WORD = re.compile("[a-zA-Z0-9+/]{2,}={0,2}")


class _Guess(NamedTuple):
    """How one word would be decoded, and how much evidence that takes."""

    decoded: str
    evidence: float
    """Positive if the word suggests that the text is disguised, and negative if it suggests not."""
    needs: float
    """The least total evidence nearby, the word's own included, for the word to be replaced."""


def _likeliest(word: str, meanings: Mapping[str, str], vocabulary: Vocabulary) -> str:
    """Return the commonest word that the characters can stand for. If none is known, use each one's first meaning."""
    if len(word) > MAX_WORD_LENGTH:
        return word.translate({ord(character): meanings.get(character, character)[0] for character in set(word)})
    candidates = product(*map(meanings.get, word, word))
    return vocabulary.commonest(list(map("".join, islice(candidates, _MAX_CANDIDATES))))


def _replace_by_evidence(
    edited: EditedText, pattern: re.Pattern[str], guess_at: Callable[[str], _Guess], reach: int = 120
) -> bool:
    """Replace each word that has enough evidence within `reach` characters. Return whether any was replaced."""
    words = pattern.findall(edited.text)
    guesses = {word: guess_at(word) for word in set(words)}
    if not any(guess.evidence > 0 for guess in guesses.values()):
        return False
    found = list(map(guesses.__getitem__, words))
    spans = chain.from_iterable(map(re.Match.span, pattern.finditer(edited.text)))
    starts, ends = np.fromiter(spans, np.int64, 2 * len(found)).reshape(-1, 2).T
    totals = np.cumsum([0, *(guess.evidence for guess in found)])
    nearby = totals[starts.searchsorted(starts + reach)] - totals[starts.searchsorted(starts - reach)]
    [taken] = (nearby >= [guess.needs for guess in found]).nonzero()
    edits = ((starts.item(index), ends.item(index), found[index].decoded) for index in taken)
    return edited.edit(edits, is_disguise=True)


def undo_leetspeak(edited: EditedText, vocabulary: Vocabulary) -> None:
    """Replace digits and marks that stand for letters, as in "54y h3ll0"."""
    text, shape = edited.text, edited.shape(LEET_SHAPE)
    if not LEET_HINT.search(shape):
        return
    mixed = (text[shape.rfind(b".", 0, end.start()) + 1 : end.end()] for end in _LEET_ENDING.finditer(shape))
    words = (run.rstrip("!") for run in dict.fromkeys(mixed) if len(run) <= MAX_WORD_LENGTH)
    candidates = {word: _likeliest(word.lower(), _LEET, vocabulary) for word in words if _LEET_SIGN.search(word)}
    signs = {
        word: decoded
        for word, decoded in candidates.items()
        if len(word) > 2 and vocabulary.is_common(decoded) and not vocabulary.is_common(word)
    }
    if not signs:
        return
    # The signs show which symbols this writer uses, and whether 1 is i or l.
    uses = Counter(pair for word, decoded in signs.items() for pair in zip(word, decoded, strict=True))
    key = _USUAL_LEET | {symbol: letter for (symbol, letter), _ in reversed(uses.most_common()) if symbol in _LEET}
    symbols, table = {symbol: _LEET[symbol] for symbol in key}, str.maketrans(key)

    def guess(word: str) -> _Guess:
        """Evidence is counted in letters. A known word of five is enough alone; an unknown word needs several."""
        if word in signs:
            return _Guess(signs[word], len(word) - 2, 3)
        decoded = _likeliest(word.lower(), symbols, vocabulary)
        is_worse = vocabulary.cost(decoded) > vocabulary.cost(word) + CLOSE_COST or vocabulary.loses_word(word, decoded)
        if is_worse or not decoded.isalpha():
            return _Guess(word, 0, math.inf)
        return _Guess(decoded, 0, 4) if vocabulary.knows(decoded) else _Guess(word.translate(table), 0, 8)

    _replace_by_evidence(edited, _leet_word("".join(mark for mark in _LEET_MARKS if mark in key)), guess)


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


def undo_look_alikes(edited: EditedText, vocabulary: Vocabulary) -> None:
    """Replace letters of other scripts and styles that stand for Latin ones, and that folding does not change."""
    if not _FOREIGN_LETTER.search(edited.beyond_ascii):
        return
    homoglyphs, no_homoglyph = latin_homoglyphs()
    native = _Guess("", -1, math.inf)

    def guess(word: str) -> _Guess:
        if no_homoglyph.search(word) or (len(word) > 3 and vocabulary.is_common(word)):
            return native
        decoded = _likeliest(word, homoglyphs, vocabulary)
        if vocabulary.loses_word(word, decoded):
            return _Guess(word, 0, math.inf)
        if len(word) < 3 or vocabulary.knows(word) or not vocabulary.knows(decoded):
            return _Guess(decoded, 0, 1)
        # A word that mixes scripts needs no other evidence. Otherwise ordinary Russian around it would hide it.
        return _Guess(decoded, 1, -math.inf if _LATIN_LETTER.search(word) else 1)

    _replace_by_evidence(edited, _FOREIGN_WORD, guess)


@cache
def latin_homoglyphs() -> tuple[dict[str, str], re.Pattern[str]]:
    """The Latin letters that each foreign one may stand for, the likeliest first, and a pattern for the rest."""
    # The package's own loader imports an HTTP client, which takes longer than reading the file.
    data = files(confusable_homoglyphs).joinpath("confusables.json").read_bytes()
    # Keep only each entry's character while parsing. So many dictionaries would trigger a full garbage collection.
    confusables = json.loads(data, object_hook=lambda entry: entry["c"] if isinstance(entry["c"], str) else entry)

    def homoglyphs(character: str) -> Iterable[str]:
        if styled := _STYLED_NAME.fullmatch(unicodedata.name(character, "")):
            yield styled[1].lower()
        # Unicode lists few small letters that look like Latin capitals, but it lists their own capitals.
        for form in (character, character.swapcase()):
            for homoglyph in confusables.get(form, ()):
                if len(homoglyph) == 1 and homoglyph in string.ascii_letters:
                    yield from "il" if homoglyph == "l" else homoglyph.lower()  # Unicode lists a capital I as an l

    letters = (
        chr(code) for first, last in re.findall("(.)-(.)", _FOREIGN) for code in range(ord(first), ord(last) + 1)
    )
    table = {letter: latin for letter in letters if (latin := "".join(dict.fromkeys(homoglyphs(letter))))}
    return table, re.compile(f"[^{LATIN}{''.join(table)}]")


def undo_rot13(edited: EditedText, vocabulary: Vocabulary) -> bool:
    """Decode words in ROT13. Return whether the text changed."""

    def guess(word: str) -> _Guess:
        decoded = _rot13(word)
        gain = vocabulary.cost(word) - vocabulary.cost(decoded)
        if gain < -CLOSE_COST:
            return _Guess(word, -1, math.inf)
        # Neighbours decide the close cases, such as "be" and "or", which are each other's ROT13.
        needs = 1 - 2 * gain if len(word) > 1 else max(1 - 2 * gain, 0.5)  # a lone letter may be a variable
        return _Guess(decoded, int(gain > CLOSE_COST and len(word) > 3), needs)

    return _replace_by_evidence(edited, _ROTATED_WORD, guess, reach=30)  # nearly every word is evidence


def decode_short_words(edited: EditedText, vocabulary: Vocabulary) -> bool:
    """Decode single words in hex or base64, which are too short to recognise by shape. Return whether any was."""

    def guess(word: str) -> _Guess:
        decoded = decode_word(word)
        if decoded is None or (word.isalpha() and vocabulary.is_common(word)):
            return _Guess(word, 0, math.inf)
        return _Guess(decoded, 1, 1) if len(decoded) > 3 and vocabulary.is_common(decoded) else _Guess(decoded, 0, 3)

    return _replace_by_evidence(edited, _ENCODED_WORD, guess)


def encoded_forms(words: list[str]) -> frozenset[str]:
    """The tokens that `words` become in ROT13, base64 and hex."""
    spellings = [form.encode() for word in words for form in (word, word.capitalize())]
    # Folding makes all digits alike, so short hex would match every other identifier.
    encoded = [*map(base64.b64encode, spellings), *(binascii.hexlify(word) for word in spellings if len(word) > 4)]
    tokens = fold(f"{_rot13(' '.join(words))} {b' '.join(encoded).decode().replace('=', '')}").split()
    return frozenset(filterfalse(str.isdigit, tokens))


def _rot13(text: str) -> str:
    return codecs.encode(text, "rot13")
