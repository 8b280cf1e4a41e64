"""The pretrained transformer, cut down to what ships: its lower layers, and the commonest of its word pieces."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from guardrail._utils.arrays import Floats
from guardrail.detectors.ldt.pieces import PieceVocabulary
from guardrail.training.build.fast.word_vectors import TEACHER

LAYERS = 8  # of 12. Each takes about a millisecond a passage.
_PIECES = 60_000  # of 250,000. Their vectors are most of the file.
_SPECIAL_ROWS = (3, 0, 2)  # where the model keeps SentencePiece's unknown, start and end. The others are one further.
_FEWEST_USES = 20  # a piece that the corpus uses this often stays, however rare it is elsewhere


class Pretrained(NamedTuple):
    vocabulary: PieceVocabulary
    piece_vectors: NDArray[np.int8]
    piece_scales: Floats
    """(pieces, 1): what each vector is multiplied by."""
    weights: dict[str, Floats]
    """The rest, under BERT's names."""


def load_pretrained(texts: Sequence[str]) -> Pretrained:
    model = ModelProto.FromString(Path(hf_hub_download(TEACHER, "sentencepiece.bpe.model")).read_bytes())
    rows = _cut_vocabulary(model, texts)
    weights = load_file(hf_hub_download(TEACHER, "model.safetensors"))
    vectors = weights.pop("embeddings.word_embeddings.weight")[rows]
    scales = np.abs(vectors).max(axis=1, keepdims=True) / np.float32(127)
    vocabulary = PieceVocabulary(model.SerializeToString())
    return Pretrained(vocabulary, np.rint(vectors / scales).astype(np.int8), scales, weights)


def _cut_vocabulary(model: ModelProto, texts: Sequence[str]) -> list[int]:
    """Leave `model` with its commonest pieces in lower case, and return the row of each one's vector."""
    special = len(_SPECIAL_ROWS)
    lower: dict[str, tuple[int, float]] = {}
    for number, piece in enumerate(model.pieces[special:], special):  # the commonest come first
        lower.setdefault(piece.piece.lower(), (number + 1, piece.score))

    def keep(spellings: list[str]) -> None:
        del model.pieces[special:]
        for spelling in spellings:
            model.pieces.add(piece=spelling, score=lower[spelling][1])

    keep(list(lower))
    processor = SentencePieceProcessor(model_proto=model.SerializeToString())
    uses = Counter(piece for text in texts for piece in set(processor.encode(text.lower(), out_type=str)))

    def is_needed(spelling: str) -> bool:
        return uses[spelling] >= (1 if len(spelling) == 1 else _FEWEST_USES)

    kept = sorted(lower, key=is_needed, reverse=True)[: _PIECES - special]
    keep(kept)
    return [*_SPECIAL_ROWS, *(lower[spelling][0] for spelling in kept)]
