"""CoCoTen as a scikit-learn estimator."""

from collections import Counter
from collections.abc import Iterable
from numbers import Integral
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

from guardrail.arrays import Floats, Integers
from guardrail.cocoten.decomposition import SparseTensor, decompose
from guardrail.cocoten.pairs import PairCounter
from guardrail.cocoten.propagation import UNLABELLED, propagate
from guardrail.cocoten.scorer import NO_EVIDENCE, CoCoTenScorer
from guardrail.estimators.inputs import check_labels, tokenize_all
from guardrail.text import Tokens


class CoCoTen(ClassifierMixin, BaseEstimator):
    """Tells attacks from benign texts with very few labels, by decomposing a tensor of word co-occurrences.

    Args:
        rank: How many components the CP decomposition has. The paper uses 10.
        window: How many consecutive words count as co-occurring.
        n_neighbors: The neighbours of each text, in label propagation and in prediction.
        weighting: "tfidf" weighs log counts by the rarity of both words and scales each text to length 1.
            "counts" keeps raw counts, as the paper does.
        max_words: The vocabulary holds at most this many of the commonest words.
        max_iter: Sweeps of alternating least squares.
        random_state: Seeds the starting factors.

    Attributes:
        embedding_: (texts, rank), the CP factor C.
        transduction_: The label of every training text, unlabelled ones included.
        centrality_: Each training text's lexical centrality.
        scorer_: What makes the predictions.
    """

    def __init__(
        self,
        rank: int = 32,
        window: int = 5,
        n_neighbors: int = 30,
        weighting: Literal["tfidf", "counts"] = "tfidf",
        max_words: int = 20_000,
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

    def fit(self, X: Iterable[str], y: ArrayLike) -> Self:
        """Fit on texts labelled 1 (attack), 0 (benign) or -1 (unlabelled)."""
        self._check_parameters()
        texts = tokenize_all(X)
        labels = check_labels(y, len(texts), allowed=(UNLABELLED, 0, 1), fewest=1)
        counter = self._pair_counter(texts)
        tensor = SparseTensor.stack([counter.count(tokens.words) for tokens in texts], len(counter.indices))
        if not tensor.cells.nnz:
            raise ValueError("no two words occur together in any text, so there is nothing to decompose")
        a, b, self.embedding_ = decompose(
            tensor, self.rank, self.max_iter, check_random_state(self.random_state)
        ).factors
        scores = propagate(self.embedding_, labels, self.n_neighbors)
        # No more voters than the rarer class has texts, or in a small corpus that class could never win.
        self.transduction_ = (scores > NO_EVIDENCE).astype(np.int64)
        voters = min(self.n_neighbors, int(np.bincount(self.transduction_).min()))
        self.scorer_ = CoCoTenScorer(counter, a, b, self.embedding_, scores, voters)
        self.classes_ = np.array([0, 1])
        self.centrality_ = self._from_centroid(self.embedding_)
        return self

    def transform(self, X: Iterable[str]) -> Floats:
        """(texts, rank): the texts folded into the latent space."""
        check_is_fitted(self)
        rows = [self.scorer_.embed(tokens.words) for tokens in tokenize_all(X)]
        return np.array(rows, np.float32).reshape(len(rows), self.embedding_.shape[1])

    def predict_proba(self, X: Iterable[str]) -> Floats:
        """(texts, 2): the neighbours' vote for benign and for attack."""
        check_is_fitted(self)
        scores = np.array([self.scorer_.score(tokens.words) for tokens in tokenize_all(X)], np.float32)
        return np.column_stack([1 - scores, scores])

    def predict(self, X: Iterable[str]) -> Integers:
        return (self.predict_proba(X)[:, 1] > NO_EVIDENCE).astype(np.int64)

    def centrality(self, X: Iterable[str]) -> Floats:
        """Each text's distance from the training corpus's centroid. The paper reads further as more adversarial."""
        return self._from_centroid(self.transform(X))

    def _from_centroid(self, embeddings: Floats) -> Floats:
        distances: Floats = np.linalg.norm(embeddings - self.embedding_.mean(axis=0), axis=1)
        return distances

    def _pair_counter(self, texts: list[Tokens]) -> PairCounter:
        text_counts = Counter(word for tokens in texts for word in dict.fromkeys(tokens.words))
        vocabulary = dict(text_counts.most_common(self.max_words))
        # A pair weighs the geometric mean of its words' IDF, so no table of pairs has to be stored or searched.
        rarity = np.sqrt(np.log((1 + len(texts)) / np.array(list(vocabulary.values()))), dtype=np.float32)
        return PairCounter(list(vocabulary), self.window, rarity if self.weighting == "tfidf" else None)

    def _check_parameters(self) -> None:
        for name, least in {"rank": 1, "window": 2, "n_neighbors": 1, "max_words": 2, "max_iter": 1}.items():
            check_scalar(getattr(self, name), name, Integral, min_val=least)
        if self.weighting not in ("tfidf", "counts"):
            raise ValueError(f"weighting must be 'tfidf' or 'counts', got {self.weighting!r}")
