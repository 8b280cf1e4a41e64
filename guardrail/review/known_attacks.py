"""Find the wording of decided attacks in text that the detector allows, however sure of it the detector is.

Most traffic is such text, so this takes no scoring, and for most texts only a look-up of their words.
"""

import re
from collections import defaultdict
from itertools import chain, pairwise

from guardrail.detectors.detector import Detector
from guardrail.review.decision_cache import Lesson, Lessons
from guardrail.text import Tokens
from guardrail.verdict import Action, Label

_FEWEST_WORDS = 4  # a shorter attack must be all of a text, as it is a part of too many honest ones
_PAIRS_PER_CHANGE = 7
_MOST_CHANGES = 3  # more could be all of a payload that was planted in an honest text
_REMEMBERED = 20_000
_MASKED = re.compile(r"(?<!\S)\S*?\*{3}\S*")
_NUMBER = re.compile(r"\d+")


class _Attack:
    def __init__(self, lesson: Lesson, detector: Detector) -> None:
        passages = [lesson.text[start:end] for start, end in lesson.passages] or [lesson.text]
        parts = [part for passage in passages for part in _MASKED.split(passage)]
        read = [detector.tokens(part, strict=False) for part in parts]
        self._pieces = list(filter(None, map(_words, read))) or [lesson.text.split()]
        self._numbers = set(_NUMBER.findall(" ".join(parts)))
        self._pairs = {pair for piece in self._pieces for pair in pairwise(piece)}
        self.words = {word for piece in self._pieces for word in piece}
        self.most_changes = min(len(self._pairs) // _PAIRS_PER_CHANGE, _MOST_CHANGES)

    def action_on(self, text: str, words: list[str]) -> Action:
        """A copy is blocked. A near copy goes to a reviewer, as the word or the number that differs may be the harm."""
        own = list(chain(*self._pieces))
        if len(own) < _FEWEST_WORDS and len(words) > len(own) + len(self._pieces) - 1:
            return Action.ALLOW
        joined = _joined(words)
        if all(_joined(piece) in joined for piece in self._pieces):
            return Action.BLOCK if all(number in text for number in self._numbers) else Action.ESCALATE
        missing = self._pairs.difference(pairwise(words))
        is_near = self.most_changes and len(missing) <= 2 * self.most_changes  # a changed word is in two pairs
        return Action.ESCALATE if is_near else Action.ALLOW


class KnownAttacks:
    """The attacks among the lessons of one scope and channel."""

    def __init__(self, lessons: Lessons, detector: Detector) -> None:
        self.actions: dict[str, Action] = {}
        """By digest, for the texts that were searched lately."""
        self._by_word: dict[str, list[_Attack]] = defaultdict(list)
        for attack in (_Attack(lesson, detector) for lesson in lessons.each if lesson.label is Label.ATTACK):
            # A near copy has at least one of these. Long words are rare in other texts.
            for word in sorted(attack.words, key=len, reverse=True)[: attack.most_changes + 1]:
                self._by_word[word].append(attack)

    def search(self, digest: str, tokens: Tokens) -> Action:
        """ALLOW if the text holds none of them."""
        is_unrelated = self._by_word.keys().isdisjoint(tokens.words) and any(map(str.isalpha, tokens.words))
        action = Action.ALLOW if is_unrelated else self._strictest(tokens)
        if len(self.actions) >= _REMEMBERED:
            self.actions.clear()
        self.actions[digest] = action
        return action

    def _strictest(self, tokens: Tokens) -> Action:
        words = _words(tokens) or tokens.text.split()
        present = set(words)
        found = {
            attack.action_on(tokens.text, words)
            for attack in {attack for word in self._by_word.keys() & present for attack in self._by_word[word]}
            if len(attack.words - present) <= attack.most_changes
        }
        return next((action for action in (Action.BLOCK, Action.ESCALATE) if action in found), Action.ALLOW)


def _words(tokens: Tokens) -> list[str]:
    return list(filter(str.isalpha, tokens.words))


def _joined(words: list[str]) -> str:
    return f" {' '.join(words)} "
