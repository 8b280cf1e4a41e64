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
from guardrail.ldt.pooling import Pooling
from guardrail.ldt.scorer import LDTScorer
from guardrail.model.detector import Detector

FORMAT = "langchain-guardrail model"
FORMAT_VERSION = 2
_MANIFEST, _ARRAYS = "model.json", "arrays.npz"
_ENCODER_ARRAYS = ("filters", "filter_bias", "dense", "dense_bias")
_COCOTEN_ARRAYS = ("first_factor", "second_factor", "points", "scores")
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
            packed = (folder / _ARRAYS).read_bytes()
            checksum = manifest.pop("sha256")
            if checksum != _checksum(manifest, packed):
                raise ValueError("its files do not match their checksum")
            with np.load(io.BytesIO(packed), allow_pickle=False) as arrays:
                return cls(_unpack(manifest["heads"], arrays), checksum[:12])
        except (OSError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise ModelFileError(f"the model in {folder} is damaged: {error}. Copy or install it again.") from error

    def save(self, folder: str | os.PathLike[str]) -> None:
        heads, arrays = _pack(self.detectors)
        packed = io.BytesIO()
        np.savez(packed, **arrays)
        manifest = {"format": FORMAT, "version": FORMAT_VERSION, "heads": heads}
        manifest["sha256"] = _checksum(manifest, packed.getvalue())
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _ARRAYS).write_bytes(packed.getvalue())
        (folder / _MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def _read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / _MANIFEST).is_file():
        raise ModelFileError(f"{folder} is not a {FORMAT}: expected a folder with {_MANIFEST} and {_ARRAYS}")
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
    except ValueError as error:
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


def _checksum(manifest: dict[str, Any], packed: bytes) -> str:
    """Over the manifest's values, not its bytes, so that a checkout with other line endings still loads."""
    checksum = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode())
    checksum.update(packed)
    return checksum.hexdigest()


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


def _unpack(heads: dict[str, Any], arrays: Mapping[str, Any]) -> dict[Head, Detector]:
    lexicon = Lexicon(_split(arrays["words"]), arrays["word_vectors"], arrays["trigram_vectors"].astype(np.float32))
    detectors = {}
    for head in get_args(Head):
        settings = _ABSENT_FROM_FORMAT_1 | heads[head]
        own = {name.removeprefix(f"{head}."): arrays[name] for name in arrays if name.startswith(f"{head}.")}
        encoder = ConvolutionEncoder(
            lexicon,
            passage_length=settings["passage_length"],
            pooling=Pooling(settings["summed_filters"]),
            **{name: own[name] for name in _ENCODER_ARRAYS},
        )
        cocoten = CoCoTenScorer(
            PairCounter(_split(own["vocabulary"]), settings["cocoten_window"], own.get("rarity")),
            neighbours=settings["cocoten_neighbours"],
            **{name: own[name] for name in _COCOTEN_ARRAYS},
        )
        ldt = LDTScorer(encoder, own["weights"], settings["bias"])
        detectors[head] = Detector(ldt, cocoten, settings["cocoten_threshold"])
    return detectors


def _join(words: Iterable[str]) -> np.ndarray:
    """Words as UTF-8 bytes. No token holds a space."""
    return np.frombuffer(" ".join(words).encode(), np.uint8)


def _split(joined: np.ndarray) -> list[str]:
    return joined.tobytes().decode().split(" ")
