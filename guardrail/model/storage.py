"""A model on disk: `model.json` describes it, `arrays.npz` holds its numbers. Nothing in either can run code."""

import hashlib
import io
import json
import os
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np

from guardrail.channels import Head
from guardrail.cocoten.pairs import PairCounter
from guardrail.cocoten.scorer import CoCoTenScorer
from guardrail.ldt.convolution import ConvolutionEncoder
from guardrail.ldt.lexicon import Lexicon
from guardrail.ldt.pooling import WIDTH, Pooling
from guardrail.ldt.scorer import LDTScorer
from guardrail.model.detector import Detector

FORMAT = "langchain-guardrail model"
FORMAT_VERSION = 2
_MANIFEST, _ARRAYS = "model.json", "arrays.npz"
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
_LISTS = frozenset({"words", "buckets", "vocabulary", "points"})
_LONGEST_AXIS = 1024  # of all but those lists: the work grows with their products, and not with the file's size
_LARGEST_NUMBER = 1e6  # so that no product overflows
_ABSENT_FROM_FORMAT_1 = {"summed_filters": 0}


class ModelFileError(ValueError):
    """A model folder is damaged, is not ours, or was written by a newer release."""


@dataclass(frozen=True)
class Model:
    detectors: Mapping[Head, Detector]
    id: str = "unsaved"
    """Names the saved model by its content."""

    @staticmethod
    @cache
    def shipped() -> "Model":
        """The model that comes with the package, loaded once for each process."""
        return Model.load(str(files("guardrail_trained")))

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        folder = Path(folder)
        if not folder.exists():
            raise FileNotFoundError(f"there is no model at {folder}")
        manifest = _read_manifest(folder)
        try:
            with (folder / _ARRAYS).open("rb") as packed:
                checksum = manifest.pop("sha256")
                if checksum != _checksum(manifest, packed):
                    raise ValueError("its files do not match their checksum")
                arrays = _read_arrays(packed)
            return cls(_unpack(manifest["heads"], arrays), checksum[:12])
        except Exception as error:  # zipfile and numpy have a dozen kinds of error for a damaged file
            problem = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ModelFileError(f"the model in {folder} is damaged: {problem}. Copy or install it again.") from error

    def save(self, folder: str | os.PathLike[str]) -> None:
        heads, arrays = _pack(self.detectors)
        _unpack(heads, arrays)  # what would not load is not written
        packed = io.BytesIO()
        np.savez(packed, **arrays)
        manifest = {"format": FORMAT, "version": FORMAT_VERSION, "heads": heads}
        manifest["sha256"] = _checksum(manifest, packed)
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _ARRAYS).write_bytes(packed.getvalue())
        (folder / _MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def _read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / _MANIFEST).is_file():
        raise ModelFileError(f"{folder} is not a {FORMAT}: expected a folder with {_MANIFEST} and {_ARRAYS}")
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ModelFileError(f"the model in {folder} is damaged: {_MANIFEST} is not JSON ({error})") from error
    match manifest:
        case {"format": name, "version": int(version)} if name == FORMAT:
            if version > FORMAT_VERSION:
                raise ModelFileError(
                    f"the model in {folder} has format {version}, and this release reads up to {FORMAT_VERSION}. "
                    "Upgrade langchain-guardrail."
                )
            return dict(manifest)
    raise ModelFileError(f"{folder} is not a {FORMAT}: its {_MANIFEST} belongs to something else")


def _read_arrays(packed: io.BufferedReader) -> dict[str, Any]:
    with zipfile.ZipFile(packed) as archive:
        members = archive.infolist()
    is_stored = all(member.compress_type == zipfile.ZIP_STORED for member in members)
    if not is_stored or sum(member.compress_size for member in members) > packed.seek(0, os.SEEK_END):
        raise ValueError(f"{_ARRAYS} is compressed or overlaps itself, so it could unpack to any size")
    packed.seek(0)
    with np.load(packed, allow_pickle=False) as arrays:
        return dict(arrays)


def _checksum(manifest: dict[str, Any], packed: io.BufferedReader | io.BytesIO) -> str:
    """Over the manifest's values, not its bytes, so that a checkout with other line endings still loads."""
    return hashlib.file_digest(
        packed, lambda: hashlib.sha256(json.dumps(manifest, sort_keys=True).encode())
    ).hexdigest()


def _pack(detectors: Mapping[Head, Detector]) -> tuple[dict[str, Any], dict[str, Any]]:
    heads: dict[str, Any] = {}
    arrays: dict[str, Any] = {}
    lexicon = None
    for head, detector in detectors.items():
        encoder, cocoten = detector.ldt.encoder, detector.cocoten
        if not isinstance(encoder, ConvolutionEncoder) or lexicon not in (None, encoder.lexicon):
            raise TypeError("only a model whose heads all use one convolution encoder's word vectors can be saved")
        if lexicon is None:
            lexicon = encoder.lexicon
            arrays |= {
                "words": _join(lexicon.rows),
                "word_vectors": lexicon.word_vectors,
                "trigram_vectors": lexicon.trigram_vectors.astype(np.float16),
            }
        heads[head] = {
            "passage_length": encoder.passage_length,
            "summed_filters": encoder.pooling.summed,
            "bias": detector.ldt.bias,
            "cocoten_window": cocoten.counter.window,
            "cocoten_neighbours": cocoten.neighbours,
            "cocoten_threshold": detector.cocoten_threshold,
        }
        own = {name: getattr(encoder, name) for name in _ENCODER_ARRAYS}
        own |= {name: getattr(cocoten, name) for name in _COCOTEN_ARRAYS}
        own |= {"weights": detector.ldt.weights, "vocabulary": _join(cocoten.counter.indices)}
        if cocoten.counter.rarity is not None:
            own["rarity"] = cocoten.counter.rarity
        arrays |= {f"{head}.{name}": array for name, array in own.items()}
    return heads, arrays


@np.errstate(over="raise")  # factors that are nearly zero have an infinite inverse
def _unpack(heads: dict[str, Any], arrays: Mapping[str, Any]) -> dict[Head, Detector]:
    words = _split(arrays["words"])
    lengths = {"words": len(words), "width": WIDTH}
    lexicon = Lexicon(words, **_numbers(arrays, "", _LEXICON_ARRAYS, lengths))
    return {head: _detector(head, heads[head], arrays, lexicon, lengths.copy()) for head in get_args(Head)}


def _detector(
    head: Head, settings: dict[str, Any], arrays: Mapping[str, Any], lexicon: Lexicon, lengths: dict[str, int]
) -> Detector:
    def numbers(**axes: tuple[str, ...]) -> dict[str, Any]:
        return _numbers(arrays, f"{head}.", axes, lengths)

    def setting(name: str, allowed: range | None = None) -> Any:
        value = (_ABSENT_FROM_FORMAT_1 | settings)[name]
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
    ldt = LDTScorer(encoder, **numbers(weights=("outputs",)), bias=setting("bias"))
    return Detector(ldt, cocoten, setting("cocoten_threshold"))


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


def _join(words: Iterable[str]) -> np.ndarray:
    """Words as UTF-8 bytes. No token holds a space."""
    return np.frombuffer(" ".join(words).encode(), np.uint8)


def _split(joined: np.ndarray) -> list[str]:
    return joined.tobytes().decode().split(" ")
