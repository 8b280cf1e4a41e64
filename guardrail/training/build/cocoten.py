"""Fit the shipped CoCoTen, so that its factors separate attacks from benign text.

With thousands of labels, one slice for each text spends the factors on topics. So words are weighed by how strongly
they point to a class, and each class is pooled into one slice. Single texts are then folded in.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from sklearn.preprocessing import normalize

from guardrail._utils.arrays import Integers
from guardrail.detectors.cocoten.decomposition import SparseTensor, decompose
from guardrail.detectors.cocoten.pairs import PairCounter
from guardrail.detectors.cocoten.scorer import CoCoTenScorer

_WORDS = 4_000
_WINDOW = 5
_RANK = 32
_SWEEPS = 15
POINTS = 2_000  # every check compares its passage with all of them
_NEIGHBOURS = 60
_PRIOR_COUNT = 10  # so that a rare word is no strong evidence
_CONTRAST_POWER = 1.5


def fit_cocoten(passages: Sequence[list[str]], labels: Integers, seed: int) -> CoCoTenScorer:
    """The labels should alternate, so that a score of a half means no evidence either way."""
    counter = _pair_counter(passages, labels)
    tensor = SparseTensor.stack(list(map(counter.count, passages)), len(counter.indices))
    classes = csr_array(np.array([labels == 0, labels == 1], np.float32))
    pooled = replace(tensor, cells=csr_array(normalize(classes @ tensor.cells)))
    first, second, class_points = decompose(pooled, _RANK, _SWEEPS, np.random.RandomState(seed)).factors
    embed = CoCoTenScorer(counter, first, second, class_points, np.arange(2, dtype=np.float32), 1).embed
    points = np.array(list(map(embed, passages[:POINTS])))
    return CoCoTenScorer(counter, first, second, points, labels[:POINTS].astype(np.float32), _NEIGHBOURS)


def _pair_counter(passages: Sequence[list[str]], labels: Integers) -> PairCounter:
    by_label: tuple[Counter[str], Counter[str]] = Counter(), Counter()
    for passage, label in zip(passages, labels.tolist(), strict=True):
        by_label[label].update(dict.fromkeys(passage, 1))
    words = [word for word, _ in (by_label[0] + by_label[1]).most_common(_WORDS)]
    benign, attack = (np.array([counts[word] for word in words]) + _PRIOR_COUNT for counts in by_label)
    contrast = np.abs(np.log(attack / attack.sum()) - np.log(benign / benign.sum()))
    return PairCounter(words, _WINDOW, (contrast**_CONTRAST_POWER).astype(np.float32))
