"""LangChain's documents: drop or redact the flagged ones, at ingestion or after retrieval."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from langchain_core.callbacks import Callbacks
from langchain_core.documents import BaseDocumentCompressor, BaseDocumentTransformer, Document
from pydantic import PrivateAttr

from guardrail import Channel, Guard, Verdict, Zone
from guardrail._utils.arguments import require_callback
from guardrail.conversation.extraction import Piece, data_pieces, exceeded_limit, is_identifier
from guardrail.conversation.notices import Wording
from guardrail.conversation.redaction import redact
from guardrail.conversation.screening import Check, Flag, Steps
from guardrail.verdict import is_digest

from .screening import SCOPE_KEY, Options, RunScreening

_VERDICT_KEYS = ("guardrail_action", "guardrail_zone", "guardrail_distance", "guardrail_digest")
_VERDICT_WORDS = frozenset({"allow", "redact", *Zone})
_NUMBER = re.compile(r"[-+.e0-9]{1,30}")

OnDrop = Callable[[Document, list[Verdict]], object]


class GuardDocumentFilter(BaseDocumentCompressor, BaseDocumentTransformer):
    """Returns copies of the documents that may pass, in order, each with its verdict in its metadata.

    Args:
        guard: By default one that the whole process shares.
        redact: Cut the flagged passage from a document and keep the rest, if that passes.
        wording: The mark that replaces a redacted part.
        scope: The tenant, for ingestion, where there is no run whose config could name one.
        on_drop: Called with each dropped document, and the verdicts on its flagged content and metadata. Keep their
            digests, to find the document again after an approval. An error in this function is not caught.
    """

    _options: Options = PrivateAttr()
    _scope: str | None = PrivateAttr()
    _on_drop: OnDrop | None = PrivateAttr()

    def __init__(
        self,
        guard: Guard | None = None,
        *,
        redact: bool = False,
        wording: Wording | None = None,
        scope: str | None = None,
        on_drop: OnDrop | None = None,
    ) -> None:
        super().__init__()
        require_callback(on_drop=on_drop)
        self._options = Options.of(guard, wording, redact)
        self._scope = scope
        self._on_drop = on_drop

    def transform_documents(self, documents: Sequence[Document], **kwargs: Any) -> list[Document]:
        return self.compress_documents(documents, "")

    async def atransform_documents(self, documents: Sequence[Document], **kwargs: Any) -> list[Document]:
        return await self.acompress_documents(documents, "")

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks = None
    ) -> list[Document]:
        screening = self._screening(callbacks)
        return screening.run(screen_documents(screening, documents, annotate=True, on_drop=self._on_drop))

    async def acompress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks = None
    ) -> list[Document]:
        screening = self._screening(callbacks)
        return await screening.arun(screen_documents(screening, documents, annotate=True, on_drop=self._on_drop))

    def _screening(self, callbacks: Callbacks) -> RunScreening:
        if self._scope is None:
            return RunScreening(self._options, {"callbacks": callbacks})
        return RunScreening(self._options, {"callbacks": callbacks, "metadata": {SCOPE_KEY: self._scope}})


def screen_documents(
    screening: RunScreening, documents: Iterable[Document], *, annotate: bool, on_drop: OnDrop | None = None
) -> Steps[list[Document]]:
    """Return copies of the documents that may pass, in order. With `annotate`, add each verdict to the metadata."""
    kept = []
    for document in documents:
        if not isinstance(document, Document):
            given = type(documents).__name__
            raise TypeError(f"expected a list of Documents, got a {given} that yields {type(document).__name__}")
        content, *described = document_pieces(document)
        verdict = yield Check(content)
        flags = yield from screening.flags(described, new=False)
        if flags or not verdict.allowed:
            screening.mark_withheld([content, *described])
        text = None
        if not flags:
            text = content.text if verdict.allowed else (yield from redact(screening, Flag(content, verdict)))
        if text is None:
            if on_drop:
                on_drop(document, [each for each in (verdict, *(flag.verdict for flag in flags)) if not each.allowed])
            continue
        screening.admit([content._replace(text=text), *described])
        metadata = dict(document.metadata)
        if annotate and screening.guard.policy.mode_for(screening.caller.scope) == "enforce":
            # Flat strings and numbers, which every vector store accepts.
            action = "allow" if verdict.allowed else "redact"
            metadata |= zip(_VERDICT_KEYS, (action, str(verdict.zone), verdict.distance, verdict.digest), strict=True)
        kept.append(document.model_copy(update={"page_content": text, "metadata": metadata}))
        if type(document) is Document:  # a template may print its repr, all of which has been read
            screening.admit([content._replace(text=repr(kept[-1]))])
    return kept


def document_pieces(document: Document) -> list[Piece]:
    """Return a document's content, then its metadata if it has any. Templates can put both in the prompt."""
    source = document.metadata.get("source")
    source = None if source is None or exceeded_limit(source) else str(source)
    metadata = {
        key: value
        for key, value in document.metadata.items()
        if not (key in _VERDICT_KEYS and _is_verdict_value(value))
    }
    described = [metadata] if is_identifier(document.id) else [metadata, document.id]
    descriptions = (piece for data in described if data for piece in data_pieces(data, Channel.DOCUMENT, source))
    return [Piece(document.page_content, Channel.DOCUMENT, source), *descriptions]


def _is_verdict_value(value: Any) -> bool:
    """Return whether the guard could have written a metadata value. Some stores return numbers as strings."""
    text = str(value) if isinstance(value, str | int | float) else ""
    return text in _VERDICT_WORDS or is_digest(text) or _NUMBER.fullmatch(text) is not None
