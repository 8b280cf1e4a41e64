"""Turn the parts of a detector into plain settings and arrays. `unpacking.py` reads them back."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from guardrail.detectors.cocoten.scorer import CoCoTenScorer
from guardrail.detectors.deep import DeepStage
from guardrail.detectors.detector import Stored
from guardrail.detectors.ldt.scorer import ConvolutionScorer


def pack(fast: ConvolutionScorer, cocoten: CoCoTenScorer, deep: DeepStage | None, **settings: Any) -> Stored:
    encoder, counter = fast.encoder, cocoten.counter
    settings |= {
        "passage_length": encoder.passage_length,
        "summed_filters": encoder.pooling.summed,
        "bias": fast.bias,
        "cocoten_window": counter.window,
        "cocoten_neighbours": cocoten.neighbours,
    }
    arrays = {name: getattr(encoder, name) for name in ("filters", "filter_bias", "dense", "dense_bias")}
    arrays |= {name: getattr(cocoten, name) for name in ("first_factor", "second_factor", "points", "scores")}
    arrays |= {"weights": fast.weights, "vocabulary": _join(counter.indices)}
    if counter.rarity is not None:
        arrays["rarity"] = counter.rarity
    if deep:
        arrays["deep_weights"] = deep.weights
        settings |= {
            "gate": deep.gate,
            "deep_bias": deep.bias,
            "length_discount": deep.length_discount,
            "deep_encoder_stored": bool(deep.encoder.files),
        }
    shared = {
        "words": _join(encoder.lexicon.rows),
        "word_vectors": encoder.lexicon.word_vectors,
        "trigram_vectors": encoder.lexicon.trigram_vectors.astype(np.float16),
    }
    return Stored(settings, arrays, shared, deep.encoder.files if deep else {})


def _join(words: Iterable[str]) -> np.ndarray:
    """Words as UTF-8 bytes. No token holds a space."""
    return np.frombuffer(" ".join(words).encode(), np.uint8)
