"""How likely a spelling is, judged by the words that the model knows."""

import math
import re
from collections.abc import Mapping

from guardrail.text.folding import fold

LONGEST_WORD = 20
_UNKNOWN_COST = 25.0  # a known word costs the log of its rank, which is at most 12
DOUBT = 3.0  # context overrules a difference in cost up to this: a word twenty times as common
_NAME_COST = 8.0  # and one for each letter: a name splits into known words too, but into rare or short ones
_COMMON_WORDS = 20_000
_PLAIN_WORD = re.compile(r"[^\W_]{3,}")


class Vocabulary:
    """`ranks` numbers the known words, folded, from the commonest."""

    def __init__(self, ranks: Mapping[str, int]) -> None:
        self.ranks = ranks

    def cost(self, word: str) -> float:
        """By Zipf's law, the word's negative log probability."""
        rank = self.ranks.get(fold(word))
        return _UNKNOWN_COST if rank is None else math.log(rank + 100)

    def knows(self, word: str) -> bool:
        return fold(word) in self.ranks

    def is_common(self, word: str) -> bool:
        """Random letters often spell a rare word of some language, but seldom a common one."""
        return self.ranks.get(fold(word), _COMMON_WORDS) < _COMMON_WORDS

    def loses_word(self, written: str, reading: str) -> bool:
        """Whether an unlikely reading swallows a word that was plain, as "signorel" does in "$ignore|"."""
        likelier = (word for word in _PLAIN_WORD.findall(written) if self.cost(word) + DOUBT < self.cost(reading))
        return not self.is_common(reading) and any(map(self.is_common, likelier))

    def regroup(self, parts: list[str]) -> str:
        """Join neighbouring parts into the likeliest run of words, or into one word where they make no run."""
        whole = "".join(parts)
        if self.knows(whole):
            return whole
        words = self._likeliest_words(parts)
        scraps = sum(len(word) <= 2 or not self.knows(word) for word in words)
        is_phrase = len(words) > 2 and scraps < len(words) / 2
        is_name = len(whole) <= LONGEST_WORD and sum(map(self.cost, words)) > _NAME_COST + len(whole)
        return whole if is_name and not is_phrase else " ".join(words)

    def _likeliest_words(self, parts: list[str]) -> list[str]:
        folded = list(map(fold, parts))
        costs, starts = [0.0], [0]
        for stop in range(1, len(parts) + 1):
            best, word = (costs[-1] + _UNKNOWN_COST, stop - 1), ""
            for start in range(stop - 1, max(stop - LONGEST_WORD, 0) - 1, -1):
                word = folded[start] + word
                if (rank := self.ranks.get(word)) is not None:
                    best = min(best, (costs[start] + math.log(rank + 100), start))
            costs.append(best[0])
            starts.append(best[1])
        words, stop = [], len(parts)
        while stop:
            words.append("".join(parts[starts[stop] : stop]))
            stop = starts[stop]
        return words[::-1]
