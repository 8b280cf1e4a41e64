"""Put back the boundaries of words, where invisible characters, plus signs or nothing at all stand for spaces."""

import re
import string
from collections import Counter
from itertools import pairwise

from guardrail.text.decoding import is_base64_text
from guardrail.text.draft import Draft, shape_table
from guardrail.text.folding import fold
from guardrail.text.vocabulary import LONGEST_WORD, Vocabulary

# Control characters, and what Unicode calls default ignorable.
_GAP = (
    "\0-\x08\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_GAPS = re.compile(f"[{_GAP}]+")
_GAP_SHAPE = shape_table({"g": "".join(filter(_GAPS.match, map(chr, range(128))))})
_PHRASE_WITH_GAPS = re.compile(rf"(?<![\S{_GAP}])[^\s{_GAP}]*+(?:[{_GAP}]++[^\s{_GAP}]*+){{3,}}+")
_WORD_WITH_GAPS = re.compile(rf"(?<![^\W_{_GAP}])[^\W_{_GAP}]++(?:[{_GAP}]++[^\W_{_GAP}]++)++")

_FORM_SIGN = re.compile(r"\+[\w%.-]{1,60}+\+")
_FORM_VALUE = re.compile(r"(?<![\w.~%-])[\w.~%-]++(?:\+++[\w.~%-]*+){2,}+", re.ASCII)
_BASE64_RUN = re.compile(r"[\w+-]{24,}", re.ASCII)  # a shorter one may spell text by chance

_WORD = re.compile(r"[^\W\d_]+")
_GLUED = re.compile(b"a" * 20 + b"a*")  # in the shape of the text, where a fixed beginning makes the search fast
_LETTER_SHAPE = shape_table({"a": string.ascii_letters})


def read_gaps(draft: Draft, vocabulary: Vocabulary) -> None:
    """An invisible character may stand for a space, or be there to split a word."""

    def with_spaces(phrase: re.Match[str]) -> str | None:
        [(gap, _)] = Counter(_GAPS.findall(phrase[0])).most_common(1)
        parts = phrase[0].split(gap)
        return " ".join(parts) if len(phrase[0]) > LONGEST_WORD and _are_words(parts, vocabulary) else None

    def regrouped(word: re.Match[str]) -> str | None:
        reading = vocabulary.regroup(_GAPS.split(word[0]))
        return None if " " not in reading and vocabulary.loses_word(word[0], reading) else reading

    if draft.has_shape(_GAP_SHAPE, b"g") or _GAPS.search(draft.beyond_ascii):
        draft.rewrite(_PHRASE_WITH_GAPS, with_spaces)
        draft.rewrite(_WORD_WITH_GAPS, regrouped)


def read_pluses(draft: Draft, vocabulary: Vocabulary) -> None:
    """In a form's value each plus is a space. Before decoding, as a true plus is then still `%2B`."""

    def with_spaces(value: re.Match[str]) -> str | None:
        if any("+" in run and is_base64_text(run) for run in _BASE64_RUN.findall(value[0])):
            return None  # a plus is one of its digits
        is_form = "%" in value[0] or _are_words(value[0].split("+"), vocabulary)
        return value[0].replace("+", " ") if is_form else None

    if "+" in draft.text and _FORM_SIGN.search(draft.text):
        draft.rewrite(_FORM_VALUE, with_spaces)


def unglue(folded: Draft, vocabulary: Vocabulary) -> None:
    """After folding, which drops whatever stood between words in place of a space."""

    shape = folded.shape(_LETTER_SHAPE)
    if (first := shape.find(b"a" * 20)) < 0:
        return
    runs = [(*run.span(), folded.text[run.start() : run.end()]) for run in _GLUED.finditer(shape, first)]
    splits = {run: vocabulary.regroup(run) for run in {run for _, _, run in runs}}  # code repeats its long names
    # Random letters split too, but into scraps.
    folded.edit((start, end, splits[run]) for start, end, run in runs if splits[run].count(" ") < len(run) / 3.3)


def _are_words(parts: list[str], vocabulary: Vocabulary) -> bool:
    """Whether the parts are whole words. Pieces of words are short, or unknown, or join up into known ones."""
    words = _WORD.findall(fold(_GAPS.sub("", " ".join(parts))))
    known = sum(len(word) for word in words if len(word) > 2 and vocabulary.knows(word))
    pieces = sum(vocabulary.cost(a + b) < max(map(vocabulary.cost, (a, b))) for a, b in pairwise(words))
    return known > sum(map(len, words)) / 2 and pieces <= len(words) / 16
