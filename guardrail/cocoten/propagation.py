"""Spread a few labels over the graph of each text's nearest neighbours."""

import numpy as np
from scipy.sparse import diags_array
from sklearn.neighbors import kneighbors_graph

from guardrail.arrays import Floats, Integers, unit_rows

UNLABELLED = -1
_FROM_NEIGHBOURS = 0.8  # the share of a text's label that each step takes from its neighbours
_STEPS = 40  # 0.8 ** 40 is about 1e-4


def propagate(embeddings: Floats, labels: Integers, neighbours: int) -> Floats:
    """Each text's share of attack label, from 0 to 1. Labelled texts keep their label.

    This is label spreading (Zhou et al., 2004), with both classes given the same mass. scikit-learn's gives every
    label the same mass, so with a handful of labels the commoner class takes the whole graph.
    """
    labelled = labels != UNLABELLED
    if labelled.all():
        return labels.astype(np.float32)
    graph = kneighbors_graph(unit_rows(embeddings), min(neighbours, len(labels) - 1))
    graph = graph + graph.T
    scale = diags_array(np.asarray(graph.sum(axis=1)).ravel() ** -0.5)
    graph = scale @ graph @ scale

    seeds = np.column_stack([labels == 0, labels == 1]).astype(float)
    seeds /= seeds.sum(axis=0)
    mass = seeds
    for _ in range(_STEPS):
        mass = _FROM_NEIGHBOURS * (graph @ mass) + (1 - _FROM_NEIGHBOURS) * seeds
    total = mass.sum(axis=1)
    scores = np.divide(mass[:, 1], total, out=np.full(len(labels), 0.5), where=total > 0)
    return np.where(labelled, labels, scores).astype(np.float32)
