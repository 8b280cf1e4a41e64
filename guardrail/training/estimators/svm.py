"""The soft-margin linear SVM, solved in time close to linear in the rows.

scikit-learn's `SVC` solves the same problem, but its time grows at least with the square of the rows, and without
bound as the features get larger. `LinearSVC` penalises the intercept, and on overlapping classes stops far from the
margin that the zones are read from. An interior-point method takes a few dozen steps, each linear in the rows.
"""

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_sample_weight

from guardrail._utils.arrays import Integers
from guardrail.detectors.ldt.zones import MARGIN

Doubles = NDArray[np.float64]

ON_MARGIN = 1e-3
"""A distance this near to the margin lies on it."""
_TOLERANCE = 1e-9
_MOST_STEPS = 200
_STEP_FRACTION = 0.99


class LinearSVM(ClassifierMixin, BaseEstimator):
    """What `SVC(kernel="linear")` finds, for labels 0 and 1.

    Attributes:
        coef_: (1, features).
        intercept_: (1).
        support_: The indices of the rows on the margin, inside it, or on the wrong side.
    """

    def __init__(self, C: float = 1.0, class_weight: str | dict[int, float] | None = None) -> None:
        self.C = C
        self.class_weight = class_weight

    def fit(self, X: ArrayLike, y: Integers) -> Self:
        rows = np.column_stack([X, np.ones(len(y))]) * (2 * y - 1)[:, None]
        costs = self.C * compute_sample_weight(self.class_weight, y)
        plane = _minimise_hinge_loss(rows, costs)
        self.coef_, self.intercept_ = plane[None, :-1], plane[-1:]
        self.support_ = np.flatnonzero(rows @ plane < MARGIN + ON_MARGIN)
        self.classes_ = np.array([0, 1])
        return self

    def decision_function(self, X: ArrayLike) -> Doubles:
        distances: Doubles = np.asarray(X) @ self.coef_[0] + self.intercept_[0]
        return distances

    def predict(self, X: ArrayLike) -> Integers:
        return (self.decision_function(X) > 0).astype(np.int64)


def _minimise_hinge_loss(rows: Doubles, costs: Doubles) -> Doubles:
    """Return the plane (w, b) that minimises |w|^2 / 2 + costs . max(0, 1 - rows . plane), by Mehrotra's method."""
    plane = np.zeros(rows.shape[1])
    is_weight = np.arange(len(plane)) < len(plane) - 1
    # Each row's surplus over the margin and its loss, and their multipliers. Every step keeps what holds here:
    # surplus - loss = rows . plane - 1, and the multipliers add up to the cost.
    slacks = np.outer([1.0, 2.0], np.ones(len(rows)))
    multipliers = np.outer([0.5, 0.5], costs)
    for _ in range(_MOST_STEPS):
        products = slacks * multipliers
        residual = multipliers[0] @ rows - plane * is_weight
        if products.sum() + residual @ residual <= _TOLERANCE * (plane[:-1] @ plane[:-1] / 2 + costs @ slacks[1]):
            return plane
        system = _NewtonSystem(rows, is_weight, slacks, multipliers, residual)
        # Predictor: aim all products at 0. Corrector: set the real target by how near that got, and fix its error.
        _, to_slacks, to_multipliers = system.direction(-products)
        length = system.longest_step(to_slacks, to_multipliers)
        reached = ((slacks + length * to_slacks) * (multipliers + length * to_multipliers)).mean()
        aim = reached**3 / products.mean() ** 2
        to_plane, to_slacks, to_multipliers = system.direction(aim - products - length * to_slacks * to_multipliers)
        length = _STEP_FRACTION * system.longest_step(to_slacks, to_multipliers)
        plane += length * to_plane
        slacks += length * to_slacks
        multipliers += length * to_multipliers
    warnings.warn(f"the SVM did not converge in {_MOST_STEPS} steps; lower C", ConvergenceWarning, stacklevel=3)
    return plane


class _NewtonSystem:
    """The optimality conditions at one point. The rows' unknowns are eliminated, leaving one for each feature."""

    def __init__(
        self, rows: Doubles, is_weight: NDArray[np.bool], slacks: Doubles, multipliers: Doubles, residual: Doubles
    ) -> None:
        self._rows, self._slacks, self._multipliers, self._residual = rows, slacks, multipliers, residual
        self._pull = 1 / (slacks / multipliers).sum(axis=0)
        scaled = rows * np.sqrt(self._pull)[:, None]
        self._matrix = scaled.T @ scaled + np.diag(is_weight)

    def direction(self, change: Doubles) -> tuple[Doubles, Doubles, Doubles]:
        """The steps of plane, slacks and multipliers that add `change` to each slack times its multiplier."""
        shift = self._pull * np.subtract(*(change / self._multipliers))
        # Not scipy's solver: it brings a BLAS of its own, whose threads would fight numpy's at every step.
        to_plane = np.linalg.solve(self._matrix, self._residual + shift @ self._rows)
        to_multipliers = np.outer([1, -1], shift - self._pull * (self._rows @ to_plane))
        return to_plane, (change - self._slacks * to_multipliers) / self._multipliers, to_multipliers

    def longest_step(self, to_slacks: Doubles, to_multipliers: Doubles) -> float:
        """The longest step, up to 1, that leaves no slack or multiplier negative."""
        return -1 / float(min(-1, (to_slacks / self._slacks).min(), (to_multipliers / self._multipliers).min()))
