"""CoCoTen as a scikit-learn estimator."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from numbers import Integral
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

from guardrail._utils.arrays import Floats, Integers
from guardrail.detectors.cocoten.decomposition import SparseTensor, decompose
from guardrail.detectors.cocoten.neighbours import CorpusScorer
from guardrail.detectors.cocoten.pairs import PairCounter
from guardrail.detectors.cocoten.propagation import UNLABELLED, NeighbourGraph
from guardrail.detectors.cocoten.scorer import NO_EVIDENCE
from guardrail.training.estimators.inputs import TextClassifier, check_labels, tokenize_each, words_of_all


class CoCoTen(TextClassifier):
    """Tells attacks from benign texts with very few labels, by decomposing a tensor of word co-occurrences.

    Args:
        rank: How many components the CP decomposition has. The paper uses 10.
        window: How many consecutive words count as co-occurring.
        n_neighbors: The neighbours of each text, in label propagation and in prediction. Fewer in a tiny corpus.
        weighting: "tfidf" weighs log counts by the rarity of both words and scales each text to length 1.
            "counts" keeps raw counts, as the paper does.
        max_words: The vocabulary holds at most this many of the commonest words. None keeps all, as the paper does.
        max_iter: Sweeps of alternating least squares.
        random_state: Seeds the starting factors and, in a large corpus, the choice of landmarks.

    Attributes:
        embedding_: (texts, rank), the CP factor C.
        transduction_: The label of every training text, unlabelled ones included. All -1 after a fit without labels.
        centrality_: Each training text's lexical centrality: its distance from the corpus's centroid.
        class_centrality_: Its distance from the centroid of its class in `transduction_`.
        scorer_: The numpy scorer that makes the predictions.
    """

    def __init__(
        self,
        rank: int = 32,
        window: int = 5,
        n_neighbors: int = 30,
        weighting: Literal["tfidf", "counts"] = "tfidf",
        max_words: int | None = 2_000,
        max_iter: int = 25,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.rank = rank
        self.window = window
        self.n_neighbors = n_neighbors
        self.weighting = weighting
        self.max_words = max_words
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Iterable[str], y: ArrayLike | None = None) -> Self:
        """Fit on texts labelled 1 (attack), 0 (benign) or -1 (unlabelled), and return self. With no `y`, only
        decompose.

        Raises:
            TypeError: If `X` is not a list of strings.
            ValueError: If a parameter or a label is invalid, a class has no label, or no text has two words.
        """
        self._check_parameters()
        texts = words_of_all(X)
        if not texts:
            raise ValueError("there are no texts to fit")
        labels = None if y is None else _check_labels(y, len(texts))
        counter = self._pair_counter(texts)
        tensor = SparseTensor.stack(map(counter.count, texts), len(counter.indices))
        if not tensor.cells.nnz:
            raise ValueError("no two words occur together in any text, so there is nothing to decompose")
        random = check_random_state(self.random_state)
        a, b, self.embedding_ = decompose(tensor, self.rank, self.max_iter, random).factors
        self._graph = NeighbourGraph(self.embedding_, self.n_neighbors, random)
        self.classes_ = np.array([0, 1])
        self.centrality_ = self.class_centrality_ = _from_centroid(self.embedding_, self.embedding_)
        self.transduction_ = np.full(len(texts), UNLABELLED)
        undecided = np.full(len(texts), NO_EVIDENCE, np.float32)
        self.scorer_ = CorpusScorer(counter, a, b, self.embedding_, undecided, self.n_neighbors)
        return self if labels is None else self.relabel(labels)

    def relabel(self, y: ArrayLike) -> Self:
        """Give the training texts other labels. The result is that of `fit`, without decomposing again."""
        check_is_fitted(self)
        self.scorer_.scores = self._graph.propagate(_check_labels(y, len(self.embedding_)))
        self.transduction_ = (self.scorer_.scores > NO_EVIDENCE).astype(np.int64)
        # No more voters than the rarer class has texts, or in a small corpus that class could never win.
        self.scorer_.neighbours = min(self.n_neighbors, int(np.bincount(self.transduction_).min()))
        self.class_centrality_ = np.empty_like(self.centrality_)
        for members in (self.transduction_ == label for label in self.classes_):
            self.class_centrality_[members] = _from_centroid(self.embedding_[members], self.embedding_[members])
        return self

    def fit_transform(self, X: Iterable[str], y: ArrayLike | None = None) -> Floats:
        """Fit, and return (texts, rank): the texts' rows of C."""
        embedding: Floats = self.fit(X, y).embedding_
        return embedding.copy()

    def transform(self, X: Iterable[str]) -> Floats:
        """Return (texts, rank): the texts folded into the latent space."""
        check_is_fitted(self)
        rows = [self.scorer_.embed(tokens.words) for tokens in tokenize_each(X)]
        return np.array(rows, np.float32).reshape(len(rows), self.embedding_.shape[1])

    def predict_proba(self, X: Iterable[str]) -> Floats:
        """Return (texts, 2): the neighbours' vote for benign and for attack. Raise `NotFittedError` with no labels."""
        check_is_fitted(self)
        if self.transduction_[0] == UNLABELLED:
            raise NotFittedError("this CoCoTen was fitted without labels; call relabel(y) before predicting")
        scores = np.array(self.scorer_.votes(self.transform(X)), np.float32)
        return np.column_stack([1 - scores, scores])

    def predict(self, X: Iterable[str]) -> Integers:
        """Return 1 (attack) or 0 (benign) for each text."""
        return (self.predict_proba(X)[:, 1] > NO_EVIDENCE).astype(np.int64)

    def score(self, X: Iterable[str], y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy on the labelled texts, so that a grid search can be given unlabelled ones too."""
        weights = (np.asarray(y) != UNLABELLED) * np.asarray(1 if sample_weight is None else sample_weight)
        return float(super().score(X, y, weights))

    def centrality(self, X: Iterable[str]) -> Floats:
        """Return each text's distance from the training centroid. The paper takes further as more adversarial."""
        return _from_centroid(self.transform(X), self.embedding_)

    def _pair_counter(self, texts: list[list[str]]) -> PairCounter:
        vocabulary = dict(Counter(chain.from_iterable(map(dict.fromkeys, texts))).most_common(self.max_words))
        # A pair weighs the geometric mean of its words' IDF, so no table of pairs has to be stored or searched.
        rarity = np.sqrt(np.log((1 + len(texts)) / np.array(list(vocabulary.values()))), dtype=np.float32)
        return PairCounter(list(vocabulary), self.window, rarity if self.weighting == "tfidf" else None)

    def _check_parameters(self) -> None:
        for name, least in {"rank": 1, "window": 2, "n_neighbors": 1, "max_iter": 1}.items():
            check_scalar(getattr(self, name), name, Integral, min_val=least)
        if self.max_words is not None:
            check_scalar(self.max_words, "max_words", Integral, min_val=2)
        if self.weighting not in ("tfidf", "counts"):
            raise ValueError(f"weighting must be 'tfidf' or 'counts', got {self.weighting!r}")


def _check_labels(y: ArrayLike, text_count: int) -> Integers:
    return check_labels(y, text_count, allowed=(UNLABELLED, 0, 1), fewest=1)


def _from_centroid(embeddings: Floats, corpus: Floats) -> Floats:
    distances: Floats = np.linalg.norm(embeddings - corpus.mean(axis=0), axis=1)
    return distances
