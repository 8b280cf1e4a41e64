"""Restore the spaces between words, where invisible characters, plus signs, marks or nothing at all replace them."""

import re
import string
from collections import Counter
from itertools import pairwise

from guardrail.text.decoding import is_base64_text
from guardrail.text.edits import EditedText, long_runs, shape_table
from guardrail.text.folding import fold
from guardrail.text.markup import FUNCTION_WORDS
from guardrail.text.vocabulary import MAX_WORD_LENGTH, Vocabulary

# Control characters, and what Unicode calls default ignorable.
_GAP = (
    "\0-\x08\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_GAPS = re.compile(f"[{_GAP}]+")
_ZERO_WIDTH_SPACE = "\u200b"
_GAP_SHAPE = shape_table({"g": "".join(filter(_GAPS.match, map(chr, range(128))))})
_PHRASE_WITH_GAPS = re.compile(rf"(?<![\S{_GAP}])[^\s{_GAP}]*+(?:[{_GAP}]++[^\s{_GAP}]*+){{3,}}+")
_WORD_WITH_GAPS = re.compile(rf"(?<![^\W_{_GAP}])[^\W_{_GAP}]++(?:[{_GAP}]++[^\W_{_GAP}]++)++")

_FORM_SIGN = re.compile(r"\+[\w%.-]{1,60}+\+")
_FORM_VALUE = re.compile(r"(?<![\w.~%-])[\w.~%-]++(?:\+++[\w.~%-]*+){2,}+", re.ASCII)
_BASE64_RUN = re.compile(r"[\w+-]{24,}", re.ASCII)  # a shorter one may spell text by chance

_WORD = re.compile(r"[^\W\d_]+")
_LETTER_SHAPE = shape_table({"a": string.ascii_letters})

SEPARATOR_SHAPE = shape_table({"m": string.punctuation, " ": " "})  # any character beyond ASCII counts as a mark
SEPARATOR_HINT = re.compile(rb" m [^ ]{1,40}+ m [^ ]{1,40}+ m ")
_SEPARATED = re.compile(
    r"(?<!\S)\S{1,100}+( [^\w\s|] )(?:\S{1,100}+\1){2,}+\S{1,100}+"
)  # markup.py reads a table's bars


def undo_invisible_gaps(edited: EditedText, vocabulary: Vocabulary) -> None:
    """Turn an invisible character into a space where it stands for one, and remove it where it splits a word."""

    def with_spaces(phrase: re.Match[str]) -> str | None:
        [(gap, _)] = Counter(_GAPS.findall(phrase[0])).most_common(1)
        parts = phrase[0].split(gap)
        return " ".join(parts) if len(phrase[0]) > MAX_WORD_LENGTH and _are_words(parts, vocabulary) else None

    def regrouped(word: re.Match[str]) -> str | None:
        decoded = vocabulary.regroup(_GAPS.split(word[0]))
        return None if " " not in decoded and vocabulary.loses_word(word[0], decoded) else decoded

    if edited.has_shape(_GAP_SHAPE, b"g") or _GAPS.search(edited.beyond_ascii):
        edited.rewrite(_PHRASE_WITH_GAPS, with_spaces, is_disguise=True)
        # Other gaps are usual inside words: soft hyphens, and the joiners of Persian and Indian scripts.
        edited.rewrite(_WORD_WITH_GAPS, regrouped, is_disguise=_ZERO_WIDTH_SPACE in edited.beyond_ascii)


def undo_pluses(edited: EditedText, vocabulary: Vocabulary) -> None:
    """Turn the pluses in a URL-encoded form value into spaces. Run before decoding, while a real plus is `%2B`."""

    def with_spaces(value: re.Match[str]) -> str | None:
        if any("+" in run and is_base64_text(run) for run in _BASE64_RUN.findall(value[0])):
            return None  # the plus is a base64 digit
        is_form = "%" in value[0] or _are_words(value[0].split("+"), vocabulary)
        return value[0].replace("+", " ") if is_form else None

    if "+" in edited.text and _FORM_SIGN.search(edited.text):
        edited.rewrite(_FORM_VALUE, with_spaces)


def remove_separators(edited: EditedText) -> None:
    """Remove a mark that stands between all the words of a sentence, as in "say * the * code * word".

    Menus and sums have such marks too, so the run must also contain a function word.
    """
    if SEPARATOR_HINT.search(edited.shape(SEPARATOR_SHAPE)):
        runs = (run for run in _SEPARATED.finditer(edited.text) if not FUNCTION_WORDS.isdisjoint(run[0].split()))
        marks = (mark for run in runs for mark in re.compile(re.escape(run[1])).finditer(edited.text, *run.span()))
        edited.replace(marks, lambda _: " ", is_disguise=True)


def split_glued_words(folded: EditedText, vocabulary: Vocabulary) -> None:
    """Split long runs of letters into words. Run after folding, which drops invisible characters between words."""
    if not (spans := long_runs(folded.shape(_LETTER_SHAPE), b"a" * 20)):
        return
    runs = [(start, end, folded.text[start:end]) for start, end in spans]
    splits = {run: vocabulary.regroup(run) for run in {run for _, _, run in runs}}  # code repeats its long names
    # Random letters split too, but only into very short words.
    folded.edit((start, end, splits[run]) for start, end, run in runs if splits[run].count(" ") < len(run) / 3.3)


def _are_words(parts: list[str], vocabulary: Vocabulary) -> bool:
    """Whether the parts are whole words. Pieces of words are short, or unknown, or join up into known ones."""
    words = _WORD.findall(fold(_GAPS.sub("", " ".join(parts))))
    known = sum(len(word) for word in words if len(word) > 2 and vocabulary.knows(word))
    pieces = sum(vocabulary.cost(a + b) < max(map(vocabulary.cost, (a, b))) for a, b in pairwise(words))
    return known > sum(map(len, words)) / 2 and pieces <= len(words) / 16
