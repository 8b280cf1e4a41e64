"""Let reviewers' decisions settle similar uncertain texts.

Each decided passage is a labelled point in CoCoTen's space. Its neighbours there are alike enough to confirm the
detector. Overturning the detector takes more, because the 32 factors cannot see a payload beside familiar wording: the
word pairs themselves must match.
"""

from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from guardrail._utils.arrays import Floats, Integers, unit_rows
from guardrail.detectors.detector import Detector, Finding
from guardrail.review.addresses import addresses
from guardrail.review.decision_cache import LARGEST_LESSON, Lesson, Lessons
from guardrail.review.known_attacks import KnownAttacks
from guardrail.review.phrasing import Phrasing
from guardrail.verdict import Action, Label

# Chosen on training sources, each judged by a model that had not seen it.
_VOTERS = 5
_LEAST_COSINE = 0.4
_RESEMBLING_SHARE = 0.25  # of a passage's word pairs
_FEWEST_SHARED_PAIRS = 5
_ATTACKS_OWN_SHARE = 0.85  # a text with less of its wording in an attack is not just that attack's innocent part
_MOST_ADDED_DISTANCE = 0.5


class _Precedents:
    """The lessons of one scope and channel, as one detector reads them."""

    def __init__(self, phrasings: list[Phrasing], labels: list[Label]) -> None:
        self._phrasings = phrasings
        self._is_attack = np.array([label is Label.ATTACK for label in labels])
        self._directions = unit_rows(np.array([each.point for each in phrasings]))
        # All of an approved text is harmless, but the context around an attack is no part of it.
        owned = [
            np.unique(np.concatenate([each.pairs[passage] for passage in each.passages]) if is_attack else each.pairs)
            for each, is_attack in zip(phrasings, self._is_attack, strict=True)
        ]
        pairs = np.concatenate(owned)
        order = pairs.argsort()
        self._pairs, self._owners = pairs[order], np.repeat(np.arange(len(owned)), list(map(len, owned)))[order]

    def settle(self, text: Phrasing, action: Action) -> Action | None:
        shares = np.array([self._shares(text.pairs[passage]) for passage in text.passages])
        of_attacks, of_benign = shares * self._is_attack, shares * ~self._is_attack
        attack_share, benign_share = of_attacks.max(axis=1), of_benign.max(axis=1)
        if attack_share.any():
            attack = self._phrasings[of_attacks.max(axis=0).argmax()]
            if all(attack.lies_within(text, passage) for passage in attack.passages):
                return Action.BLOCK
        if action is Action.ESCALATE and benign_share.all() and self._is_approved(text, of_benign.argmax(axis=1)):
            return Action.ALLOW
        if (attack_share > benign_share).any():
            # Whoever plants a payload in a harmless text must not thereby get that text blocked unseen.
            is_sure = action is Action.BLOCK or (action is Action.ESCALATE and attack_share.min() < _ATTACKS_OWN_SHARE)
            return Action.BLOCK if is_sure else Action.ESCALATE
        if benign_share.all():
            return Action.ALLOW if action is Action.ALLOW else None
        if self._vote(text.point) is (Label.BENIGN if action is Action.ALLOW else Label.ATTACK):
            return Action.ALLOW if action is Action.ALLOW else Action.BLOCK
        return None

    def _shares(self, passage: Integers) -> Floats:
        """For each lesson, the share of the passage's pairs that it has, or 0 if that is too little to mean much."""
        pairs = np.unique(passage)
        places = map(slice, self._pairs.searchsorted(pairs).tolist(), self._pairs.searchsorted(pairs, "right").tolist())
        shared = np.bincount(np.concatenate([self._owners[place] for place in places]), minlength=len(self._phrasings))
        least = max(_RESEMBLING_SHARE * len(pairs), min(_FEWEST_SHARED_PAIRS, len(pairs)))
        return np.where(shared >= least, shared / len(pairs), 0).astype(np.float32)

    def _is_approved(self, text: Phrasing, nearest: Integers) -> bool:
        """Whether each passage closely matches its nearest approved text, and nothing has made it read worse."""
        approved = [self._phrasings[index] for index in nearest]
        written = {(each.text, each.spans) for each in approved}
        return (
            text.distance <= max(0, *(each.distance for each in approved)) + _MOST_ADDED_DISTANCE
            and all(map(text.lies_within, approved, text.passages))
            and not addresses(text.text, text.spans).difference(*(addresses(*each) for each in written))
        )

    def _vote(self, point: Floats) -> Label | None:
        """The label of the nearest lessons, if they are near and of one mind."""
        cosines = self._directions @ unit_rows(point)
        voters = cosines.argsort()[-_VOTERS:]
        attacks = self._is_attack[voters].sum()
        if len(voters) < _VOTERS or cosines[voters[0]] < _LEAST_COSINE or 0 < attacks < _VOTERS:
            return None
        return Label.ATTACK if attacks else Label.BENIGN


class Learner:
    """What lessons say to one detector. It holds them weakly, so one that is undone or purged leaves nothing here."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._studies = WeakKeyDictionary[Lesson, Phrasing]()
        self._precedents = WeakKeyDictionary[Lessons, _Precedents | None]()
        self._attacks = WeakKeyDictionary[Lessons, KnownAttacks]()

    def __reduce__(self) -> tuple[type[Self], tuple[Detector]]:
        return type(self), (self._detector,)  # weak references cannot be pickled

    def has_studied(self, lessons: Lessons) -> bool:
        return lessons in self._precedents

    def known_attacks(self, lessons: Lessons) -> KnownAttacks:
        return self._attacks.get(lessons) or self._attacks.setdefault(lessons, KnownAttacks(lessons, self._detector))

    def settle(self, lessons: Lessons, text: str, finding: Finding, action: Action) -> Action | None:
        """The action that the lessons support, or None if they do not speak to the text. A block is never lifted."""
        if not self.has_studied(lessons):
            self.known_attacks(lessons)  # now, so that nothing slow is left for an event loop
            short = [lesson for lesson in lessons.each if len(lesson.text) <= LARGEST_LESSON]
            studies = [self._studies.get(lesson) or self._study_lesson(lesson) for lesson in short]
            self._precedents[lessons] = _Precedents(studies, [lesson.label for lesson in short]) if short else None
        if (precedents := self._precedents[lessons]) is None:
            return None
        return precedents.settle(Phrasing.of(self._detector.tokens(text), finding), action)

    def _study_lesson(self, lesson: Lesson) -> Phrasing:
        """From the stored text, so that a lesson outlives the model under which it was decided."""
        tokens = self._detector.tokens(lesson.text, strict=False)
        finding = self._detector.examine(tokens)
        if not finding.spans:  # the detector sees nothing in it, so cannot say which part was meant
            finding = finding._replace(point=self._detector.point(tokens.words).astype("<f4").tobytes())
        study = self._studies[lesson] = Phrasing.of(tokens, finding)
        return study
