"""Any LangChain `Embeddings` as LDT's encoder, with occlusion as the paper does it: one embedding for each token."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Protocol, runtime_checkable

import numpy as np

from guardrail._utils.arrays import Floats
from guardrail.detectors.ldt.encoder import DeepEncoder, Encoding, Passage
from guardrail.text import Tokens, passage_bounds

_TEXTS_AT_ONCE = 512  # few requests, yet the lists of floats that come back stay small


@runtime_checkable
class Embeddings(Protocol):
    """The part of LangChain's `Embeddings` that is used."""

    def embed_documents(self, texts: list[str]) -> list[list[float]]: ...


@dataclass(frozen=True)
class EmbeddingsEncoder(DeepEncoder):
    embeddings: Embeddings
    passage_length: int = 128

    @property
    def files(self) -> Mapping[str, bytes]:
        return {}

    def embed(self, tokens: Tokens, passage: Passage, without: Sequence[int | None] = (None,)) -> Floats:
        return self._embed([_decoded(tokens, passage, token) for token in without])

    def encode(self, tokens: Tokens) -> Encoding:
        return next(self.encode_many([tokens]))

    def encode_many(self, texts: Iterable[Tokens]) -> Iterator[Encoding]:
        """Each text's encoding, with the passages of many texts in one call."""
        waiting = ((tokens, passage_bounds(len(tokens.words), self.passage_length)) for tokens in texts)
        while batch := list(islice(waiting, _TEXTS_AT_ONCE)):
            vectors = self._embed([_decoded(tokens, passage) for tokens, bounds in batch for passage in bounds])
            for tokens, bounds in batch:
                own, vectors = np.split(vectors, [len(bounds)])
                yield Encoding(bounds, own, partial(self._occlude, tokens, bounds, own))

    def _occlude(self, tokens: Tokens, bounds: list[Passage], vectors: Floats, index: int) -> Floats:
        start, stop = bounds[index]
        return self.embed(tokens, bounds[index], range(stop - start)) if stop else vectors[:0]

    def _embed(self, texts: list[str]) -> Floats:
        vectors = np.array(self.embeddings.embed_documents(texts), dtype=np.float32)
        if vectors.shape[:-1] != (len(texts),) or not np.isfinite(vectors).all():
            raise ValueError(f"{type(self.embeddings).__name__} did not give one finite vector for each text")
        return vectors


def _decoded(tokens: Tokens, passage: Passage, without: int | None = None) -> str:
    """The passage as it reads once it is decoded, with a space in place of one token."""
    spellings = enumerate(tokens.spellings(*passage))
    parts = [part for index, (word, gap) in spellings for part in (" " if index == without else word, gap)]
    return "".join(parts[:-1])
