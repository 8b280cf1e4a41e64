"""The pipeline from raw text to tokens: decode, deobfuscate, fold and split.

Call a new deobfuscator in `Deobfuscator.deobfuscate`. If it can change ASCII text, add its trigger to `is_plain`.
"""

import re
import string
from collections.abc import Mapping
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from numpy.strings import isspace
from numpy.typing import NDArray

from guardrail._utils.arrays import Integers, code_points
from guardrail._utils.lazy import lazy_property
from guardrail.text import boundaries, decoding, markup, spacing, substitutions
from guardrail.text.direction import undo_overrides
from guardrail.text.edits import EditedText, shape_table
from guardrail.text.folding import fold, unfolded_offsets
from guardrail.text.splitting import TOKEN as TOKEN
from guardrail.text.splitting import split
from guardrail.text.vocabulary import MAX_WORD_LENGTH, Vocabulary

_MARK = "m"  # a character that opens an escape or stands for a space
_SHAPE = shape_table(
    {_MARK: f"\\&%+{decoding.CONTROL_BYTES.decode()}", "a": f"{string.ascii_letters}{string.digits}/_-"}
)

_TRIGGER_WORDS = 3000
_SPACED_ESCAPE = re.compile(r"\\[\W_]?[a-z]([^\w\\]|_)[a-z]\1")
_ESCAPED_WORD = re.compile(r"\\(?=([nrtbfvae][a-z]{1,20}|[NLP][a-zA-Z]{1,20}))")
_BLANK_LINE = re.compile(r"\n[^\S\n]*+\n")


class Paragraph(NamedTuple):
    """The tokens between two blank lines. As a passage, it is read without the text round it."""

    start: int
    stop: int


def is_plain(text: str) -> bool:
    """Whether a text has no trigger of any decoder or deobfuscator, so that they can all be skipped.

    Most short texts are plain. Running each deobfuscator on them would take longer than splitting them.
    """
    if not text.isascii():
        return False
    data = text.encode()
    shape = data.translate(_SHAPE)
    if (
        ord(_MARK) in shape
        or shape.find(decoding.LONG_RUN) >= 0  # words that are glued together match too
        or shape.find(b"aa." * decoding.SPACED_BYTES) >= 0
        or "0x" in text
        or substitutions.LEET_HINT.search(data.translate(substitutions.LEET_SHAPE))
        or spacing.LATIN_HINT.search(data.translate(spacing.LETTER_SHAPE))
        or boundaries.SEPARATOR_HINT.search(data.translate(boundaries.SEPARATOR_SHAPE))
    ):
        return False
    for mark, hint in markup.HINTS:  # noqa: SIM110 (a generator would take longer than the searches)
        if mark in text and hint.search(text):
            return False
    return True


class Deobfuscator:
    """Runs the deobfuscators in order. `ranks` maps each known word to its rank, with the commonest first."""

    def __init__(self, ranks: Mapping[str, int]) -> None:
        self._vocabulary = Vocabulary(ranks)
        common = [word for word in islice(ranks, _TRIGGER_WORDS) if len(word) > 3 and word.isascii()]
        self._encoded_words = frozenset(token for token in substitutions.encoded_forms(common) if token not in ranks)
        substitutions.latin_homoglyphs()  # loaded now, so that no later check waits for it

    def deobfuscate(self, edited: EditedText) -> None:
        """Decode the text, and undo the disguises that can be detected before it is split into words."""
        vocabulary = self._vocabulary
        boundaries.undo_pluses(edited, vocabulary)
        if "\\" in edited.text and _SPACED_ESCAPE.search(edited.text):  # decoding would cut a letter off
            spacing.join_spaced_letters(edited, vocabulary)
        self._decode(edited)
        if undo_overrides(edited, vocabulary):
            self._decode(edited)
        boundaries.undo_invisible_gaps(edited, vocabulary)
        boundaries.remove_separators(edited)
        # Before spaced letters are joined, as `<b></b>` looks like them.
        if markup.remove_markup(edited, vocabulary):
            markup.remove_markup(edited, vocabulary)  # the text of a removed comment may be disguised too
            self._decode(edited)
        if spacing.join_spaced_letters(edited, vocabulary):
            self._decode(edited)
            spacing.join_spaced_letters(edited, vocabulary)  # some words may have been spaced twice
        substitutions.undo_look_alikes(edited, vocabulary)
        substitutions.undo_leetspeak(edited, vocabulary)

    def split_glued_words(self, folded: EditedText) -> None:
        boundaries.split_glued_words(folded, self._vocabulary)

    def has_encoded_words(self, words: list[str]) -> bool:
        """Whether a token is a common word in ROT13, base64 or hex. This is cheap to test only after splitting."""
        return not self._encoded_words.isdisjoint(words)

    def decode_words(self, edited: EditedText) -> bool:
        """Decode single words in ROT13, base64 or hex. Return whether the text changed."""
        vocabulary = self._vocabulary
        return substitutions.decode_short_words(edited, vocabulary) | substitutions.undo_rot13(edited, vocabulary)

    def _decode(self, edited: EditedText) -> None:
        if "\\" in edited.text:
            edited.rewrite(_ESCAPED_WORD, self._as_space)
        decoding.decode_fully(edited)

    def _as_space(self, backslash: re.Match[str]) -> str | None:
        r"""`\rules` is likelier a word than a carriage return and "ules", but `c\node` is "code" on two lines."""
        word, cost = backslash[1], self._vocabulary.cost
        if cost(word) >= cost(word[1:]):
            return None
        if word[0] == "n":
            before = backslash.string[max(backslash.start() - MAX_WORD_LENGTH, 0) : backslash.start()]
            piece = before[len(before.rstrip(string.ascii_letters)) :]
            if piece and cost(piece + word[1:]) < max(cost(piece), cost(word)):
                return None
        return " "


class Tokens:
    """The words and runs of punctuation in a text, normalised.

    White space is never a token, so wrapping, indenting or folding lines changes no word.

    Args:
        text: The original text.
        deobfuscator: Undoes disguised spelling. Without one, the text is only decoded and folded.
        strict: If False, a text with too many layers of encoding is read as far as it was decoded. Stored excerpts
            need this, because one may decode further than the text that it was cut from.

    Raises:
        TooDeeplyEncodedError: The text has too many layers of encoding, and `strict` is true.
    """

    def __init__(self, text: str, deobfuscator: Deobfuscator | None = None, *, strict: bool = True) -> None:
        self.text = text
        self._steps: tuple[EditedText, EditedText] | None = None
        if is_plain(text):
            self.words: list[str] = split(fold(text))
            if not (deobfuscator and deobfuscator.has_encoded_words(self.words)):
                return
        edited = EditedText(text)
        try:
            if deobfuscator:
                deobfuscator.deobfuscate(edited)
            else:
                decoding.decode_fully(edited)
                if undo_overrides(edited, None):
                    decoding.decode_fully(edited)
        except decoding.TooDeeplyEncodedError:
            if strict:
                raise
        self._split(edited, deobfuscator)
        if deobfuscator and deobfuscator.has_encoded_words(self.words) and deobfuscator.decode_words(edited):
            self._split(edited, deobfuscator)

    def _split(self, edited: EditedText, deobfuscator: Deobfuscator | None) -> None:
        folded = EditedText(fold(edited.text))
        if deobfuscator:
            deobfuscator.split_glued_words(folded)
        self._steps = edited, folded
        self.words = split(folded.text)

    @lazy_property
    def offsets(self) -> Integers:
        """(tokens, 2): each token's start and end in `text`. Lazy, because clean text never needs them."""
        return self._steps[0].original_offsets(self._decoded_offsets) if self._steps else self._decoded_offsets

    def extents(self, passages: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Return each passage's start and end in `text`, widened to all of any encoded run that it touches."""
        offsets = self._decoded_offsets
        ranges = [(offsets.item(start, 0), offsets.item(stop - 1, 1)) for start, stop in passages]
        if self._steps is None:
            return ranges
        return list(map(tuple, self._steps[0].original_offsets(np.array(ranges), whole=True).tolist()))

    @property
    def has_disguise(self) -> bool:
        return bool(self._steps and self._steps[0].disguises)

    def are_disguised(self, passages: list[tuple[int, int]]) -> NDArray[np.bool]:
        """Return whether a disguise was undone in each passage."""
        if not (self._steps and self.has_disguise):
            return np.zeros(len(passages), bool)
        starts, ends = np.sort(np.concatenate(self._steps[0].disguises), axis=0).T
        firsts, lasts = np.array(self.extents(passages)).T
        return np.asarray(starts.searchsorted(lasts) > ends.searchsorted(firsts, "right"))

    def words_between(self, start: int, end: int) -> str:
        """Return the tokens that overlap `text[start:end]`, joined. The slice alone may not decode."""
        starts, ends = self.offsets.T
        return " ".join(self.words[index] for index in ((ends > start) & (starts < end)).nonzero()[0])

    def spellings(self, start: int, stop: int) -> list[tuple[str, str]]:
        """Return each of these tokens as it is written in the decoded text, with the gap that follows it."""
        text, offsets = self._decoded_text, self._decoded_offsets[start : stop + 1].tolist()
        resumes = [*(resume for resume, _ in offsets[1:]), len(text)]
        spelt = [(text[first:end], text[end:resume]) for (first, end), resume in zip(offsets, resumes, strict=False)]
        return spelt[: stop - start]

    def paragraphs(self, shortest: int, longest: int) -> list[Paragraph]:
        """Return the paragraphs that have from `shortest` to `longest` tokens. Text with no blank line has none."""
        if not (blank_lines := [found.start() for found in _BLANK_LINE.finditer(self._decoded_text)]):
            return []
        edges = pairwise([0, *self._decoded_offsets[:, 0].searchsorted(blank_lines).tolist(), len(self.words)])
        return [Paragraph(start, stop) for start, stop in edges if shortest <= stop - start <= longest]

    @property
    def _decoded_text(self) -> str:
        return self._steps[0].text if self._steps else self.text

    @lazy_property
    def _decoded_offsets(self) -> Integers:
        if self._steps is None:
            return _spans(fold(self.text), self.words)
        edited, folded = self._steps
        return unfolded_offsets(edited.text, folded.original_offsets(_spans(folded.text, self.words)))


def passage_bounds(token_count: int, length: int) -> list[tuple[int, int]]:
    """Return the (start, stop) of passages of `length` tokens that overlap by half.

    Passages are scored one by one, so that a long text does not dilute a short attack.
    Any run of up to `length / 2` tokens lies whole in some passage. An empty text has one empty passage.
    """
    stride = length // 2
    return [(start, min(start + length, token_count)) for start in range(0, max(token_count - stride, 1), stride)]


def _spans(folded: str, words: list[str]) -> Integers:
    """Each word's start and end. The words cover every character but the spaces, so their lengths are enough."""
    [places] = (~isspace(code_points(folded).view("U1"))).nonzero()
    lengths = np.fromiter(map(len, words), np.int64, len(words))
    spans = np.empty((len(words), 2), np.int64)
    spans[:, 1] = places[lengths.cumsum() - 1] + 1
    spans[:, 0] = spans[:, 1] - lengths
    return spans
