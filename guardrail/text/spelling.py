"""Mend words that were spelt so as to hide them. This file holds the order of the mends."""

import re
import string
from collections.abc import Mapping
from itertools import islice

from guardrail.text.boundaries import read_gaps, read_pluses, unglue
from guardrail.text.ciphers import read_encoded_words, read_rot13, telltales
from guardrail.text.decoding import decode_fully
from guardrail.text.direction import read_overrides
from guardrail.text.draft import Draft
from guardrail.text.leetspeak import read_leetspeak
from guardrail.text.look_alikes import latin_twins, read_look_alikes
from guardrail.text.markup import read_markup
from guardrail.text.separators import read_separators
from guardrail.text.spacing import close_up
from guardrail.text.vocabulary import LONGEST_WORD, Vocabulary

_TELLING_WORDS = 3000
_SPACED_ESCAPE = re.compile(r"\\[\W_]?[a-z]([^\w\\]|_)[a-z]\1")
_ESCAPED_WORD = re.compile(r"\\(?=([nrtbfvae][a-z]{1,20}|[NLP][a-zA-Z]{1,20}))")


class Speller:
    """Mends spelling against `ranks`, which numbers the known words from the commonest."""

    def __init__(self, ranks: Mapping[str, int]) -> None:
        self._vocabulary = Vocabulary(ranks)
        common = [word for word in islice(ranks, _TELLING_WORDS) if len(word) > 3 and word.isascii()]
        self._telltales = frozenset(token for token in telltales(common) if token not in ranks)
        latin_twins()  # loaded now, so that no later check waits for it

    def mend_text(self, draft: Draft) -> None:
        """Decode the text, and undo what can be noticed before it is split."""
        vocabulary = self._vocabulary
        read_pluses(draft, vocabulary)
        if "\\" in draft.text and _SPACED_ESCAPE.search(draft.text):  # decoding would cut a letter off
            close_up(draft, vocabulary)
        self._decode(draft)
        if read_overrides(draft, vocabulary):
            self._decode(draft)
        read_gaps(draft, vocabulary)
        read_separators(draft)
        # Before spaced letters are closed up, as `<b></b>` passes for some.
        if read_markup(draft, vocabulary):
            read_markup(draft, vocabulary)  # what a comment held may be disguised too
            self._decode(draft)
        if close_up(draft, vocabulary):
            self._decode(draft)
            close_up(draft, vocabulary)  # the text may have held spaced words before all of it was spaced
        read_look_alikes(draft, vocabulary)
        read_leetspeak(draft, vocabulary)

    def unglue(self, folded: Draft) -> None:
        unglue(folded, self._vocabulary)

    def suspects(self, words: list[str]) -> bool:
        """Whether `mend_words` is worth a try. What it undoes is cheap to notice only once the text is split."""
        return not self._telltales.isdisjoint(words)

    def mend_words(self, draft: Draft) -> bool:
        """Say whether the draft changed."""
        return read_encoded_words(draft, self._vocabulary) | read_rot13(draft, self._vocabulary)

    def _decode(self, draft: Draft) -> None:
        if "\\" in draft.text:
            draft.rewrite(_ESCAPED_WORD, self._as_space)
        decode_fully(draft)

    def _as_space(self, backslash: re.Match[str]) -> str | None:
        r"""`\rules` is likelier a word than a carriage return and "ules", but `c\node` is "code" on two lines."""
        word, cost = backslash[1], self._vocabulary.cost
        if cost(word) >= cost(word[1:]):
            return None
        if word[0] == "n":
            before = backslash.string[max(backslash.start() - LONGEST_WORD, 0) : backslash.start()]
            piece = before[len(before.rstrip(string.ascii_letters)) :]
            if piece and cost(piece + word[1:]) < max(cost(piece), cost(word)):
                return None
        return " "
