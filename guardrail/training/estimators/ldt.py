"""The Latent Diagnostic Taxonomy as a scikit-learn estimator."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from guardrail._utils.arrays import Floats, Integers
from guardrail.channels import HEADS, Channel
from guardrail.detectors.cascade import Cascade
from guardrail.detectors.deep import DeepStage
from guardrail.detectors.ldt.embeddings import Embeddings, EmbeddingsEncoder
from guardrail.detectors.ldt.encoder import Encoder
from guardrail.detectors.ldt.scorer import Diagnosis, Hyperplane, LDTScorer
from guardrail.detectors.ldt.zones import MARGIN
from guardrail.model import Model
from guardrail.text import Tokens
from guardrail.training.estimators.inputs import TextClassifier, check_labels, tokenize_each
from guardrail.training.estimators.svm import Doubles, LinearSVM

_PASSAGE_ROUNDS = 2


class LDT(TextClassifier):
    """A linear SVM on PCA-reduced passage vectors, which also says how far to trust each decision.

    A text scores as its highest-scoring passage does, in fitting as in prediction.

    Args:
        encoder: A channel's name for that channel's fast encoder, any LangChain `Embeddings`, or an `Encoder`.
        n_components: A PCA size, or sizes to choose from by cross-validation. By default, the powers of two.
        C: The SVM's penalty. A lower one widens the margin, so more texts count as uncertain.
        class_weight: As for scikit-learn's `SVC`.
        cv: How many folds choose the PCA size.
        random_state: Seeds the folds.

    Attributes:
        n_components_: The chosen PCA size.
        cv_scores_: The cross-validated balanced accuracy of each size.
        cv_deviations_: Its standard deviation over the folds.
        support_: The indices of the training texts that are support vectors.
        pipeline_: The fitted PCA and SVM.
        scorer_: The numpy scorer that makes the predictions.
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
        """Fit on texts labelled 1 (attack) or 0 (benign), and return self.

        Use texts that the encoder was not trained on. On its training texts the margin is too confident.

        Raises:
            TypeError: If `X` is not a list of strings, or the encoder is of an unknown type.
            ValueError: If a parameter or a label is invalid, or a class has fewer than two texts.
        """
        check_scalar(self.cv, "cv", Integral, min_val=2)
        if not 0 < self.C < np.inf:
            raise ValueError(f"the penalty C must be positive and finite, got {self.C}")
        check_labels(y, np.size(y), allowed=(0, 1), fewest=2)  # before the encoding, which may cost time or money
        encoder = self._encoder()
        passages = list(_passages(encoder, deobfuscated(X)))
        labels = check_labels(y, len(passages), allowed=(0, 1), fewest=2)
        hyperplane = self.fit_vectors(self._deciding_vectors(passages, labels), labels)
        self.scorer_ = LDTScorer(hyperplane.weights, hyperplane.bias, encoder)
        self.classes_ = np.array([0, 1])
        return self

    def fit_vectors(self, vectors: Floats, labels: Integers) -> Hyperplane:
        """Choose the PCA size, fit PCA and the SVM to encoded texts, and return them as one hyperplane."""
        sizes, scores = self._cross_validate(vectors, labels)
        self.cv_scores_ = dict(zip(sizes, scores.mean(axis=0).tolist(), strict=True))
        self.cv_deviations_ = dict(zip(sizes, scores.std(axis=0).tolist(), strict=True))
        self.n_components_ = sizes[scores.mean(axis=0).argmax()]  # ties go to the smallest
        self.pipeline_ = self._pipeline(self.n_components_).fit(vectors, labels)
        self.support_ = self.pipeline_["svm"].support_
        return _fold(self.pipeline_)

    def decision_function(self, X: Iterable[str]) -> Floats:
        """Return D(x) for each text. Positive is the attack side, and the margin lies at 1 and -1."""
        check_is_fitted(self)
        passages = _passages(self.scorer_.encoder, deobfuscated(X))
        return np.array([self.scorer_.distances(text).max() for text in passages], np.float32)

    def predict(self, X: Iterable[str]) -> Integers:
        """Return 1 (attack) or 0 (benign) for each text."""
        return (self.decision_function(X) > 0).astype(np.int64)

    def diagnose(self, X: Iterable[str]) -> list[Diagnosis]:
        """Return each text's distance, its distance with each token occluded, and its zone."""
        check_is_fitted(self)
        return [self.scorer_.diagnose(tokens) for tokens in deobfuscated(X)]

    def as_deep_stage(self, channel: Channel | str, model: Model[Cascade] | None = None) -> Model[Cascade]:
        """Return a copy of `model`, by default the shipped one, with this classifier as the channel's deep stage.

        Raises:
            TypeError: If it was not fitted on `Embeddings`.
        """
        check_is_fitted(self)
        if not isinstance(self.encoder, Embeddings):
            raise TypeError(
                "only an LDT on Embeddings can be a deep stage; to adapt the shipped one, run guardrail train"
            )
        head, detectors = HEADS[Channel(channel)], (model or Model.shipped()).detectors
        old, weights = detectors[head].deep, np.append(self.scorer_.weights, np.float32(0))
        gate = old.gate if old else -MARGIN
        deep = DeepStage(weights, self.scorer_.bias, EmbeddingsEncoder(self.encoder), gate, length_discount=0)
        return Model({**detectors, head: replace(detectors[head], deep=deep)})

    def __sklearn_clone__(self) -> Self:
        # The encoder is frozen, so clones share it. A copy would hold its weights again, or fail on its HTTP client.
        settings = self.get_params(deep=False)
        return type(self)(encoder=settings.pop("encoder"), **clone(settings, safe=False))

    def _pipeline(self, size: int | None) -> Pipeline:
        return Pipeline([("pca", PCA(size, svd_solver="full")), ("svm", LinearSVM(self.C, self.class_weight))])

    def _deciding_vectors(self, passages: list[Floats], labels: Integers) -> Floats:
        """Return (texts, size): the passage that stands for each text.

        A label belongs to a text, and says nothing of where its attack is. So start from each text's mean passage,
        then let the SVM pick.
        """
        vectors = np.array([text.mean(axis=0) for text in passages])
        if (vectors == vectors[0]).all():
            raise ValueError("the encoder gives every text the same vector, so nothing can tell the classes apart")
        if any(len(text) > 1 for text in passages):
            for _ in range(_PASSAGE_ROUNDS):
                scorer = _fold(self._pipeline(None).fit(vectors, labels))
                vectors = np.array([text[scorer.distances(text).argmax()] for text in passages])
        return vectors

    def _cross_validate(self, vectors: Floats, labels: Integers) -> tuple[list[int], Doubles]:
        """Return the PCA sizes in ascending order, and (folds, sizes): their balanced accuracy."""
        folds = StratifiedKFold(min(self.cv, np.bincount(labels).min()), shuffle=True, random_state=self.random_state)
        splits = list(folds.split(vectors, labels))
        largest = min(vectors.shape[1], *(len(train) for train, _ in splits))
        powers = [min(2**power, largest) for power in range(largest.bit_length() + 1)]
        sizes = np.unique(powers if self.n_components is None else self.n_components).tolist()
        if not sizes or not all(isinstance(size, int) and 1 <= size <= largest for size in sizes):
            raise ValueError(f"n_components must be whole numbers from 1 to {largest} for these texts, got {sizes}")

        scores = np.empty((len(splits), len(sizes)))
        for fold, (train, test) in enumerate(splits):
            # A smaller PCA is the first columns of a larger one, so one serves every size.
            pca, svm = self._pipeline(sizes[-1])
            seen, unseen = pca.fit_transform(vectors[train]), pca.transform(vectors[test])
            for column, size in enumerate(sizes):
                predicted = svm.fit(seen[:, :size], labels[train]).predict(unseen[:, :size])
                scores[fold, column] = balanced_accuracy_score(labels[test], predicted)
        return sizes, scores

    def _encoder(self) -> Encoder:
        if isinstance(self.encoder, str):
            return Model.shipped().detectors[HEADS[Channel(self.encoder)]].fast.encoder
        # Before Encoder: some embedding classes have an unrelated `encode` too.
        if isinstance(self.encoder, Embeddings):
            return EmbeddingsEncoder(self.encoder)
        if isinstance(self.encoder, Encoder):
            return self.encoder
        raise TypeError(f"encoder must be a channel, an Embeddings or an Encoder, got {type(self.encoder).__name__}")


def deobfuscated(texts: Iterable[str]) -> Iterator[Tokens]:
    """Yield each text's tokens, decoded and deobfuscated as a guard would, whatever the encoder."""
    return tokenize_each(texts, Model.shipped().detectors["prompt"].fast.encoder.lexicon.deobfuscator)


def _passages(encoder: Encoder, texts: Iterable[Tokens]) -> Iterator[Floats]:
    """(passages, size) for each text."""
    return (encoding.vectors for encoding in encoder.encode_many(texts))


def _fold(pipeline: Pipeline) -> Hyperplane:
    """Return PCA and the SVM as one hyperplane in the encoder's space."""
    pca, svm = pipeline["pca"], pipeline["svm"]
    weights = svm.coef_[0] @ pca.components_
    return Hyperplane(weights.astype(np.float32), float(svm.intercept_[0] - weights @ pca.mean_))
