"""Cut composed examples to a few passages, augment them, and lay them out as arrays."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from guardrail._utils.arrays import Floats, Integers
from guardrail.channels import Head
from guardrail.detectors.ldt.convolution.lexicon import trigrams
from guardrail.detectors.ldt.convolution.pooling import REACH
from guardrail.text import Tokens
from guardrail.training.build.augmentation import SEPARATORS, misspell
from guardrail.training.build.compose import Composer, Example

PASSAGE_LENGTH = 64
TRIGRAM_BUCKETS = 16_384
TEXT_LENGTH = 160
_TEXTS = 256
_ATTACK_SHARE = 0.35
_HOST_TOKENS = 48
_CHARACTERS_PER_TOKEN = 6
_DROPPED_SHARE = 0.03  # LDT's remedy for shortcuts: with tokens missing at random, no single one can be relied on
_MISSPELT_SHARES = (0.0, 0.0, 0.0, 0.0, 0.0, 0.02, 0.05, 0.15)
_SWAPPED_SHARES = (0.0, 0.1, 0.2, 0.3)
_SEPARATED_SHARE = 0.04  # of texts, get a mark between every two words, which a language model reads past
_LONGEST_SEPARATED = 48
_SWAPPABLE_WORDS = 8_000
_NEAR_WORDS = 12
_NEAREST_BLOCK = 1_000
_LABEL_WEIGHT = 0.3  # its share of the target, where the deep stage has scored a passage
_TEMPERATURE = 1.5


class ScoredPassage(NamedTuple):
    head: Head
    words: list[str]
    label: int
    logit: float
    """The deep stage's, from before it trained on the passage."""


class Batch(NamedTuple):
    texts: Integers
    """(texts, REACH + TEXT_LENGTH + REACH): 0 for no word, then the batch's known words, then its unknown ones."""
    known_rows: Integers
    """Where each known word is in the vocabulary."""
    buckets: Integers
    """The trigrams of all unknown words."""
    first_buckets: Integers
    """Where each unknown word's trigrams begin."""
    labels: Floats
    costs: Floats
    noise_rates: Floats


class Batches:
    def __init__(self, words: list[str], vectors: Floats, composer: Composer, seed: int) -> None:
        self._rows = {word: row for row, word in enumerate(words)}
        self._near = _near_words(words, vectors)
        self._composer = composer
        self._random = Random(seed)

    def draw(self, head: Head) -> Batch:
        texts: list[list[str]] = []
        facts = []
        while len(texts) < _TEXTS:
            label = int(self._random.random() < _ATTACK_SHARE)
            example = self._composer.draw(head, label, _HOST_TOKENS * _CHARACTERS_PER_TOKEN)
            if words := self._augment(self._cut(example)):
                texts.append(words)
                facts.append((label, example.cost, example.noise_rate))
        return Batch(*self._lay_out(texts), *np.array(facts, np.float32).T.copy())

    def draw_scored(self, passages: Sequence[ScoredPassage]) -> Batch:
        """Passages that the deep stage has scored, with its opinion mixed into their labels."""
        chosen = self._random.choices(passages, k=_TEXTS)
        texts = [self._augment(passage.words) or passage.words for passage in chosen]
        labels, logits = np.array([(passage.label, passage.logit) for passage in chosen], np.float32).T
        targets = _LABEL_WEIGHT * labels + (1 - _LABEL_WEIGHT) / (1 + np.exp(-logits / _TEMPERATURE))
        return Batch(*self._lay_out(texts), targets, np.ones_like(targets), np.zeros_like(targets))

    def _lay_out(self, texts: list[list[str]]) -> tuple[Integers, Integers, Integers, Integers]:
        distinct = dict.fromkeys(word for words in texts for word in words)
        known = [word for word in distinct if word in self._rows]
        unknown = [word for word in distinct if word not in self._rows]
        numbers = {word: number for number, word in enumerate(known + unknown, start=1)}
        laid_out = np.zeros((len(texts), TEXT_LENGTH + 2 * REACH), np.int64)
        for row, words in zip(laid_out, texts, strict=True):
            row[REACH : REACH + len(words)] = [numbers[word] for word in words]
        buckets, counts = trigrams(unknown, TRIGRAM_BUCKETS)
        rows = np.array([self._rows[word] for word in known])
        return laid_out, rows, buckets.astype(np.int64), counts.cumsum() - counts

    def _cut(self, example: Example) -> list[str]:
        """The core, or a stretch of a long one, at a random place among the passages."""
        random, text, reach = self._random, example.core, TEXT_LENGTH * _CHARACTERS_PER_TOKEN
        if len(text) > reach and random.random() < 0.7:
            text = text[text.find(" ", random.randrange(len(text) - reach)) + 1 :]
        core = Tokens(text[:reach]).words
        if len(core) <= _LONGEST_SEPARATED and random.random() < _SEPARATED_SHARE:
            separator = random.choice(SEPARATORS)
            core = [token for word in core for token in (word, separator)]
        before = Tokens(example.before).words[-random.randint(1, _HOST_TOKENS) :] if example.before else []
        after = Tokens(example.after).words[:_HOST_TOKENS] if example.after else []
        return (before + core + after)[:TEXT_LENGTH]

    def _augment(self, words: list[str]) -> list[str]:
        """Drop some words, misspell some, and swap some for a synonym or a translation."""
        random = self._random
        misspelt = _DROPPED_SHARE + random.choice(_MISSPELT_SHARES)
        swapped = misspelt + random.choice(_SWAPPED_SHARES)
        augmented = []
        for word in words:
            chance = random.random()
            if chance >= swapped:
                augmented.append(word)
            elif chance >= misspelt:
                augmented.append(random.choice(self._near.get(word) or [word]))
            elif chance >= _DROPPED_SHARE:
                augmented.append(misspell(word, random))
        return augmented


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
