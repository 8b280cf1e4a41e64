"""Turn unlabelled texts into lessons, which count for as much as the few-label learner is sure of them."""

from collections.abc import Sequence

import numpy as np

from guardrail.detectors.cocoten.propagation import UNLABELLED
from guardrail.detectors.ldt.zones import MARGIN
from guardrail.training.finetune.lessons import ATTACK, BENIGN, NO_SIDE, Lesson
from guardrail.training.finetune.spreading import embed, spread_labels
from guardrail.training.finetune.stages import Stages

_FEWEST_UNLABELLED = 30  # fewer show no clusters
_WEIGHT = 300  # of all guesses together, at most


def guess_sides(stages: Stages, labelled: Sequence[Lesson], unlabelled: Sequence[Lesson]) -> list[Lesson]:
    """The unlabelled lessons with a side each. Empty when they are too few, or the labels are all of one class.

    Only a label can overrule a model that is sure. Attacks planted in ordinary documents cluster with their hosts, and
    whoever sends the traffic can shape its clusters.
    """
    labels = [int(lesson.side == ATTACK) for lesson in labelled]
    if len(unlabelled) < _FEWEST_UNLABELLED or len(set(labels)) < 2:
        return []
    lessons = [*labelled, *unlabelled]
    points = embed([lesson.words for lesson in lessons], stages.fast.encoder.lexicon)
    distances = stages.distances(lessons)
    attack = spread_labels(points, np.array(labels + [UNLABELLED] * len(unlabelled)), hint=distances)
    sides = np.where(attack > 0.5, ATTACK, BENIGN)
    weights = min(1, _WEIGHT / len(unlabelled)) * (2 * attack - 1) ** 2 * (sides * distances > -MARGIN)
    guesses = zip(lessons, sides.tolist(), weights.tolist(), strict=True)
    return [lesson._replace(side=side, weight=weight) for lesson, side, weight in guesses if lesson.side == NO_SIDE]
