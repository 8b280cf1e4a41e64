"""Is a refitted model better than the old one on decisions that it was not shown?"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import binom
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.model_selection import GroupKFold
from sklearn.utils import gen_batches

from guardrail._utils.arrays import Floats, Integers
from guardrail.detectors.ldt.zones import MARGIN
from guardrail.training.finetune.lessons import Lesson
from guardrail.training.finetune.stages import Stages

FOLDS = 5  # also the fewest families that can pass the sign test
_NEAR_DUPLICATE = 0.7  # the cosine between two texts' sets of words and word pairs
_ROWS_AT_ONCE = 256
_LUCK = 0.05
_GRADES = (-MARGIN, 0, MARGIN)  # between: sure and wrong, unsure and wrong, unsure and right, sure and right


class Tally(NamedTuple):
    wrong: int
    unsure: int
    """On the right side, but inside the margin."""


class Trial(NamedTuple):
    old: Tally
    new: Tally
    improved: int
    """Families of near-duplicates, so that a hundred copies of one text are not a hundred proofs."""
    worsened: int

    @property
    def is_better(self) -> bool:
        by_luck = binom.sf(self.improved - 1, self.improved + self.worsened, 0.5)
        return self.new.wrong <= self.old.wrong and bool(by_luck < _LUCK)


def cross_validate(old: Stages, fit: Callable[[Sequence[Lesson]], Stages], lessons: Sequence[Lesson]) -> Trial | None:
    """Score each lesson by a fit that saw neither it nor its near-duplicates. None when too few differ."""
    families = families_of([lesson.words for lesson in lessons])
    if families.max() + 1 < FOLDS:
        return None
    before, after = old.margins(lessons), np.empty(len(lessons), np.float32)
    for shown, held_out in GroupKFold(FOLDS).split(families, groups=families):
        after[held_out] = fit([lessons[row] for row in shown]).margins([lessons[row] for row in held_out])
    gains = np.bincount(families, np.digitize(after, _GRADES) - np.digitize(before, _GRADES))
    return Trial(_tally(before), _tally(after), int((gains > 0).sum()), int((gains < 0).sum()))


def families_of(texts: Sequence[str]) -> Integers:
    """A number for each text, the same for those that a chain of near-duplicates joins."""
    terms = HashingVectorizer(token_pattern=r"\S+", ngram_range=(1, 2), binary=True).transform(texts)
    families = np.arange(len(texts))
    # Joined row by row: where one template floods the queue, a graph of all near pairs would take gigabytes.
    for rows in gen_batches(len(texts), _ROWS_AT_ONCE):
        for row, is_near in enumerate((terms @ terms[rows].T).toarray().T >= _NEAR_DUPLICATE, rows.start):
            families[np.isin(families, families[is_near])] = families[row]
    return np.unique(families, return_inverse=True)[1]


def _tally(margins: Floats) -> Tally:
    return Tally(int((margins < 0).sum()), int(((margins >= 0) & (margins < MARGIN)).sum()))
