"""Validate and tokenize an estimator's input."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from guardrail._utils.arrays import Integers
from guardrail.text import Deobfuscator, Tokens


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Tells scikit-learn that it takes a list of strings, and two classes."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.classifier_tags.multi_class = False
        return tags


def tokenize_each(texts: Iterable[str], deobfuscator: Deobfuscator | None = None) -> Iterator[Tokens]:
    """Yield each text's tokens, or raise `TypeError` if `texts` is not a list of strings.

    A text that is encoded too deeply is read as far as it was decoded: one hostile row must not end a fit.
    """
    if isinstance(texts, str):
        raise TypeError("expected a list of texts, got one string; wrap it in a list")
    # Iterating over a data frame would give the names of its columns.
    if getattr(texts, "ndim", 1) != 1:
        raise TypeError("expected a list of texts, got a table; pass the column that holds them")
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(f"every text must be a str, but row {row} is of type {type(text).__name__}")
        yield Tokens(text, deobfuscator, strict=False)


def words_of_all(texts: Iterable[str]) -> list[list[str]]:
    """Return each text's words. Equal words share one string, so a large corpus takes a seventh of the memory."""
    shared: dict[str, str] = {}
    return [list(map(shared.setdefault, tokens.words, tokens.words)) for tokens in tokenize_each(texts)]


def check_labels(y: ArrayLike, text_count: int, allowed: tuple[int, ...], fewest: int) -> Integers:
    """Return `y` as integers. Raise `ValueError` unless each text has an allowed label, and each class `fewest`."""
    labels = np.asarray(y)
    if labels.shape != (text_count,):
        raise ValueError(f"expected one label for each of the {text_count} texts, got shape {labels.shape}")
    for row, label in enumerate(labels.tolist()):
        if label not in allowed:
            raise ValueError(f"labels must be among {allowed} (1 is an attack), but row {row} has {label!r:.40}")
    benign, attacks = (int((labels == label).sum()) for label in (0, 1))
    if min(benign, attacks) < fewest:
        raise ValueError(f"each class needs at least {fewest} labelled, got {benign} benign and {attacks} attacks")
    return labels.astype(np.int64)
