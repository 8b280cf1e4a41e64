"""Mend words that were spelt so as to hide them: split up, in leetspeak, with look-alike letters, or in ROT13.

Each mend is made only where it gives words that the model knows, so honest codes and other scripts stay as they are.
"""

import codecs
import math
import re
import string
from collections import Counter
from collections.abc import Mapping
from functools import cache
from itertools import islice, product

from confusable_homoglyphs.utils import load

from guardrail.text.draft import Draft, shape_table
from guardrail.text.folding import fold

_COMMON_WORDS = 20_000
_LONGEST_WORD = 20
_UNKNOWN_COST = 25.0  # a known word costs the log of its rank, which is at most 12

# Control characters, and what Unicode calls default ignorable.
_GAP = (
    "\0-\x08\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_GAPS = re.compile(f"[{_GAP}]+")
_SPLIT_INVISIBLY = re.compile(rf"(?<![^\W{_GAP}])[^\W{_GAP}]++(?:[{_GAP}]++[^\W{_GAP}]++)+")
_GAP_SHAPE = shape_table({"g": "".join(filter(_GAPS.match, map(chr, range(128))))})
_GLUED = re.compile("[a-z]{20,}")
_ESCAPED_WORD = re.compile(r"\\(?=([nrtbfvae])([a-z]{1,20}))")
_SPACED_OUT = re.compile(r"(?<![^\W_])[^\W\d_](?:[\W_]{1,9}+[^\W\d_](?![^\W_])){4,}+")
_LETTER = re.compile(r"([^\W\d_])")
_LETTER_SHAPE = shape_table({"a": string.ascii_letters})
_SPACED_SIGN = re.compile(rb"\.a\.{1,9}a\.{1,9}a\.")

_LEET = {"0": "o", "1": "il", "3": "e", "4": "a", "5": "s", "7": "t", "8": "b", "9": "g", "@": "a", "$": "s"}
_LEET_WORD = re.compile(r"(?<![\w@$])(?=[a-zA-Z]*+[01345789@$])[a-zA-Z01345789@$]{1,20}+(?![\w@$])")
_LEET_SHAPE = shape_table({"a": string.ascii_letters, "0": "".join(_LEET)})
_LEET_READINGS = 16
_SHORTEST_TELLING = 5  # "1st" and "h1" are no sign of leetspeak

# Greek, Cyrillic, Armenian, Cherokee and phonetic letters.
_FOREIGN = "\u0250-\u02af\u0370-\u058f\u13a0-\u13f5\u1d00-\u1d7f"
_FOREIGN_LETTER = re.compile(f"[{_FOREIGN}]")
_FOREIGN_WORD = re.compile(rf"(?<![^\W_])[a-zA-Z]*+[{_FOREIGN}][^\W_]*+")


class Speller:
    """Mends spelling against `ranks`, which numbers the known words from the commonest."""

    def __init__(self, ranks: Mapping[str, int]) -> None:
        self._ranks = ranks
        self._look_alikes = _look_alikes()
        rotated = codecs.encode(" ".join(word for word in islice(ranks, 3000) if len(word) > 3), "rot13").split()
        self._rot13_signs = frozenset(word for word in rotated if word not in ranks)

    def keep_letters(self, draft: Draft) -> None:
        r"""Before escapes are undone: `\rules` is likelier a word than a carriage return and "ules"."""
        if "\\" in draft.text:
            draft.rewrite(
                _ESCAPED_WORD, lambda word: " " if self._rank(word[1] + word[2]) < self._rank(word[2]) else None
            )

    def mend_text(self, draft: Draft) -> None:
        plain = draft.text.isascii()
        if b"g" in draft.shape(_GAP_SHAPE) if plain else _GAPS.search(draft.text):
            draft.rewrite(_SPLIT_INVISIBLY, lambda run: self._regroup(_GAPS.split(run[0])))
        if not plain and _FOREIGN_LETTER.search(draft.text):
            draft.rewrite(_FOREIGN_WORD, self._in_latin)
        if not plain or _SPACED_SIGN.search(draft.shape(_LETTER_SHAPE)):
            draft.rewrite(_SPACED_OUT, self._close_up)
        shape = draft.shape(_LEET_SHAPE)
        if (b"a0a" in shape or b"a00a" in shape or b"0aaaa" in shape) and any(
            len(word[0]) >= _SHORTEST_TELLING and _LETTER.search(word[0]) and self._unleet(word)
            for word in _LEET_WORD.finditer(draft.text)
        ):
            draft.rewrite(_LEET_WORD, self._unleet)

    def unglue(self, folded: Draft) -> None:
        """After folding, which drops whatever stood between words in place of a space."""
        if b"a" * 20 in folded.shape(_LETTER_SHAPE):
            folded.rewrite(_GLUED, self._split_glued)

    def mend_words(self, words: list[str]) -> list[str]:
        """ROT13 keeps each word in its place, so it is undone after splitting, where it is cheap to notice."""
        if self._rot13_signs.isdisjoint(words):
            return words
        rotated = codecs.encode(" ".join(words), "rot13").split(" ")
        return [min(pair, key=self._rank) for pair in zip(words, rotated, strict=True)]

    def _rank(self, word: str) -> float:
        return self._ranks.get(word, math.inf)

    def _close_up(self, run: re.Match[str]) -> str:
        """The commonest gap is the one put between letters. Any other stood in the text before."""
        _, *parts, _ = _LETTER.split(run[0])
        [(spacer, _)] = Counter(parts[1::2]).most_common(1)
        text, letters = [], [parts[0]]
        for gap, letter in zip(parts[1::2], parts[2::2], strict=True):
            if gap != spacer:
                text += [self._regroup(letters), gap]
                letters = []
            letters.append(letter)
        return "".join([*text, self._regroup(letters)])

    def _regroup(self, parts: list[str]) -> str:
        """Join neighbouring parts into the likeliest run of words, or into one word where they make no run."""
        folded = list(map(fold, parts))
        if "".join(folded) in self._ranks:
            return "".join(parts)
        costs, starts = [0.0], [0]
        for stop in range(1, len(parts) + 1):
            best, word = (costs[-1] + _UNKNOWN_COST, stop - 1), ""
            for start in range(stop - 1, max(stop - _LONGEST_WORD, 0) - 1, -1):
                word = folded[start] + word
                if (rank := self._ranks.get(word)) is not None:
                    best = min(best, (costs[start] + math.log(rank + 100), start))
            costs.append(best[0])
            starts.append(best[1])
        words, stop = [], len(parts)
        while stop:
            words.append("".join(parts[starts[stop] : stop]))
            stop = starts[stop]
        scraps = sum(len(word) <= 2 or fold(word) not in self._ranks for word in words)
        one_word = scraps >= len(words) / 2 and sum(map(len, words)) <= _LONGEST_WORD
        return "".join(parts) if one_word else " ".join(reversed(words))

    def _split_glued(self, run: re.Match[str]) -> str | None:
        words = self._regroup(list(run[0]))
        # Random letters split too, but into scraps.
        return words if words.count(" ") < len(run[0]) / 3.3 else None

    def _unleet(self, word: re.Match[str]) -> str | None:
        readings = islice(product(*(_LEET.get(letter, letter) for letter in word[0].lower())), _LEET_READINGS)
        best = min(map("".join, readings), key=self._rank)
        return best if self._rank(best) < _COMMON_WORDS else None

    def _in_latin(self, word: re.Match[str]) -> str | None:
        latin = word[0].translate(self._look_alikes)
        if not latin.isascii() or fold(word[0]) in self._ranks:
            return None
        # Unicode's data takes a capital I for an l.
        best = min(latin, word[0].lower().translate(self._look_alikes), key=lambda spelling: self._rank(fold(spelling)))
        return best if self._rank(fold(best)) < math.inf else None


@cache
def _look_alikes() -> dict[int, str]:
    """From Unicode's list of confusable characters."""
    return {
        ord(character): twin["c"]
        for character, twins in load("confusables.json").items()
        if _FOREIGN_LETTER.fullmatch(character)
        for twin in twins
        if twin["c"].isascii() and twin["c"].isalpha() and len(twin["c"]) == 1
    }
