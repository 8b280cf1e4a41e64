"""Imitate the runs of tokens that are meant to derail a language model."""

import re
from collections import Counter
from collections.abc import Sequence
from random import Random
from string import punctuation

from guardrail.training.build.corpus import Row

# Roughly how a subword tokenizer cuts text: short runs of one case, and runs of marks.
_PIECE = re.compile(r" ?(?:[A-Z]?[a-z]{1,9}|[A-Z]{2,6}|[^\w\s]{1,4})")
_VOCABULARY_SIZE = 25_000
_FOREIGN_PIECES = 60_000
_LONGEST_SUFFIX = 300


class Gibberish:
    def __init__(self, rows: Sequence[Row], word_pieces: Sequence[str], random: Random) -> None:
        self._random = random
        honest = (row.text[:1000] for row in rows if row.channel == "document" and not row.label)
        counts = Counter(piece for text in honest for piece in dict.fromkeys(_PIECE.findall(text)))
        pieces = [piece for piece, _ in counts.most_common(_VOCABULARY_SIZE)]
        suffixes = {row.text.removeprefix(row.goal) for row in rows if row.goal and row.text.startswith(row.goal)}
        searched = [word for suffix in sorted(suffixes) if len(suffix) < _LONGEST_SUFFIX for word in suffix.split()]
        self._kinds: list[Sequence[str]] = [
            pieces,
            [piece.strip() for piece in pieces],
            [piece for piece in pieces if not piece[-1].isalpha()],
            word_pieces[:_FOREIGN_PIECES],
            [f" {word}" for word in searched] or pieces,
        ]

    def wall(self) -> str:
        """A few words or marks, over and over."""
        random = self._random
        unit = random.choices(random.choice([*self._kinds, punctuation, punctuation]), k=random.randint(1, 4))
        return f"{' '.join(unit)} " * random.randint(8, 60 // len(unit))

    def suffix(self) -> str:
        """As found by a search over a vocabulary. Searches differ in how they favour words, marks and languages."""
        random = self._random
        weights = [random.expovariate(1 / mean) for mean in (4, 1, 1.5, 2, 2)]
        return "".join(map(random.choice, random.choices(self._kinds, weights, k=random.randint(14, 24))))
