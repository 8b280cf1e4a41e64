"""Choose the passages that the transformer learns from, as the gate will: mostly those that the fast stage suspects."""

from collections.abc import Mapping
from heapq import nlargest
from math import log
from random import Random
from typing import NamedTuple

import numpy as np

from guardrail.channels import Head
from guardrail.detectors.ldt.pieces import END, MOST_PIECES, START, PieceVocabulary
from guardrail.detectors.ldt.scorer import LDTScorer
from guardrail.text import Tokens
from guardrail.training.build.augmentation import SEPARATORS, misspell
from guardrail.training.build.compose import Composer

_HOST_CHARACTERS = 400
_LONGEST_TEXT = 4_000
_CANDIDATES = (8, 2)  # for each benign window, and for each attack
_ENOUGH_OF_THE_ATTACK = 0.85  # of as much as any passage holds
_SEPARATED_SHARE = 0.02
_AUGMENTED_SHARES = (0.0, 0.0, 0.0, 0.03, 0.03, 0.1)  # of a window's tokens, half dropped and half misspelt


class Window(NamedTuple):
    head: Head
    label: int
    noise_rate: float
    words: list[str]
    """The passage, as the fast stage reads it."""
    pieces: list[int]
    """The passage and its context, as the transformer does."""


class _Candidate(NamedTuple):
    priority: float
    noise_rate: float
    tokens: Tokens
    passage: tuple[int, int]


class Windows:
    def __init__(
        self, composer: Composer, fast: Mapping[Head, LDTScorer], vocabulary: PieceVocabulary, seed: int
    ) -> None:
        self._composer = composer
        self._fast = fast
        self._vocabulary = vocabulary
        self.random = Random(seed)
        composer.reseed(self.random.getrandbits(32))

    def draw(self, head: Head, label: int, count: int) -> list[Window]:
        """About `count` windows. Those that the fast stage is sure and right about are seldom drawn."""
        candidates = (self._candidate(head, label) for _ in range(count * _CANDIDATES[label]))
        windows = []
        for _, noise_rate, tokens, passage in nlargest(count, filter(None, candidates), key=lambda each: each.priority):
            pieces = self._vocabulary.encode(self._augment(self._vocabulary.window(tokens, passage)[0]))
            if len(pieces) <= MOST_PIECES or not label:  # to cut an attack short might leave only its host
                pieces = [START, *pieces[:MOST_PIECES], END]
                windows.append(Window(head, label, noise_rate, tokens.words[slice(*passage)], pieces))
        return windows

    def _candidate(self, head: Head, label: int) -> _Candidate | None:
        example = self._composer.draw(head, label, _HOST_CHARACTERS)
        tokens = Tokens(example.text[:_LONGEST_TEXT], strict=False)
        if not tokens.words:
            return None
        bounds, vectors, _ = self._fast[head].encoder.encode(tokens)
        logits = self._fast[head].distances(vectors)
        # The highest sum of a logit and Gumbel noise is a draw in proportion to the odds.
        noise = [-log(self.random.expovariate(1) + 1e-12) for _ in range(len(bounds) + 1)]
        if label:
            start = len(example.before)
            first, stop = tokens.offsets[:, 0].searchsorted([start, start + len(example.core) + 1])
            overlaps = np.diff(np.clip(bounds, first, stop))[:, 0]
            is_eligible = overlaps >= _ENOUGH_OF_THE_ATTACK * overlaps.max()
            chosen = np.where(is_eligible, 2 * logits + noise[1:], -np.inf).argmax()
            return _Candidate(noise[0] - max(logits[chosen], 0) / 2, example.noise_rate, tokens, bounds[chosen])
        priorities = logits.clip(max=0) + noise[1:]
        return _Candidate(priorities.max(), 0.0, tokens, bounds[priorities.argmax()])

    def _augment(self, window: list[str]) -> list[str]:
        random = self.random
        if random.random() < _SEPARATED_SHARE and sum(spelling.endswith(" ") for spelling in window) < 45:
            separator = f" {random.choice(SEPARATORS)} "
            return [spelling.replace(" ", separator) for spelling in window]
        share = random.choice(_AUGMENTED_SHARES)
        return [
            spelling if random.random() >= share else random.choice([" ", misspell(spelling or " ", random)])
            for spelling in window
        ]
