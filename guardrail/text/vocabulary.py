"""How likely a spelling is, judged by the words that the model knows."""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import accumulate, repeat
from math import inf, log

from guardrail._utils.lazy import lazy_property
from guardrail.text.folding import fold

MAX_WORD_LENGTH = 20
_UNKNOWN_COST = 25.0  # a known word costs the log of its rank, which is at most 12
CLOSE_COST = 3.0  # context decides between words whose costs differ by up to this, a factor of twenty in frequency
_NAME_COST = 8.0  # plus one for each letter. A name splits into known words too, but into rare or short ones.
_COMMON_WORDS = 20_000
_ENDING = 4  # letters
_LONG_RUN = 10_000  # parts
_PLAIN_WORD = re.compile(r"[^\W_]{3,}")


class Vocabulary:
    """Word frequencies. `ranks` maps each known word, folded, to its rank, with the commonest first."""

    def __init__(self, ranks: Mapping[str, int]) -> None:
        self.ranks = ranks

    def cost(self, word: str) -> float:
        """By Zipf's law, the word's negative log probability."""
        rank = self.ranks.get(fold(word))
        return _UNKNOWN_COST if rank is None else log(rank + 100)

    def knows(self, word: str) -> bool:
        return fold(word) in self.ranks

    def is_common(self, word: str) -> bool:
        """A stricter test than `knows`: random letters often spell a rare word, but seldom a common one."""
        return self.ranks.get(fold(word), _COMMON_WORDS) < _COMMON_WORDS

    def commonest(self, words: list[str]) -> str:
        """Return the commonest of `words`, or the first if none is known."""
        ranks = list(map(self.ranks.get, map(fold, words), repeat(inf)))
        return words[ranks.index(min(ranks))]

    def loses_word(self, written: str, decoded: str) -> bool:
        """Whether an unlikely decoding would destroy a plain word, as "signorel" does in "$ignore|"."""
        likelier = (word for word in _PLAIN_WORD.findall(written) if self.cost(word) + CLOSE_COST < self.cost(decoded))
        return not self.is_common(decoded) and any(map(self.is_common, likelier))

    def regroup(self, parts: Sequence[str]) -> str:
        """Join neighbouring parts into the likeliest run of words, or into one word where they make no run."""
        whole = "".join(parts)
        if self.knows(whole):
            return whole
        words = self.likeliest_words(parts)
        if len(whole) > MAX_WORD_LENGTH:
            return " ".join(words)
        fragments = sum(len(word) <= 2 or not self.knows(word) for word in words)
        is_phrase = len(words) > 2 and fragments < len(words) / 2
        is_name = sum(map(self.cost, words)) > _NAME_COST + len(whole)
        return whole if is_name and not is_phrase else " ".join(words)

    def likeliest_words(self, parts: Sequence[str]) -> list[str]:
        """Group the parts into the sequence of words with the lowest total cost, by the Viterbi algorithm."""
        whole = "".join(parts)
        folded, rank_of = fold(whole), self.ranks.get
        endings = self._longest_by_ending if len(parts) > _LONG_RUN else None
        lengths = map(len, parts if whole.isascii() else map(fold, parts))
        beginnings = deque([(0, 0, 0.0)], MAX_WORD_LENGTH)  # the latest first: its parts, its length and its cost
        sizes, least = bytearray(1), 0.0
        for stop, end in enumerate(accumulate(lengths), 1):
            least, chosen = least + _UNKNOWN_COST, stop - 1
            earliest = end - endings.get(folded[end - _ENDING : end], _ENDING - 1) if endings else 0
            for start, place, before in beginnings:
                if place < earliest:
                    break
                rank = rank_of(folded[place:end])
                if rank is not None and (cost := before + log(rank + 100)) <= least:
                    least, chosen = cost, start
            beginnings.appendleft((stop, end, least))
            sizes.append(stop - chosen)
        words, stop = [], len(parts)
        while stop:
            words.append("".join(parts[stop - sizes[stop] : stop]))
            stop -= sizes[stop]
        return words[::-1]

    @lazy_property
    def _longest_by_ending(self) -> dict[str, int]:
        """The length of the longest word with each ending. It saves most look-ups, but is slow to build."""
        return {word[-_ENDING:]: len(word) for word in sorted(self.ranks, key=len) if len(word) >= _ENDING}
