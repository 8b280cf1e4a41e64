"""Give CoCoTen the labelled texts as points, so that they vote on the passages near them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from guardrail.detectors.cascade import Cascade
from guardrail.detectors.cocoten.scorer import CoCoTenScorer
from guardrail.training.build.contrast import POINTS
from guardrail.training.finetune.lessons import ATTACK, BENIGN, Lesson

_MOST_ADDED = 500  # of each class: every check compares its passage with all of them


def with_points(detector: Cascade, labelled: Sequence[Lesson]) -> Cascade:
    """They take the place of those that an earlier refit added, so that no stale label stays and none pile up."""
    old = detector.cocoten
    points, scores = list(old.points[:POINTS]), list(old.scores[:POINTS])
    for side, score in ((ATTACK, 1), (BENIGN, 0)):
        for lesson in [lesson for lesson in labelled if lesson.side == side and lesson.words][:_MOST_ADDED]:
            tokens = detector.tokens(lesson.text, strict=False)
            points.append(old.embed(tokens.words[slice(*detector.fast.diagnose(tokens).passage)]))
            scores.append(score)
    arrays = np.array(points, np.float32), np.array(scores, np.float32)
    cocoten = CoCoTenScorer(old.counter, old.first_factor, old.second_factor, *arrays, old.neighbours)
    return replace(detector, cocoten=cocoten)
