"""Filter documents at ingestion, or after retrieval as a compressor."""

from collections.abc import Sequence
from typing import Any

from langchain_core.callbacks import Callbacks
from langchain_core.documents import BaseDocumentCompressor, BaseDocumentTransformer, Document
from pydantic import PrivateAttr

from guardrail import Guard

from .screening import SCOPE_KEY, Screen, Screening
from .treatments.documents import treat_documents
from .wording import Wording


class GuardDocumentFilter(BaseDocumentCompressor, BaseDocumentTransformer):
    """Returns copies of the documents that may pass, in order, each with its verdict in its metadata.

    Args:
        guard: By default one that the whole process shares.
        redact: Cut the flagged passage from a document and keep the rest, if that passes.
        wording: What marks a cut.
        scope: The tenant, for ingestion, where there is no run whose config could name one.
    """

    _screen: Screen = PrivateAttr()
    _scope: str | None = PrivateAttr()

    def __init__(
        self,
        guard: Guard | None = None,
        *,
        redact: bool = False,
        wording: Wording | None = None,
        scope: str | None = None,
    ) -> None:
        super().__init__()
        self._screen = Screen.of(guard, wording, redact)
        self._scope = scope

    def transform_documents(self, documents: Sequence[Document], **kwargs: Any) -> list[Document]:
        return self.compress_documents(documents, "")

    async def atransform_documents(self, documents: Sequence[Document], **kwargs: Any) -> list[Document]:
        return await self.acompress_documents(documents, "")

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks = None
    ) -> list[Document]:
        screening = self._screening(callbacks)
        return screening.run(treat_documents(screening, documents, stamp=True))

    async def acompress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks = None
    ) -> list[Document]:
        screening = self._screening(callbacks)
        return await screening.arun(treat_documents(screening, documents, stamp=True))

    def _screening(self, callbacks: Callbacks) -> Screening:
        if self._scope is None:
            return Screening(self._screen, {"callbacks": callbacks})
        return Screening(self._screen, {"callbacks": callbacks, "metadata": {SCOPE_KEY: self._scope}})
