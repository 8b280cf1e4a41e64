"""The paper's protocol: stratified folds, and a share of each training fold's labels."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedKFold

from guardrail._utils.arrays import Integers
from guardrail.detectors.cocoten.propagation import UNLABELLED
from guardrail.io import Example
from guardrail.verdict import Label

SHARES = (0.2, 0.1, 0.05, 0.03, 0.02, 0.01, 0.005)
FOLDS = 5
LABEL_CODES = {Label.BENIGN: 0, Label.ATTACK: 1, None: UNLABELLED}


class Fold(NamedTuple):
    train: Integers
    test: Integers


Learner = Callable[[Integers], Integers]
"""Takes a label or -1 for each training row of a fold, and returns a label for each of its test rows."""

Method = Callable[[Sequence[str], Sequence[Fold]], Iterator[Learner]]
"""Yields a learner for each fold. What needs no labels is done here, once for all shares and draws."""


@dataclass(frozen=True)
class Result:
    f1: list[float]
    """The mean macro F1 at each share."""
    deviation: list[float]
    """The standard deviation at each share, over folds and draws."""
    seconds: float
    """CPU time from raw text to predictions, for every share and fold with one draw each."""


class Trials:
    """Folds and draws of labels, the same for every method. Unlabelled texts are in every training fold."""

    def __init__(self, examples: Iterable[Example], shares: Sequence[float], draws: int, seed: int) -> None:
        rows = list(examples)
        self.texts = [row.text for row in rows]
        self.labels = np.array([LABEL_CODES[row.label] for row in rows], np.int64)
        self.shares, self.draws, self.seed = shares, draws, seed
        benign, attacks = (np.count_nonzero(self.labels == label) for label in (0, 1))
        if min(benign, attacks) < FOLDS:
            raise ValueError(f"{FOLDS} folds need {FOLDS} labels a class, got {benign} benign and {attacks} attacks")
        known = np.flatnonzero(self.labels != UNLABELLED)
        splits = StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(known, self.labels[known])
        self.folds = [Fold(np.delete(np.arange(len(rows)), known[test]), known[test]) for _, test in splits]

    def given_labels(self, fold: Fold, share: float) -> Iterator[Integers]:
        """For each draw, the training rows' labels with all but a share of each class (at least one) hidden."""
        labels = self.labels[fold.train]
        random = np.random.default_rng([self.seed, int(fold.test[0])])
        for _ in range(self.draws):
            given = np.full(len(labels), UNLABELLED)
            for label in (0, 1):
                rows = np.flatnonzero(labels == label)
                given[random.permutation(rows)[: max(1, round(share * len(rows)))]] = label
            yield given

    def run(self, method: Method) -> Result:
        learners, scores, seconds = method(self.texts, self.folds), [], 0.0
        for fold in self.folds:
            started = time.process_time()
            learn = next(learners)
            prepared = time.process_time()
            predictions = [list(map(learn, self.given_labels(fold, share))) for share in self.shares]
            seconds += prepared - started + (time.process_time() - prepared) / self.draws
            truth = self.labels[fold.test]
            scores.append([[f1_score(truth, guess, average="macro") for guess in draws] for draws in predictions])
        return Result(np.mean(scores, axis=(0, 2)).tolist(), np.std(scores, axis=(0, 2)).tolist(), seconds)
