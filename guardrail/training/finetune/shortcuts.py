"""The paper's remedy for Heuristic Bias: train on the confident decisions that hang on one token, without it."""

from collections.abc import Iterable, Iterator

import numpy as np

from guardrail.detectors.cascade import Cascade
from guardrail.detectors.ldt.zones import MARGIN
from guardrail.training.finetune.lessons import Lesson, deep_vectors


def without_shortcuts(detector: Cascade, lessons: Iterable[Lesson]) -> Iterator[Lesson]:
    """For each lesson that is right yet in Heuristic Bias, its deciding passage less the token that flips it most."""
    ldt = detector.fast
    for lesson in lessons:
        if lesson.words and lesson.side * ldt.distances(lesson.vectors).max() >= MARGIN:
            bounds, vectors, occlude = ldt.encoder.encode(detector.tokens(lesson.text, strict=False))
            occluded = occlude(highest := int(ldt.distances(vectors).argmax()))
            margins = lesson.side * ldt.distances(occluded)
            if margins.min() <= 0:
                token = int(np.argmin(margins))
                deep_vector = deep_vectors(detector, lesson.text, [bounds[highest]], token)
                yield lesson._replace(vectors=occluded[token, None], goal=MARGIN, deep_vector=deep_vector)
