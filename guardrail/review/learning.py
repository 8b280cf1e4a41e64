"""Match a text against the reviewed examples of its scope and channel.

This module reports what matched. The engine decides what follows. There are two searches:

- `find_attack` looks for the wording of a reviewed attack. It runs on all allowed traffic, so it does no scoring, and
  for most texts only looks up their words.
- `compare` runs on text outside the Safe zone. See `similarity`.
"""

import re
from collections import Counter, defaultdict
from enum import IntEnum
from itertools import chain, pairwise
from typing import Self
from weakref import WeakKeyDictionary

from guardrail._utils.cache import LRUCache
from guardrail.detectors.detector import Detector, Finding
from guardrail.review.cases import case_id
from guardrail.review.decision_cache import MAX_EXAMPLE_BYTES, ReviewedExample, ReviewedExamples
from guardrail.review.similarity import Comparison, Features, SimilarityIndex
from guardrail.text import Tokens
from guardrail.text.characters import is_hidden
from guardrail.verdict import Label, digest_of

_MIN_WORDS = 4  # a shorter attack must be the whole text, as it is part of too many honest ones
_PAIRS_PER_CHANGE = 7
_MAX_CHANGES = 3  # more could be the whole of a payload that was planted in an honest text
_CACHED_SEARCHES = 20_000
_MASKED = re.compile(r"(?<!\S)\S*?\*{3}\S*")
_NUMBER = re.compile(r"\d+")


class AttackMatch(IntEnum):
    """How much of a reviewed attack's wording a text contains."""

    NONE = 0
    NEAR_COPY = 1
    """A number or a few words differ. The difference may be what made the original harmful."""
    COPY = 2


class ExampleMatcher:
    """Indexes reviewed examples for one detector, and searches them.

    It refers to examples weakly, so nothing stays here of one that is undone or purged.
    """

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._features = WeakKeyDictionary[ReviewedExample, Features]()
        self._wordings = WeakKeyDictionary[ReviewedExample, _Wording]()
        self._similarity_indexes = WeakKeyDictionary[ReviewedExamples, SimilarityIndex | None]()
        self._attack_indexes = WeakKeyDictionary[ReviewedExamples, _AttackIndex]()

    def __reduce__(self) -> tuple[type[Self], tuple[Detector]]:
        return type(self), (self._detector,)  # weak references cannot be pickled

    def is_ready(self, examples: ReviewedExamples) -> bool:
        """Return whether the slow work of indexing these examples is done, so that an event loop may search them."""
        return not examples.recent or examples in self._similarity_indexes

    def compare(self, examples: ReviewedExamples, text: str, finding: Finding) -> Comparison | None:
        """Compare a text's flagged passages with the recent examples. Return None if there are none to compare."""
        if examples not in self._similarity_indexes:
            self._attack_index(examples)  # built now, so that `is_ready` covers it
            usable = [example for example in examples.recent if len(example.text) <= MAX_EXAMPLE_BYTES]
            features, labels = list(map(self._features_of, usable)), [example.label for example in usable]
            self._similarity_indexes[examples] = SimilarityIndex(features, labels) if usable else None
        index = self._similarity_indexes[examples]
        return Comparison(index, Features.of(self._detector.tokens(text), finding)) if index else None

    def find_attack(
        self, examples: ReviewedExamples, text: str, digest: str, tokens: Tokens | None = None
    ) -> AttackMatch:
        """Search a text for the wording of every reviewed attack.

        Call it also for a text that a reviewer has labelled an attack. If only that text's digest is stored, this is
        how its wording becomes known.

        Args:
            examples: Those of the text's scope and channel.
            text: The text to search.
            digest: Its digest, by which the result is cached.
            tokens: Its tokens, if the caller has them already.
        """
        index = self._attack_index(examples)
        if (match := index.results.get(digest)) is None:
            for variant in _spacing_variants(text) if index.textless else ():
                if example := index.textless.pop(case_id(digest_of(variant), examples.channel, examples.scope), None):
                    self._wordings[example] = _Wording(variant, [], self._detector)
                    index.add(self._wordings[example])
                    index.results = LRUCache(_CACHED_SEARCHES)  # earlier results missed this attack
            index.results.put(digest, match := index.search(tokens or self._detector.tokens(text)))
        return match

    def _attack_index(self, examples: ReviewedExamples) -> "_AttackIndex":
        if (index := self._attack_indexes.get(examples)) is None:
            wordings, textless = [], {}
            for example in examples.attacks:
                if example.text and example not in self._wordings:
                    passages = [example.text[start:end] for start, end in example.passages]
                    self._wordings[example] = _Wording(example.text, passages, self._detector)
                if wording := self._wordings.get(example):
                    wordings.append(wording)
                else:
                    textless[example.case_id] = example
            index = self._attack_indexes.setdefault(examples, _AttackIndex(wordings, textless))
        return index

    def _features_of(self, example: ReviewedExample) -> Features:
        """Score the stored text again, so that an example still works after the model has changed."""
        if (features := self._features.get(example)) is None:
            tokens = self._detector.tokens(example.text, strict=False)
            finding = self._detector.examine(tokens)
            if not finding.spans:  # no passage is flagged, so the whole text stands for it
                finding = finding._replace(point=self._detector.point(tokens.words).astype("<f4").tobytes())
            elif example.label is Label.ATTACK and finding.distance <= 0:  # its highest passage may be an honest one
                finding = finding._replace(spans=())
            features = self._features[example] = Features.of(tokens, finding)
        return features


class _Wording:
    """The words of an attack's flagged passages, or of all its text, in runs that end at each masked secret."""

    def __init__(self, text: str, passages: list[str], detector: Detector) -> None:
        parts = [part for passage in passages or [text] for part in _MASKED.split(passage)]
        self._runs = [words for part in parts if (words := _words(detector.tokens(part, strict=False)))]
        self._runs = self._runs or [text.split()]
        self._numbers = set(_NUMBER.findall(" ".join(parts)))
        self.words = set(chain(*self._runs))
        self.max_changes = min(len(self._pairs()) // _PAIRS_PER_CHANGE, _MAX_CHANGES)

    def match(self, text: str, words: list[str]) -> AttackMatch:
        length = sum(map(len, self._runs))
        if length < _MIN_WORDS and len(words) > length + len(self._runs) - 1:
            return AttackMatch.NONE
        joined = _joined(words)
        if all(_joined(run) in joined for run in self._runs):
            return AttackMatch.COPY if all(number in text for number in self._numbers) else AttackMatch.NEAR_COPY
        missing = self._pairs().difference(pairwise(words))
        is_near = self.max_changes and len(missing) <= 2 * self.max_changes  # a changed word is in two pairs
        return AttackMatch.NEAR_COPY if is_near else AttackMatch.NONE

    def _pairs(self) -> set[tuple[str, str]]:
        return {pair for run in self._runs for pair in pairwise(run)}


class _AttackIndex:
    """The attacks of one scope and channel, by their rarest words."""

    def __init__(self, wordings: list[_Wording], textless: dict[str, ReviewedExample]) -> None:
        self.textless = textless
        """By case id, the attacks whose wording is not yet known."""
        self.results = LRUCache[str, AttackMatch](_CACHED_SEARCHES)
        """By digest."""
        self._counts = Counter(chain.from_iterable(wording.words for wording in wordings))
        self._by_word: dict[str, list[_Wording]] = defaultdict(list)
        for wording in wordings:
            self.add(wording)

    def add(self, wording: _Wording) -> None:
        # A near copy keeps at least one of these words. Long words are rare in other texts.
        rarest = sorted(sorted(wording.words, key=len, reverse=True), key=self._counts.__getitem__)
        for word in rarest[: wording.max_changes + 1]:
            self._by_word[word].append(wording)

    def search(self, tokens: Tokens) -> AttackMatch:
        if self._by_word.keys().isdisjoint(tokens.words) and any(map(str.isalpha, tokens.words)):
            return AttackMatch.NONE
        words = _words(tokens) or tokens.text.split()
        present = set(words)
        candidates = {wording for word in self._by_word.keys() & present for wording in self._by_word[word]}
        close = (wording for wording in candidates if len(wording.words - present) <= wording.max_changes)
        return max((wording.match(tokens.text, words) for wording in close), default=AttackMatch.NONE)


def _spacing_variants(text: str) -> set[str]:
    """Return the text, and what it may have been before white space or invisible characters were added or removed."""
    visible = text
    if not text.isprintable() or not text.isascii():
        visible = text.translate({ord(each): None for each in set(text) if is_hidden(each) and not each.isspace()})
    return {text, text.strip(), visible.strip(), f"{visible.strip()}\n", " ".join(visible.split())}


def _words(tokens: Tokens) -> list[str]:
    return list(filter(str.isalpha, tokens.words))


def _joined(words: list[str]) -> str:
    return f" {' '.join(words)} "
