"""A model on disk: `model.json` describes it, and the other files hold its numbers. Nothing in them can run code."""

import hashlib
import io
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from guardrail.channels import Head
from guardrail.detectors.cascade import Cascade
from guardrail.detectors.detector import Detector
from guardrail.detectors.ldt.embeddings import Embeddings, EmbeddingsEncoder
from guardrail.detectors.ldt.encoder import DeepEncoder
from guardrail.detectors.ldt.transformer import GRAPH_FILE, PIECES_FILE, Transformer, TransformerEncoder
from guardrail.detectors.loading import unpack

FORMAT = "langchain-guardrail model"
FORMAT_VERSION = 5
_MANIFEST, _ARRAYS = "model.json", "arrays.npz"

Detector_co = TypeVar("Detector_co", bound=Detector, covariant=True)


class ModelFileError(ValueError):
    """A model folder is damaged, is not ours, or was written by a newer release."""


@dataclass(frozen=True)
class Model(Generic[Detector_co]):
    detectors: Mapping[Head, Detector_co]
    id: str = "unsaved"
    """Names the saved model by its content."""

    @staticmethod
    @cache
    def shipped() -> "Model[Cascade]":
        """The model that comes with the package, loaded once for each process. Its deep stage loads on first need."""
        return _load(Path(str(files("guardrail_trained"))), None, lazily=True)

    @staticmethod
    def load(folder: str | os.PathLike[str], *, embeddings: Embeddings | None = None) -> "Model[Cascade]":
        """Read a model's folder. `embeddings` are those of a deep stage that was fitted on some: they are not stored.

        Raises:
            ModelFileError: If the folder is damaged, foreign or newer, or the model needs `embeddings`.
        """
        return _load(Path(folder), embeddings, lazily=False)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model to `folder`, which is made if need be."""
        heads, arrays, others = dict[str, Any](), dict[str, Any](), dict[str, bytes]()
        for head, detector in self.detectors.items():
            heads[head], own, shared, its_files = detector.stored()
            if not all(np.array_equal(arrays.setdefault(name, array), array) for name, array in shared.items()):
                raise TypeError("only a model whose heads all use the same word vectors can be saved")
            if not all(others.setdefault(name, content) == content for name, content in its_files.items()):
                raise TypeError("only a model whose heads all use the same transformer can be saved")
            arrays |= {f"{head}.{name}": array for name, array in own.items()}
        # What would not load is not written.
        unpack(heads, arrays, lambda head, _: TransformerEncoder(Transformer(others), head))
        packed = io.BytesIO()
        np.savez(packed, **arrays)
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in others.items()}
        manifest = {"format": FORMAT, "version": FORMAT_VERSION, "heads": heads, "files": checksums}
        manifest["sha256"] = _checksum(manifest, packed)
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in (others | {_ARRAYS: packed.getvalue()}).items():
            (folder / name).write_bytes(content)
        (folder / _MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


class _CheckedFiles(Mapping[str, bytes]):
    """The transformer's files, each read and held against its checksum when it is asked for."""

    def __init__(self, folder: Path, checksums: dict[str, str]) -> None:
        self._folder = folder
        self._checksums = {name: checksums[name] for name in (GRAPH_FILE, PIECES_FILE)} if checksums else {}
        for name in self._checksums:
            (folder / name).stat()  # a missing one is noticed at once

    def __getitem__(self, name: str) -> bytes:
        content = (self._folder / name).read_bytes()
        if hashlib.sha256(content).hexdigest() != self._checksums[name]:
            raise _damaged(self._folder, f"{name} does not match its checksum")
        return content

    def __iter__(self) -> Iterator[str]:
        return iter(self._checksums)

    def __len__(self) -> int:
        return len(self._checksums)


def _load(folder: Path, embeddings: Embeddings | None, *, lazily: bool) -> Model[Cascade]:
    if not folder.exists():
        raise FileNotFoundError(f"there is no model at {folder}")
    manifest = _read_manifest(folder)

    def deep_encoder(head: Head, is_stored: bool) -> DeepEncoder:
        if is_stored and transformer.files:
            return TransformerEncoder(transformer, head)
        if embeddings is None:
            raise ModelFileError(
                f"the model in {folder} was fitted on embeddings; give the same to Model.load(..., embeddings=...)"
            )
        return EmbeddingsEncoder(embeddings)

    try:
        with (folder / _ARRAYS).open("rb") as packed:
            checksum = manifest.pop("sha256")
            if checksum != _checksum(manifest, packed):
                raise ValueError("its files do not match their checksum")
            arrays = _read_arrays(packed)
        others = _CheckedFiles(folder, manifest.get("files", {}))
        transformer = Transformer(others if lazily else dict(others))  # a user's folder may be gone by first need
        return Model(unpack(manifest["heads"], arrays, deep_encoder), checksum[:12])
    except ModelFileError:
        raise
    except Exception as error:  # zipfile and numpy have a dozen kinds of error for a damaged file
        raise _damaged(folder, f"it lacks {error}" if isinstance(error, KeyError) else error) from error


def _damaged(folder: Path, problem: object) -> ModelFileError:
    return ModelFileError(f"the model in {folder} is damaged: {problem}. Copy or install it again.")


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
