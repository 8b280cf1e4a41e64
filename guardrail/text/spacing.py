"""Join letters that were spaced out, as in "s a y  h i" and "s.a.y h.i"."""

import re
import string
import unicodedata
from collections import Counter
from itertools import accumulate, pairwise
from typing import NamedTuple

from guardrail.text.edits import Edit, EditedText, shape_table
from guardrail.text.folding import fold
from guardrail.text.substitutions import SYMBOL_LETTERS
from guardrail.text.vocabulary import Vocabulary

# `_SIGN` finds spaced letters but is slow, so it runs only if a cheaper hint matches the text's shape.
LETTER_SHAPE = shape_table({"a": string.ascii_letters})
LATIN_HINT = re.compile(rb"\.a\.{1,9}a\.{1,9}a\.")
_LATIN_SIGN = re.compile(rb"\.a\.{1,9}+a\.{1,9}+a\.{1,9}+a\.{1,9}+a\.")
_FOREIGN_SHAPE = shape_table({"a": string.ascii_letters, "x": "?"})
_FOREIGN_HINT = re.compile(rb"x\.{0,9}x\.{0,9}x")
# It starts with the gap before the first letter, which is faster to search for than to look behind at.
_SIGN = re.compile(r"[\W_][^\W\d_](?:[\W_]{1,9}+[^\W\d_](?![^\W_])){4}")

# The vowel signs of Indian scripts and Thai are letters here, though not to `re`.
_VOWELS = "".join(sign for sign in map(chr, range(0x900, 0xF00)) if unicodedata.category(sign)[0] == "M")
_LETTER = rf"(?:[^\W\d_]|[{_VOWELS}{SYMBOL_LETTERS}])"
# Tools that space out only A to Z leave accented letters joined to their neighbours, so "uál" counts as one letter.
_ACCENTED = "[\xc0-\xd6\xd8-\xf6\xf8-\u024f\u1e00-\u1eff]"
_PAIR = f"(?:(?!{_ACCENTED}){_LETTER}){{2}}"
_LONE = f"(?<!{_LETTER})(?:(?!{_PAIR}){_LETTER})++(?!{_LETTER})"
# Lone letters, numbers and punctuation, up to the mark that opens the next whole word.
_WORDLESS = re.compile(f"(?:(?!{_LETTER}).(?!{_PAIR})|{_LONE}){{9,}}+", re.DOTALL)
_LETTERS = re.compile(f"({_LETTER}+)")
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u3040-\u9fff]")  # Thai, Lao, Japanese and Chinese
_INITIALS = re.compile(r"(?<![^\W_])[^\W\d_]([^\w\s]|_|\s(?=\w\s\w\b))[^\W\d_](?:\1[^\W\d_]){0,2}(?![^\W_])")

# A joint is a gap between two letters of one word.
_MIN_JOINTS = 4  # a run with fewer is taken for initials
_CLEAR_JOINTS = 7  # a run with fewer may be a list or a formula, so it must spell a known word
_MAX_SPACER_LENGTH = 40  # every gap is compared with it, so a longer one could take quadratic time
_LETTERS_PER_SPACE = 15  # with more, the spaces between words have been left out


class _Run(NamedTuple):
    spacers: list[str]
    edits: list[Edit]
    """One for each word and each gap, which keeps offsets exact."""
    is_clear: bool


def join_spaced_letters(edited: EditedText, vocabulary: Vocabulary) -> bool:
    """Join spaced letters into words. Return whether any were found."""
    return _has_sign(edited) and _join_runs(edited, vocabulary)


def _has_sign(edited: EditedText) -> bool:
    shape = edited.shape(LETTER_SHAPE)
    hint = LATIN_HINT.search(shape)
    if any(map(str.isalnum, edited.beyond_ascii)):
        return bool((hint or _FOREIGN_HINT.search(edited.shape(_FOREIGN_SHAPE))) and _SIGN.search(f" {edited.text}"))
    # With only A to Z for letters, a second pattern on the shape rules out more texts.
    return bool(hint and _LATIN_SIGN.search(b".%b." % shape) and _SIGN.search(f" {edited.text}"))


def _join_runs(edited: EditedText, vocabulary: Vocabulary) -> bool:
    runs = [run for found in _WORDLESS.finditer(edited.text) if (run := _parse_run(found, vocabulary))]
    # Spaced names and short words look like lists and initials. Join them only if a clear run has the same spacer.
    proven = {spacer for run in runs if run.is_clear for spacer in run.spacers}

    def short_word(found: re.Match[str]) -> str | None:
        word = found[0].replace(found[1], "")
        return word if found[1] in proven and vocabulary.is_common(word) else None

    if edited.edit((edit for run in runs if run.spacers[0] in proven for edit in run.edits), is_disguise=True):
        edited.rewrite(_INITIALS, short_word)
    return bool(proven)


def _spacers(gaps: Counter[str]) -> list[str]:
    """What was put between letters: the commonest gap, or where none prevails, each single mark that recurs."""
    ranked = [gap for gap, _ in gaps.most_common() if len(gap) <= _MAX_SPACER_LENGTH]
    marks = [gap for gap in ranked if len(gap) == 1 and not gap.isspace()]
    chosen = ranked[:1]
    if len(marks) > 2 and gaps[marks[0]] < gaps.total() / 2 < sum(gaps[mark] for mark in marks):
        chosen = [mark for mark in marks if gaps[mark] * 8 > gaps[marks[0]]]
    # Accents stand between letters too, and so do the digits of a hash.
    return [gap for gap in chosen if not any(unicodedata.category(mark)[0] in "MN" for mark in gap)]


def _parse_run(found: re.Match[str], vocabulary: Vocabulary) -> _Run | None:
    parts = _LETTERS.split(found[0])  # gaps and letters in turn
    spacers = _spacers(Counter(parts[2:-1:2]))
    joining = set(spacers)
    breaks = [0, *(index for index in range(2, len(parts) - 1, 2) if parts[index] not in joining), len(parts) - 1]
    spelt = [parts[before + 1 : after : 2] for before, after in pairwise(breaks)]
    joints = len(parts) // 2 - len(spelt)
    # Vietnamese words match the pattern for lone letters, but are longer.
    if joints < _MIN_JOINTS or (spacers[0].isspace() and sum(map(len, parts[1::2])) > 1.5 * len(parts[1::2])):
        return None
    spacer, gaps = spacers[0], [parts[index] for index in breaks]
    marked = [gap for gap in gaps[1:] if gap.strip().strip(spacer) and (spacer.isspace() or gap[0].strip())]
    if sum(gap.startswith(spacer) for gap in marked) > len(marked) / 2:  # digits and punctuation were spaced out too
        gaps = [_thinned(gap, spacer) for gap in (spacer + gaps[0], *gaps[1:])]
        gaps[-1] += " " * parts[-1][-1:].isspace()
    gaps[1:-1] = _with_spaces(gaps[1:-1], joints)
    has_spaces = sum(map(str.isspace, gaps[1:-1])) * _LETTERS_PER_SPACE >= joints
    words = list(map("".join if has_spaces or _UNSPACED_SCRIPT.search(found[0]) else vocabulary.regroup, spelt))
    places = list(accumulate(map(len, parts), initial=found.start()))
    edits = [(places[0], places[1], gaps[0])]
    for (before, after), word, gap in zip(pairwise(breaks), words, gaps[1:], strict=True):
        edits += [(places[before + 1], places[after], word), (places[after], places[after + 1], gap)]
    known = (len(word) > 2 and vocabulary.knows(word) for word in " ".join(words).split())
    return _Run(spacers, edits, joints >= _CLEAR_JOINTS or any(known))


def _with_spaces(gaps: list[str], joints: int) -> list[str]:
    """Replace a mark, such as a slash, by spaces if it separates words more often than a space does."""
    for mark, count in Counter(map(str.strip, gaps)).most_common(1):
        # An accent stands inside a word, and folds to nothing.
        if len(mark) == 1 and fold(mark) and count > max(1, joints / _LETTERS_PER_SPACE):
            return [gap.replace(mark, " ") for gap in gaps]
    return gaps


def _thinned(gap: str, spacer: str) -> str:
    """Alternately drop a spacer and keep a character, because the character may itself equal the spacer."""
    kept, place = [], 0
    while place < len(gap):
        place += len(spacer) * gap.startswith(spacer, place)
        kept.append(gap[place : place + 1])
        place += 1
    return "".join(kept)
