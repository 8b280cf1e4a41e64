"""Treat retrieved documents: drop the flagged ones, or cut what is flagged in them."""

from collections.abc import Iterable

from langchain_core.documents import Document

from ..screening import Check, Flag, Screening, Steps
from ..walker import document_pieces
from ..walker.objects import STAMP_KEYS
from .redaction import redact


def treat_documents(screening: Screening, documents: Iterable[Document], *, stamp: bool) -> Steps[list[Document]]:
    """Copies of the documents that may pass, in order. With `stamp`, each has its verdict in its metadata."""
    kept = []
    for document in documents:
        if not isinstance(document, Document):
            given = type(documents).__name__
            raise TypeError(f"expected a list of Documents, got a {given} that yields {type(document).__name__}")
        content, *described = document_pieces(document)
        verdict = yield Check(content)
        flags = yield from screening.flags(described, new=False)
        if flags or not verdict.allowed:
            screening.withhold([content, *described])
        if flags:
            continue
        text = content.text if verdict.allowed else (yield from redact(screening, Flag(content, verdict)))
        if text is None:
            continue
        screening.admit([content._replace(text=text), *described])
        metadata = dict(document.metadata)
        if stamp and screening.screen.guard.policy.mode == "enforce":
            # Flat strings and numbers, which every vector store accepts.
            action = "allow" if verdict.allowed else "redact"
            metadata |= zip(STAMP_KEYS, (action, str(verdict.zone), verdict.distance, verdict.digest), strict=True)
        kept.append(document.model_copy(update={"page_content": text, "metadata": metadata}))
        if type(document) is Document:  # a template prints it whole, and all of that has been read
            screening.admit([content._replace(text=repr(kept[-1]))])
    return kept
