"""Fit a hyperplane to new examples while moving it as little as possible."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np
from scipy.optimize import minimize

from guardrail._utils.arrays import Floats
from guardrail.detectors.ldt.scorer import ConvolutionScorer, Hyperplane
from guardrail.training.finetune.encoding import Batch, EncodedText

_PENALTY = 1.0  # against the weights of the examples
_SHRINKAGE = 10.0
_QUIET_FEATURE = 0.01  # so that a feature which the rehearsed passages never use is not free to grow without bound
_STEPS = 60

Fitted = TypeVar("Fitted", bound=Hyperplane)


class AnchoredHyperplane(Generic[Fitted]):
    """An SVM that is regularised towards an old hyperplane, not towards zero. Every fit includes `rehearsed`."""

    def __init__(self, old: Fitted, rehearsed: Sequence[EncodedText]) -> None:
        self._old = old
        self._rehearsed = rehearsed
        self._axes = _axes(Batch(rehearsed).vectors)

    def fit(self, examples: Sequence[EncodedText]) -> Fitted:
        examples = [*examples, *self._rehearsed]
        batch = Batch(examples)
        weights, targets = np.array([(example.weight, example.target) for example in examples]).T

        def cost_and_gradient(move: Floats) -> tuple[float, Floats]:
            distances, rows = batch.deciding(self._moved(move))
            shortfalls = targets - batch.sides * distances
            # A hinge with a rounded corner. Its slope is bounded, so a wrong label pulls no harder than a right one.
            slopes = shortfalls.clip(0, 1)
            cost = weights @ (slopes * (shortfalls - slopes / 2)) + _PENALTY * (move @ move) / 2
            pulls, short = weights * slopes * batch.sides, slopes > 0
            pull = np.append(pulls[short] @ batch.vectors[rows[short]], pulls.sum())
            return cost, _PENALTY * move - pull @ self._axes

        start, options = np.zeros(len(self._axes)), {"maxiter": _STEPS, "ftol": 1e-5}
        return self._moved(minimize(cost_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x)

    def _moved(self, move: Floats) -> Fitted:
        change = (self._axes @ move).astype(np.float32)
        return replace(self._old, weights=self._old.weights + change[:-1], bias=self._old.bias + float(change[-1]))


def _axes(vectors: Floats) -> Floats:
    """Return, as columns, independent changes of the weights and the bias that each move these passages by about 1."""
    features = np.column_stack([vectors, np.ones(len(vectors))])
    variances = features.var(axis=0)
    moments = features.T @ features / len(features)
    moments += _SHRINKAGE * np.diag(variances + _QUIET_FEATURE * variances.mean())
    return np.linalg.inv(np.linalg.cholesky(moments)).T.astype(np.float32)


def with_pooled_features(ldt: ConvolutionScorer) -> ConvolutionScorer:
    """Return a scorer with the same distances, whose vectors also hold the encoder's pooled filters.

    The dense layer keeps little but what the old decision needed. What separates a user's texts is often still in the
    pooled filters that feed it.
    """
    pools = len(ldt.encoder.dense)
    return _with_units(ldt, np.eye(pools, dtype=np.float32), np.zeros(pools, np.float32))


def fold_pooled_features(wide: ConvolutionScorer) -> ConvolutionScorer:
    """Return a scorer with the same distances, in which the pooled filters are summed into two dense units.

    One unit raises the distance and one lowers it. Pooled filters are never negative, so the layer's ReLU passes any
    sum of them with positive weights, and the model's format does not change.
    """
    encoder = wide.encoder
    pools = len(encoder.dense)
    encoder = replace(encoder, dense=encoder.dense[:, :-pools], dense_bias=encoder.dense_bias[:-pools])
    signs = np.array([1, -1], np.float32)
    units = np.maximum(np.outer(wide.weights[-pools:], signs), 0)
    return _with_units(ConvolutionScorer(wide.weights[:-pools], wide.bias, encoder), units, signs)


def _with_units(ldt: ConvolutionScorer, units: Floats, weights: Floats) -> ConvolutionScorer:
    encoder = ldt.encoder
    dense, dense_bias = np.hstack([encoder.dense, units]), np.pad(encoder.dense_bias, (0, len(weights)))
    return ConvolutionScorer(
        np.append(ldt.weights, weights), ldt.bias, replace(encoder, dense=dense, dense_bias=dense_bias)
    )
