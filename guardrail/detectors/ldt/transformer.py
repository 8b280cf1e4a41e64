"""The shipped deep encoder: a fine-tuned multilingual transformer, run by ONNX Runtime."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from guardrail._utils.arrays import Floats
from guardrail._utils.lazy import lazy_property
from guardrail.channels import Head
from guardrail.detectors.ldt.encoder import DeepEncoder, Encoding, Passage
from guardrail.detectors.ldt.pieces import END, MOST_PIECES, START, PieceVocabulary
from guardrail.text import Tokens, passage_bounds

GRAPH_FILE, PIECES_FILE = "transformer.onnx", "pieces.model"
SIZE = 384
_PASSAGE_LENGTH = 64
_OVERLAP = 32  # pieces, where a passage has more than the transformer reads at once


class Transformer:
    """The network that the heads share. Its files are first read when a passage needs it."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = files

    def __reduce__(self) -> tuple[type["Transformer"], tuple[Mapping[str, bytes]]]:
        return Transformer, (self.files,)  # a session cannot be pickled

    @lazy_property
    def vocabulary(self) -> PieceVocabulary:
        return PieceVocabulary(self.files[PIECES_FILE])

    def vector(self, window: list[str], head: Head) -> Floats:
        """Encode one window. Windows are never batched: a call has one 8-bit scale, so they would affect each other."""
        rows = [[START, *chunk, END] for chunk in _chunks(self.vocabulary.encode(window))]
        inputs = {"pieces": np.array(rows, np.int64), "head": np.array(get_args(Head).index(head), np.int64)}
        vector: Floats = self._session.run(None, inputs)[0]
        return vector

    @lazy_property
    def _session(self) -> Any:
        # Its official builds send telemetry, unless this is set before they start.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # no threads, so a fork is safe too
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # it is written fused
        options.enable_mem_pattern = False  # it would plan and keep memory for each length of input
        session = onnxruntime.InferenceSession(self.files[GRAPH_FILE], options, ["CPUExecutionProvider"])
        session.disable_fallback()
        return session


@dataclass(frozen=True)
class TransformerEncoder(DeepEncoder):
    transformer: Transformer
    head: Head

    @property
    def files(self) -> Mapping[str, bytes]:
        return self.transformer.files

    def embed(self, tokens: Tokens, passage: Passage, without: Sequence[int | None] = (None,)) -> Floats:
        window, first = self.transformer.vocabulary.window(tokens, passage)
        windows = (window if z is None else [*window[: first + z], " ", *window[first + z + 1 :]] for z in without)
        return np.array([self.transformer.vector(each, self.head) for each in windows], np.float32).reshape(-1, SIZE)

    def encode(self, tokens: Tokens) -> Encoding:
        bounds = passage_bounds(len(tokens.words), _PASSAGE_LENGTH)

        def occlude(index: int) -> Floats:
            start, stop = bounds[index]
            return self.embed(tokens, bounds[index], range(stop - start))

        return Encoding(bounds, np.concatenate([self.embed(tokens, passage) for passage in bounds]), occlude)


def _chunks(pieces: list[int]) -> list[list[int]]:
    """Split pieces into overlapping chunks of equal length. The network pools over all, so nothing is cut off."""
    count = max(math.ceil((len(pieces) - _OVERLAP) / (MOST_PIECES - _OVERLAP)), 1)
    length = math.ceil((len(pieces) + (count - 1) * _OVERLAP) / count)
    starts = np.linspace(0, len(pieces) - length, count).round().astype(int)
    return [pieces[start : start + length] for start in starts]
