"""The methods that the study compares."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC, LinearSVC

from guardrail._utils.arrays import Floats, Integers
from guardrail.detectors.cocoten.propagation import UNLABELLED
from guardrail.detectors.cocoten.scorer import NO_EVIDENCE
from guardrail.evaluation.cocoten.trials import Fold, Learner, Method
from guardrail.training.estimators.cocoten import CoCoTen

# The paper does not give its k. Of 1, 3 and 5, this does best for it.
_NEAREST_LABEL = KNeighborsClassifier(n_neighbors=1)


def as_published(seed: int) -> CoCoTen:
    """The paper's decomposition: raw counts over the whole vocabulary, a window of 5, and rank 10."""
    return CoCoTen(rank=10, weighting="counts", max_words=None, random_state=seed)


def all_methods(seed: int) -> dict[str, Method]:
    ours, published = CoCoTen(random_state=seed), as_published(seed)
    linear_svm = LinearSVC(class_weight="balanced", random_state=seed)
    return {
        "ours, transductive": partial(spread_transductive, ours),
        "ours, folded in": partial(_spread_folded_in, ours),
        "as published, transductive": partial(nearest_transductive, published),
        "as published, folded in": partial(_supervised, published, _NEAREST_LABEL),
        "SVM": partial(_supervised, TfidfVectorizer(), SVC()),
        "random forest": partial(_supervised, TfidfVectorizer(), RandomForestClassifier(random_state=seed)),
        "linear SVM": partial(_supervised, TfidfVectorizer(sublinear_tf=True), linear_svm),
        "length alone": partial(
            _supervised, FunctionTransformer(_log_lengths), LogisticRegression(class_weight="balanced")
        ),
    }


def spread_transductive(settings: CoCoTen, texts: Sequence[str], folds: Sequence[Fold]) -> Iterator[Learner]:
    """The test texts are in the tensor and the graph, so one decomposition serves all folds."""
    model: CoCoTen = clone(settings).fit(texts)

    def learn(fold: Fold, given: Integers) -> Integers:
        labels = np.full(len(texts), UNLABELLED)
        labels[fold.train] = given
        return model.relabel(labels).transduction_[fold.test]

    for fold in folds:
        yield partial(learn, fold)


def _spread_folded_in(settings: CoCoTen, texts: Sequence[str], folds: Sequence[Fold]) -> Iterator[Learner]:
    def learn(model: CoCoTen, test: Floats, given: Integers) -> Integers:
        return np.greater(model.relabel(given).scorer_.votes(test), NO_EVIDENCE).astype(np.int64)

    for fold in folds:
        model = clone(settings).fit([texts[row] for row in fold.train])
        yield partial(learn, model, model.transform(texts[row] for row in fold.test))


def nearest_transductive(settings: CoCoTen, texts: Sequence[str], folds: Sequence[Fold]) -> Iterator[Learner]:
    embedding = clone(settings).fit(texts).embedding_
    for fold in folds:
        yield partial(_classify, _NEAREST_LABEL, embedding[fold.train], embedding[fold.test])


def _supervised(
    features: BaseEstimator, classifier: BaseEstimator, texts: Sequence[str], folds: Sequence[Fold]
) -> Iterator[Learner]:
    """The features are fitted on all of a training fold's texts, and the classifier on those that have a label."""
    for fold in folds:
        fitted = clone(features)
        train = fitted.fit_transform([texts[row] for row in fold.train])
        yield partial(_classify, classifier, train, fitted.transform([texts[row] for row in fold.test]))


def _classify(classifier: BaseEstimator, train: Any, test: Any, given: Integers) -> Integers:
    labelled = given != UNLABELLED
    predicted: Integers = clone(classifier).fit(train[labelled], given[labelled]).predict(test)
    return predicted


def _log_lengths(texts: Sequence[str]) -> Floats:
    return np.log1p([[len(text)] for text in texts], dtype=np.float32)
