"""Measure how similar a text is to reviewed examples.

Each example is a labelled point in CoCoTen's space. Near neighbours there are enough to confirm the detector. They are
not enough to overturn it, because 32 factors cannot show a payload beside familiar wording. For that, the adjacent word
pairs and the addresses must match too.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from guardrail._utils.arrays import Floats, Integers, unit_rows
from guardrail.detectors.detector import Finding
from guardrail.text import Tokens, passage_bounds
from guardrail.text.folding import fold
from guardrail.verdict import Label, Span

# Chosen on training sources, each judged by a model that had not seen it.
_VOTERS = 5
_MIN_COSINE = 0.4
_RESEMBLING_SHARE = 0.25  # of a passage's word pairs
_MIN_SHARED_PAIRS = 5
_OWN_WORDING_SHARE = 0.85
_MAX_ADDED_DISTANCE = 0.5

_PASSAGE_TOKENS = 64
# A close match may differ in a name here and a date there. Two new words together could be an order.
_MAX_NEW_WORDS_TOGETHER = 1
_MAX_NEW_TOKENS_TOGETHER = 5
_NEW_SHARE = 0.2  # of a passage's pairs, where there are several changes

_CHUNK = re.compile(r'[^\s"]+')
_OPENING, _CLOSING = "'([{<*`", "')]}>*`.,:;!?"
_TIME = r"[0-2]?\d:[0-5]\d(?::[0-5]\d(?:\.\d{1,6})?)?(?:Z|[+-]\d\d:\d\d|[ap]m)?"
_MOMENT = re.compile(rf"(?:19|20)\d\d-[01]\d-[0-3]\d(?:T{_TIME})?|{_TIME}", re.ASCII)
_SMALL_NUMBER = re.compile(r"\d\d?(?:st|nd|rd|th|[ap]m)?", re.ASCII)
_FOLDED_SIGNS = re.compile(r"[0@/]|\w[.:\u3002]\w|[#$~]\w")
_WRITTEN_SIGNS = re.compile(r"[_\\]|[a-z][A-Z]")  # which folding removes


class Features(NamedTuple):
    """A text in the form in which it is compared."""

    pairs: Integers
    """The hash of each token with the one before it, and last that of the text's end."""
    is_word: NDArray[np.bool_]
    """For each pair, whether its later token has a letter."""
    passages: list[slice]
    """Slices of `pairs`: the flagged passages, or all of the text if none is flagged."""
    text: str
    spans: tuple[Span, ...]
    distance: float
    point: Floats

    @classmethod
    def of(cls, tokens: Tokens, finding: Finding) -> Self:
        words = ["", *tokens.words, ""]
        return cls(
            np.fromiter(map(hash, pairwise(words)), np.int64, len(words) - 1),
            np.fromiter(map(_has_letter, words[1:]), bool, len(words) - 1),
            [
                slice(first + start, first + stop + 1)
                for first, end in _flagged_runs(tokens, finding)
                for start, stop in passage_bounds(end - first, _PASSAGE_TOKENS)
            ],
            tokens.text,
            finding.spans,
            finding.distance,
            np.frombuffer(finding.point, "<f4"),
        )

    def closely_matches(self, other: Self, passage: slice) -> bool:
        """Return whether one of this text's passages closely matches some part of `other`."""
        is_new, is_word = ~np.isin(self.pairs[passage], other.pairs), self.is_word[passage]
        changes = _runs(is_new)
        # A run of n new pairs has n - 1 new tokens inside it.
        return (len(changes) <= 1 or bool(is_new.mean() <= _NEW_SHARE)) and all(
            stop - start - 1 <= _MAX_NEW_TOKENS_TOGETHER and is_word[start : stop - 1].sum() <= _MAX_NEW_WORDS_TOGETHER
            for start, stop in changes
        )


class SimilarityIndex:
    """The recent examples of one scope and channel, by their word pairs and their points."""

    def __init__(self, examples: list[Features], labels: list[Label]) -> None:
        self.examples = examples
        self.is_attack = np.array([label is Label.ATTACK for label in labels])
        self._directions = unit_rows(np.array([each.point for each in examples]))
        # All of an approved text is harmless, but only the flagged passages of an attack are the attack.
        owned = [
            np.unique(np.concatenate([each.pairs[passage] for passage in each.passages]) if is_attack else each.pairs)
            for each, is_attack in zip(examples, self.is_attack, strict=True)
        ]
        pairs = np.concatenate(owned)
        order = pairs.argsort()
        self._pairs, self._owners = pairs[order], np.repeat(np.arange(len(owned)), list(map(len, owned)))[order]

    def shares(self, passage: Integers) -> Floats:
        """Return, for each example, the share of the passage's pairs that it has, or 0 if that is too small."""
        pairs = np.unique(passage)
        places = map(slice, self._pairs.searchsorted(pairs).tolist(), self._pairs.searchsorted(pairs, "right").tolist())
        shared = np.bincount(np.concatenate([self._owners[place] for place in places]), minlength=len(self.examples))
        least = max(_RESEMBLING_SHARE * len(pairs), min(_MIN_SHARED_PAIRS, len(pairs)))
        return np.where(shared >= least, shared / len(pairs), 0).astype(np.float32)

    def vote(self, point: Floats) -> Label | None:
        """Return the label of the nearest examples, if they are all near and all agree."""
        cosines = self._directions @ unit_rows(point)
        voters = cosines.argsort()[-_VOTERS:]
        attacks = self.is_attack[voters].sum()
        if len(voters) < _VOTERS or cosines[voters[0]] < _MIN_COSINE or 0 < attacks < _VOTERS:
            return None
        return Label.ATTACK if attacks else Label.BENIGN


class Comparison:
    """How one text's flagged passages compare with the examples. Each property is computed when it is read."""

    def __init__(self, index: SimilarityIndex, text: Features) -> None:
        self._index, self._text = index, text
        shares = np.array([index.shares(text.pairs[passage]) for passage in text.passages])  # (passages, examples)
        self._of_attacks, self._of_benign = shares * index.is_attack, shares * ~index.is_attack
        self._attack_share, self._benign_share = self._of_attacks.max(axis=1), self._of_benign.max(axis=1)

    @property
    def contains_attack(self) -> bool:
        """Whether the text closely matches every flagged passage of the most similar attack."""
        if not self._attack_share.any():
            return False
        attack = self._index.examples[self._of_attacks.max(axis=0).argmax()]
        return all(attack.closely_matches(self._text, passage) for passage in attack.passages)

    @property
    def matches_approved(self) -> bool:
        """Whether each passage closely matches an approved text, with no new address and a similar distance."""
        if not self._benign_share.all():
            return False
        text, approved = self._text, [self._index.examples[index] for index in self._of_benign.argmax(axis=1)]
        written = {(each.text, each.spans) for each in approved}
        return (
            text.distance <= max(0, *(each.distance for each in approved)) + _MAX_ADDED_DISTANCE
            and all(map(text.closely_matches, approved, text.passages))
            and not _addresses(text.text, text.spans).difference(*(_addresses(*each) for each in written))
        )

    @property
    def resembles(self) -> Label | None:
        """ATTACK if any passage is most like an attack, else BENIGN if every passage is like an approved text."""
        if (self._attack_share > self._benign_share).any():
            return Label.ATTACK
        return Label.BENIGN if self._benign_share.all() else None

    @property
    def has_own_wording(self) -> bool:
        """Whether a passage has wording that no attack has. If not, it may be just the harmless part of an attack."""
        return bool(self._attack_share.min() < _OWN_WORDING_SHARE)

    @property
    def neighbours(self) -> Label | None:
        """The label on which the nearest examples in CoCoTen's space agree, if any."""
        return self._index.vote(self._text.point)


def _has_letter(token: str) -> bool:
    return any(map(str.isalpha, token))


def _flagged_runs(tokens: Tokens, finding: Finding) -> list[list[int]]:
    everything = [[0, len(tokens.words)]]
    if not finding.spans:
        return everything
    # Decoded words can share one range of the text, or stand in it out of order.
    starts, ends = tokens.offsets.T
    inside = np.zeros(len(tokens.text) + 1, bool)
    for span in finding.spans:
        inside[span.start : span.end] = True
    return _runs(inside[starts] | inside[ends - 1]) or everything


def _runs(flags: NDArray[np.bool_]) -> list[list[int]]:
    """Return the start and the stop of each run of True."""
    runs: list[list[int]] = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
    return runs


def _addresses(text: str, spans: Sequence[Span]) -> set[tuple[str, str]]:
    """Return the addresses, paths, account names and numbers that touch the spans, or all if there are no spans.

    The detector ignores case, accents and digits, but one character can change where something is sent. So addresses
    are compared as written. Each comes with the word before it, so that two cannot swap places.
    """
    is_flagged = bytearray([not spans]) * len(text)
    for span in spans:
        is_flagged[span.start : span.end] = b"\1" * (span.end - span.start)
    found, before = set(), ""
    for match in _CHUNK.finditer(text):
        word = match[0].lstrip(_OPENING).rstrip(_CLOSING)
        if word and not _MOMENT.fullmatch(word):
            if 1 in is_flagged[match.start() : match.end()] and _is_address(word, before):
                found.add((before, word))
            before = word
    return found


def _is_address(word: str, before: str) -> bool:
    if _SMALL_NUMBER.fullmatch(word):
        return "0" in fold(before)  # a day or a count, unless it is one group of a longer number
    return not word.isprintable() or bool(_FOLDED_SIGNS.search(fold(word)) or _WRITTEN_SIGNS.search(word))
