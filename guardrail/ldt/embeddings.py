"""Any LangChain `Embeddings` as LDT's encoder, with occlusion as the paper does it: one embedding for each token."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from guardrail.arrays import Floats
from guardrail.ldt.encoder import Encoding
from guardrail.text import Tokens, passage_bounds


@runtime_checkable
class Embeddings(Protocol):
    """The part of LangChain's `Embeddings` that is used."""

    def embed_documents(self, texts: list[str]) -> list[list[float]]: ...


@dataclass(frozen=True)
class EmbeddingsEncoder:
    embeddings: Embeddings
    passage_length: int = 128

    def encode(self, tokens: Tokens) -> Encoding:
        text, offsets = tokens.text, tokens.offsets.tolist()
        bounds = passage_bounds(len(offsets), self.passage_length)
        extents = [(offsets[first][0], offsets[stop - 1][1]) for first, stop in bounds] if offsets else [(0, 0)]
        vectors = self._embed([text[start:end] for start, end in extents])

        def occlude(passage: int) -> Floats:
            (first, stop), (start, end) = bounds[passage], extents[passage]
            shortened = [f"{text[start:cut]} {text[resume:end]}" for cut, resume in offsets[first:stop]]
            return self._embed(shortened) if shortened else vectors[:0]

        return Encoding(bounds, vectors, occlude)

    def _embed(self, texts: list[str]) -> Floats:
        return np.array(self.embeddings.embed_documents(texts), dtype=np.float32)
