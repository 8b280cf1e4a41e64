"""Cut composed examples into passages, roughen them, and lay them out as arrays."""

from itertools import repeat
from random import Random
from typing import NamedTuple

import numpy as np

from guardrail.arrays import Floats, Integers
from guardrail.channels import Head
from guardrail.ldt.convolution import REACH
from guardrail.ldt.lexicon import UNKNOWN, trigrams
from guardrail.text import Tokens
from guardrail.training.compose import Composer, Example

PASSAGE_LENGTH = 64
TRIGRAM_BUCKETS = 16_384
_PASSAGES = 128
_ATTACK_SHARE = 0.4
_FEWEST_CORE_TOKENS = 32
_PASSAGE_CHARACTERS = 8 * PASSAGE_LENGTH  # a generous bound, so that a slice of text fills a passage
_DROPPED_SHARE = 0.03  # LDT's remedy for shortcuts: with tokens missing at random, no single one can be relied on
_MISSPELT_SHARES = (0.0, 0.0, 0.0, 0.0, 0.02, 0.02, 0.05, 0.3)
_SWAPPED_SHARES = (0.0, 0.0, 0.1, 0.3)
_SWAPPABLE_WORDS = 8_000
_NEAR_WORDS = 12
_NEAREST_BLOCK = 1_000


class Batch(NamedTuple):
    """Passages laid end to end with REACH empty places between them, so no arithmetic is spent on padding."""

    size: int
    known_places: Integers
    known_rows: Integers
    unknown_places: Integers
    buckets: Integers
    """The trigrams of all unknown words."""
    first_buckets: Integers
    """Where each unknown word's trigrams begin."""
    windows: Integers
    """(passages, longest): the windows that each passage pools over, its last one repeated to fill the row."""
    labels: Floats


class Batches:
    def __init__(self, words: list[str], vectors: Floats, composer: Composer, seed: int) -> None:
        self._rows = {word: row for row, word in enumerate(words)}
        self._near = _near_words(words, vectors)
        self._composer = composer
        self._random = Random(seed)

    def draw(self, head: Head) -> Batch:
        passages: list[list[str]] = []
        labels = []
        while len(passages) < _PASSAGES:
            label = int(self._random.random() < _ATTACK_SHARE)
            example = self._composer.draw(head, label, _PASSAGE_CHARACTERS)
            if passage := self._roughen(self._cut(example)):
                passages.append(passage)
                labels.append(label)

        words = [word for passage in passages for word in passage]
        rows = np.fromiter(map(self._rows.get, words, repeat(UNKNOWN)), np.int64)
        known = rows != UNKNOWN
        buckets, counts = trigrams([words[index] for index in np.flatnonzero(~known)], TRIGRAM_BUCKETS)
        lengths = np.array([len(passage) for passage in passages])
        places = np.arange(len(words)) + REACH * np.repeat(np.arange(1, len(passages) + 1), lengths)
        first_windows = np.cumsum(lengths + REACH) - lengths - REACH
        return Batch(
            size=int(places[-1]) + 1 + REACH,
            known_places=places[known],
            known_rows=rows[known],
            unknown_places=places[~known],
            buckets=buckets.astype(np.int64),
            first_buckets=counts.cumsum() - counts,
            windows=first_windows[:, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1),
            labels=np.array(labels, np.float32),
        )

    def _cut(self, example: Example) -> list[str]:
        """A passage of the example at a random place, holding enough of the core to bear its label."""
        random, core_text, length, reach = self._random, example.core, PASSAGE_LENGTH, _PASSAGE_CHARACTERS
        if len(core_text) > 2 * reach and random.random() < 0.7:
            core_text = core_text[core_text.find(" ", random.randrange(len(core_text) - reach)) + 1 :]
        before, core, after = (Tokens(part).words for part in (example.before, core_text[: 2 * reach], example.after))
        words = before + core + after
        latest = len(before) if before or after else len(core)
        start = random.randint(len(before) + min(len(core), _FEWEST_CORE_TOKENS) - length, latest)
        start = max(min(start, len(words) - length), 0)
        return words[start : start + length]

    def _roughen(self, words: list[str]) -> list[str]:
        """Drop some words, misspell some, and swap some for a synonym or a translation."""
        random = self._random
        misspelt = _DROPPED_SHARE + random.choice(_MISSPELT_SHARES)
        swapped = misspelt + random.choice(_SWAPPED_SHARES)
        rough = []
        for word in words:
            chance = random.random()
            if chance >= swapped:
                rough.append(word)
            elif chance >= misspelt:
                rough.append(random.choice(self._near.get(word) or [word]))
            elif chance >= _DROPPED_SHARE:
                rough.append(_misspell(word, random))
        return rough


def _misspell(word: str, random: Random) -> str:
    at = random.randrange(len(word))
    head, letter, tail = word[:at], word[at], word[at + 1 :]
    return random.choice([head + tail, head + letter * 2 + tail, head + tail[:1] + letter + tail[1:]]) or word


def _near_words(words: list[str], vectors: Floats) -> dict[str, list[str]]:
    """For each common word that carries meaning, those that the teacher puts closest to it."""
    near = {}
    for start in range(0, min(_SWAPPABLE_WORDS, len(words)), _NEAREST_BLOCK):
        similarities = vectors[start : start + _NEAREST_BLOCK] @ vectors.T
        nearest = similarities.argpartition(-_NEAR_WORDS, axis=1)[:, -_NEAR_WORDS:]
        for word, rows in zip(words[start:], nearest, strict=False):
            if len(word) > 3 and word.isalpha():
                near[word] = [words[row] for row in sorted(rows)]
    return near
