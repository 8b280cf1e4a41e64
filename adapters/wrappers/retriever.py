"""A guarded retriever."""

from typing import Any

from langchain_core.callbacks import CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig
from pydantic import InstanceOf

from ..callbacks import FallbackCallback
from ..documents import screen_documents
from ..screening import Options, RunScreening
from .base import AnyRunnable, SettingsWrapper


class GuardedRetriever(SettingsWrapper, BaseRetriever):
    """Returns copies of the documents that may pass."""

    original: Any
    """A retriever, perhaps configurable or with fallbacks."""
    guard_options: InstanceOf[Options]
    annotate: bool

    def invoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        screening = RunScreening(self.guard_options, config)
        with FallbackCallback(screening, screens_output=True):
            documents = self.original.invoke(input, config, **kwargs)
        return screening.run(screen_documents(screening, documents, annotate=self.annotate))

    async def ainvoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        screening = RunScreening(self.guard_options, config)
        with FallbackCallback(screening, screens_output=True):
            documents = await self.original.ainvoke(input, config, **kwargs)
        return await screening.arun(screen_documents(screening, documents, annotate=self.annotate))

    def configurable_fields(self, **fields: Any) -> Any:
        return self._guard_derived(self.original.configurable_fields(**fields))

    def _guard_derived(self, runnable: AnyRunnable) -> AnyRunnable:
        return GuardedRetriever(original=runnable, guard_options=self.guard_options, annotate=self.annotate)

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        return self.invoke(query, {"callbacks": run_manager.get_child()}, **kwargs)
