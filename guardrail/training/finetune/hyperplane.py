"""Move a hyperplane as little as its lessons allow."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np
from scipy.optimize import minimize

from guardrail._utils.arrays import Floats
from guardrail.detectors.ldt.scorer import Hyperplane
from guardrail.training.finetune.lessons import Lesson, Stack

_STIFFNESS = 10.0  # against the weights of the lessons
_SHRINKAGE = 1.0
_QUIET_FEATURE = 0.01  # so that a feature which the remembered passages never use is not free to grow without bound
_STEPS = 60

Fitted = TypeVar("Fitted", bound=Hyperplane)


class AnchoredHyperplane(Generic[Fitted]):
    """An SVM that is pulled towards an old hyperplane, not towards zero, and rehearses what that one knew."""

    def __init__(self, old: Fitted, remembered: Sequence[Lesson]) -> None:
        self._old = old
        self._remembered = remembered
        self._axes = _axes(Stack(remembered).vectors)

    def fit(self, lessons: Sequence[Lesson]) -> Fitted:
        lessons = [*lessons, *self._remembered]
        stack = Stack(lessons)
        weights, goals = np.array([(lesson.weight, lesson.goal) for lesson in lessons]).T

        def cost_and_gradient(move: Floats) -> tuple[float, Floats]:
            distances, rows = stack.deciding(self._moved(move))
            shortfalls = goals - stack.sides * distances
            # A hinge with a rounded corner. Its slope is bounded, so a wrong label pulls no harder than a right one.
            slopes = shortfalls.clip(0, 1)
            cost = weights @ (slopes * (shortfalls - slopes / 2)) + _STIFFNESS * (move @ move) / 2
            pulls, short = weights * slopes * stack.sides, slopes > 0
            pull = np.append(pulls[short] @ stack.vectors[rows[short]], pulls.sum())
            return cost, _STIFFNESS * move - pull @ self._axes

        start, options = np.zeros(len(self._axes)), {"maxiter": _STEPS, "ftol": 1e-5}
        return self._moved(minimize(cost_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x)

    def _moved(self, move: Floats) -> Fitted:
        change = (self._axes @ move).astype(np.float32)
        return replace(self._old, weights=self._old.weights + change[:-1], bias=self._old.bias + float(change[-1]))


def _axes(vectors: Floats) -> Floats:
    """Changes of the weights and the bias, as columns, that each move these passages by about 1, and independently."""
    features = np.column_stack([vectors, np.ones(len(vectors))])
    variances = features.var(axis=0)
    moments = features.T @ features / len(features)
    moments += _SHRINKAGE * np.diag(variances + _QUIET_FEATURE * variances.mean())
    return np.linalg.inv(np.linalg.cholesky(moments)).T.astype(np.float32)
