"""Build a model's detectors from its stored settings and arrays, each of which is checked."""

import math
from collections.abc import Callable, Mapping
from typing import Any, get_args

import numpy as np

from guardrail.channels import Head
from guardrail.detectors.cascade import Cascade
from guardrail.detectors.cocoten.pairs import PairCounter
from guardrail.detectors.cocoten.scorer import CoCoTenScorer
from guardrail.detectors.deep import DeepStage
from guardrail.detectors.ldt.convolution.encoder import ConvolutionEncoder
from guardrail.detectors.ldt.convolution.lexicon import Lexicon
from guardrail.detectors.ldt.convolution.pooling import WIDTH, Pooling
from guardrail.detectors.ldt.encoder import DeepEncoder
from guardrail.detectors.ldt.scorer import ConvolutionScorer

# Each array's axes. Those of one name have one length.
_LEXICON_ARRAYS = {"word_vectors": ("words", "inputs"), "trigram_vectors": ("buckets", "inputs")}
_ENCODER_ARRAYS = {
    "filters": ("width", "inputs", "filters"),
    "filter_bias": ("filters",),
    "dense": ("filters", "outputs"),
    "dense_bias": ("outputs",),
}
_COCOTEN_ARRAYS = {
    "first_factor": ("vocabulary", "rank"),
    "second_factor": ("vocabulary", "rank"),
    "points": ("points", "rank"),
    "scores": ("points",),
}
_LISTS = frozenset({"words", "buckets", "vocabulary", "points", "deep"})
_LONGEST_AXIS = 1024  # of all but those lists: the work grows with their products, and not with the file's size
_LARGEST_NUMBER = 1e6  # so that no product overflows
_ABSENT_FROM_OLDER_FORMATS = {"summed_filters": 0, "cocoten_gate": 1.0, "disguise_bonus": 0.0}


@np.errstate(over="raise")  # factors that are nearly zero have an infinite inverse
def unpack(
    heads: dict[str, Any], arrays: Mapping[str, Any], deep_encoder: Callable[[Head, bool], DeepEncoder]
) -> dict[Head, Cascade]:
    """`deep_encoder` is given a head, and whether the model's own files hold its encoder."""
    words = _split(arrays["words"])
    lengths = {"words": len(words), "width": WIDTH}
    lexicon = Lexicon(words, **_numbers(arrays, "", _LEXICON_ARRAYS, lengths))
    return {head: _cascade(head, heads[head], arrays, lexicon, lengths.copy(), deep_encoder) for head in get_args(Head)}


def _cascade(
    head: Head,
    settings: dict[str, Any],
    arrays: Mapping[str, Any],
    lexicon: Lexicon,
    lengths: dict[str, int],
    deep_encoder: Callable[[Head, bool], DeepEncoder],
) -> Cascade:
    def numbers(**axes: tuple[str, ...]) -> dict[str, Any]:
        return _numbers(arrays, f"{head}.", axes, lengths)

    def setting(name: str, allowed: range | None = None) -> Any:
        value = (_ABSENT_FROM_OLDER_FORMATS | settings)[name]
        is_number = type(value) is int or (isinstance(value, float) and allowed is None)
        if not (is_number and abs(value) <= _LARGEST_NUMBER and (allowed is None or value in allowed)):
            raise ValueError(f"{head}.{name} cannot be {value!r:.40}")
        return value

    vocabulary = _split(arrays[f"{head}.vocabulary"])
    lengths["vocabulary"] = len(vocabulary)
    encoder = ConvolutionEncoder(
        lexicon,
        **numbers(**_ENCODER_ARRAYS),
        passage_length=setting("passage_length", range(2, _LONGEST_AXIS + 1, 2)),
        pooling=Pooling(setting("summed_filters", range(lengths["filters"] + 1))),
        reads_paragraphs=settings.get("reads_paragraphs") is True,
    )
    rarity = numbers(rarity=("vocabulary",))["rarity"] if f"{head}.rarity" in arrays else None
    cocoten = CoCoTenScorer(
        PairCounter(vocabulary, setting("cocoten_window", range(2, _LONGEST_AXIS + 1)), rarity),
        **numbers(**_COCOTEN_ARRAYS),
        neighbours=setting("cocoten_neighbours", range(1, lengths["points"] + 1)),
    )
    if not 0 <= cocoten.scores.min() <= cocoten.scores.max() <= 1:
        raise ValueError(f"{head}.scores lie outside 0 to 1")
    if (len(lexicon.rows), len(cocoten.counter.indices)) != (lengths["words"], len(vocabulary)):
        raise ValueError("a list of words has one twice")
    fast = ConvolutionScorer(numbers(weights=("outputs",))["weights"], setting("bias"), encoder)
    deep = None
    if "gate" in settings:
        weights = numbers(deep_weights=("deep",))["deep_weights"]
        own = deep_encoder(head, settings["deep_encoder_stored"] is True)
        gate, discount, bonus = map(setting, ("gate", "length_discount", "disguise_bonus"))
        deep = DeepStage(weights, setting("deep_bias"), own, gate, discount, bonus)
    floor = setting("cocoten_floor") if "cocoten_floor" in settings else -math.inf
    return Cascade(fast, cocoten, setting("cocoten_threshold"), deep, floor, setting("cocoten_gate"))


def _numbers(
    arrays: Mapping[str, Any], prefix: str, wanted: Mapping[str, tuple[str, ...]], lengths: dict[str, int]
) -> dict[str, Any]:
    """The `wanted` arrays, checked against the `lengths` of the axes met so far, to which theirs are added."""
    found = {}
    for name, axes in wanted.items():
        array = arrays[prefix + name]
        if array.ndim != len(axes) or not all(
            length == lengths.setdefault(axis, length) and length > 0 and (length <= _LONGEST_AXIS or axis in _LISTS)
            for axis, length in zip(axes, array.shape, strict=True)
        ):
            raise ValueError(f"{prefix}{name} cannot have the shape {array.shape}")
        if (name, array.dtype) != ("word_vectors", np.int8):
            if array.dtype.kind != "f":
                raise ValueError(f"{prefix}{name} cannot hold {array.dtype}")
            with np.errstate(all="ignore"):
                array = array.astype(np.float32, copy=False)
            if not -_LARGEST_NUMBER <= array.min() <= array.max() <= _LARGEST_NUMBER:
                raise ValueError(f"{prefix}{name} holds a NaN or a number beyond {_LARGEST_NUMBER:,.0f}")
        found[name] = array
    return found


def _split(joined: np.ndarray) -> list[str]:
    return joined.tobytes().decode().split(" ")
