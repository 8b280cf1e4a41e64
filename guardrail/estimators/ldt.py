"""The Latent Diagnostic Taxonomy as a scikit-learn estimator."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from guardrail.arrays import Floats, Integers
from guardrail.channels import HEADS, Channel
from guardrail.estimators.inputs import check_labels, tokenize_all
from guardrail.ldt.embeddings import Embeddings, EmbeddingsEncoder
from guardrail.ldt.encoder import Encoder
from guardrail.ldt.scorer import Diagnosis, LDTScorer
from guardrail.model import Model

_PASSAGE_ROUNDS = 2


class LDT(ClassifierMixin, BaseEstimator):
    """A linear SVM on PCA-reduced passage vectors, which also says how far to trust each decision.

    A text scores as its highest-scoring passage does, in fitting as in prediction.

    Args:
        encoder: A channel's name for that channel's shipped encoder, any LangChain `Embeddings`, or an `Encoder`.
        n_components: A PCA size, or sizes to choose from by cross-validation. By default, the powers of two.
        C: The SVM's penalty. A lower one widens the margin, so more texts count as uncertain.
        class_weight: As for scikit-learn's `SVC`.
        cv: How many folds choose the PCA size.
        random_state: Seeds the folds.

    Attributes:
        n_components_: The chosen PCA size.
        cv_scores_: The cross-validated balanced accuracy of each size.
        support_: The indices of the training texts that are support vectors.
        pipeline_: The fitted PCA and SVM.
        scorer_: What makes the predictions.
    """

    def __init__(
        self,
        encoder: str | Embeddings | Encoder = "user",
        n_components: int | Sequence[int] | None = None,
        C: float = 1.0,
        class_weight: str | dict[int, float] | None = "balanced",
        cv: int = 5,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.encoder = encoder
        self.n_components = n_components
        self.C = C
        self.class_weight = class_weight
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Iterable[str], y: ArrayLike) -> Self:
        """Fit on texts labelled 1 (attack) or 0 (benign).

        Use texts that the encoder was not trained on. On others the margin is too confident to mean anything.
        """
        check_scalar(self.cv, "cv", Integral, min_val=2)
        texts = tokenize_all(X)
        labels = check_labels(y, len(texts), allowed=(0, 1), fewest=2)
        encoder = self._encoder()
        passages = [encoder.encode(tokens).vectors for tokens in texts]

        # A label belongs to a text, and says nothing of where its attack is. So start from each text's mean passage,
        # then let the SVM pick the passage that stands for it.
        svm = SVC(kernel="linear", C=self.C, class_weight=self.class_weight)
        pipeline = Pipeline([("pca", PCA(svd_solver="full")), ("svm", svm)])
        vectors = np.array([text.mean(axis=0) for text in passages])
        for _ in range(_PASSAGE_ROUNDS):
            scorer = _fold(pipeline.fit(vectors, labels), encoder)
            vectors = np.array([text[scorer.distances(text).argmax()] for text in passages])

        folds = StratifiedKFold(min(self.cv, np.bincount(labels).min()), shuffle=True, random_state=self.random_state)
        largest = min(vectors.shape[1], *(len(train) for train, _ in folds.split(vectors, labels)))
        powers = [min(2**power, largest) for power in range(largest.bit_length() + 1)]
        sizes = np.unique(powers if self.n_components is None else self.n_components).tolist()
        # Ties go to the first size, which is the smallest.
        search = GridSearchCV(
            pipeline, {"pca__n_components": sizes}, scoring="balanced_accuracy", cv=folds, error_score="raise"
        ).fit(vectors, labels)

        self.pipeline_ = search.best_estimator_
        self.n_components_ = search.best_params_["pca__n_components"]
        self.cv_scores_ = dict(zip(sizes, search.cv_results_["mean_test_score"].tolist(), strict=True))
        self.support_ = np.sort(self.pipeline_["svm"].support_)
        self.scorer_ = _fold(self.pipeline_, encoder)
        self.classes_ = np.array([0, 1])
        return self

    def decision_function(self, X: Iterable[str]) -> Floats:
        """D(x) for each text. Positive is the attack side, and the margin lies at 1 and -1."""
        check_is_fitted(self)
        encodings = map(self.scorer_.encoder.encode, tokenize_all(X))
        return np.array([self.scorer_.distances(encoding.vectors).max() for encoding in encodings], np.float32)

    def predict(self, X: Iterable[str]) -> Integers:
        return (self.decision_function(X) > 0).astype(np.int64)

    def diagnose(self, X: Iterable[str]) -> list[Diagnosis]:
        """Each text's distance, its distance with each token occluded, and its zone."""
        check_is_fitted(self)
        return [self.scorer_.diagnose(tokens) for tokens in tokenize_all(X)]

    def _encoder(self) -> Encoder:
        if isinstance(self.encoder, str):
            return Model.shipped().detectors[HEADS[Channel(self.encoder)]].ldt.encoder
        # Before Encoder: some embedding classes have an unrelated `encode` too.
        if isinstance(self.encoder, Embeddings):
            return EmbeddingsEncoder(self.encoder)
        if isinstance(self.encoder, Encoder):
            return self.encoder
        raise TypeError(f"encoder must be a channel, an Embeddings or an Encoder, got {type(self.encoder).__name__}")


def _fold(pipeline: Pipeline, encoder: Encoder) -> LDTScorer:
    """PCA and the SVM as one hyperplane in the encoder's space."""
    pca, svm = pipeline["pca"], pipeline["svm"]
    weights = svm.coef_[0] @ pca.components_
    return LDTScorer(encoder, weights.astype(np.float32), float(svm.intercept_[0] - weights @ pca.mean_))
