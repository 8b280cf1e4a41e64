"""Read text under a right-to-left override, which a person sees reversed and a model may read either way."""

import re

from guardrail.text.draft import Draft
from guardrail.text.guesses import SYMBOL_LETTERS
from guardrail.text.vocabulary import DOUBT, Vocabulary

_OVERRIDDEN = re.compile("\u202e([^\u202c\u202e\u2069\n]+)\u202c?")
_SYMBOL_LETTER = re.compile(f"[{SYMBOL_LETTERS}]")
_ONE_WORD = re.compile(r"\W*+(?:\w{1,2}['\u2019])?(\w+)(?:['\u2019]\w{1,2})?\W*+")


def read_overrides(draft: Draft, vocabulary: Vocabulary | None) -> bool:
    """Keep both directions. A known word keeps only its own, or a sentence reversed word by word would be garbled."""

    def readings(run: re.Match[str]) -> str:
        stored, shown = run[1], run[1][::-1]
        both = f" {stored}\n{shown} "  # a space between them would pass for that between spaced letters
        if vocabulary and _SYMBOL_LETTER.search(stored):
            return both
        if not any(map(str.isalnum, stored)):
            return shown
        if vocabulary and (word := _ONE_WORD.fullmatch(stored)):
            forwards, backwards = word[1], word[1][::-1]
            lead = vocabulary.cost(backwards) - vocabulary.cost(forwards)
            if lead > DOUBT:
                return stored
            if lead <= 0 and vocabulary.knows(backwards):  # in a close case, what a person sees is never dropped
                return shown
        return both

    return "\u202e" in draft.text and draft.rewrite(_OVERRIDDEN, readings, in_order=False)
