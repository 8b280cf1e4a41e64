"""Let a hyperplane see the encoder's pooled filters, in a model of the same format.

The dense layer keeps little but what the old decision needed. What tells a user's texts apart is often still there in
the pools that feed it. Pools are never negative, so the layer's ReLU passes any sum of them with positive weights.
"""

from dataclasses import replace

import numpy as np

from guardrail._utils.arrays import Floats
from guardrail.detectors.ldt.scorer import ConvolutionScorer


def widen(ldt: ConvolutionScorer) -> ConvolutionScorer:
    """The same distances, from vectors that end with the pools."""
    pools = len(ldt.encoder.dense)
    return _with_units(ldt, np.eye(pools, dtype=np.float32), np.zeros(pools, np.float32))


def narrow(wide: ConvolutionScorer) -> ConvolutionScorer:
    """The same distances, with the pools summed into two units: one that raises the distance, one that lowers it."""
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
