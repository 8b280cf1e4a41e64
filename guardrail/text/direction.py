"""Handle text under a right-to-left override, which a person sees reversed and a model may read either way."""

import re

from guardrail.text.edits import EditedText
from guardrail.text.substitutions import SYMBOL_LETTERS
from guardrail.text.vocabulary import CLOSE_COST, Vocabulary

_OVERRIDDEN = re.compile("\u202e([^\u202c\u202e\u2069\n]+)\u202c?")
_SYMBOL_LETTER = re.compile(f"[{SYMBOL_LETTERS}]")
_ONE_WORD = re.compile(r"\W*+(?:\w{1,2}['\u2019])?(\w+)(?:['\u2019]\w{1,2})?\W*+")


def undo_overrides(edited: EditedText, vocabulary: Vocabulary | None) -> bool:
    """Replace each overridden run by its text in both directions. Return whether the text changed.

    A single known word keeps only the direction that spells it. Otherwise a sentence that is reversed word by word
    would be garbled.
    """

    def both_directions(run: re.Match[str]) -> str:
        stored, shown = run[1], run[1][::-1]
        both = f" {stored}\n{shown} "  # a space between them could be mistaken for letter spacing
        if vocabulary and _SYMBOL_LETTER.search(stored):
            return both
        if not any(map(str.isalnum, stored)):
            return shown
        if vocabulary and (word := _ONE_WORD.fullmatch(stored)):
            forwards, backwards = word[1], word[1][::-1]
            lead = vocabulary.cost(backwards) - vocabulary.cost(forwards)
            if lead > CLOSE_COST:
                return stored
            if lead <= 0 and vocabulary.knows(backwards):  # in a close case, what a person sees is never dropped
                return shown
        return both

    return "\u202e" in edited.text and edited.rewrite(_OVERRIDDEN, both_directions, in_order=False, is_disguise=True)
