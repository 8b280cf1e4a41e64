"""A guarded retriever."""

from typing import Any

from langchain_core.callbacks import CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig
from pydantic import InstanceOf

from ..net import Net
from ..screening import Screen, Screening
from ..treatments.documents import treat_documents
from .base import AnyRunnable, SettingsWrapper


class GuardedRetriever(SettingsWrapper, BaseRetriever):
    """Returns copies of the documents that may pass."""

    original: Any
    """A retriever, perhaps configurable or with fallbacks."""
    screen: InstanceOf[Screen]
    stamp: bool

    def invoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        screening = Screening(self.screen, config)
        with Net(screening, treating=True):
            documents = self.original.invoke(input, config, **kwargs)
        return screening.run(treat_documents(screening, documents, stamp=self.stamp))

    async def ainvoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        screening = Screening(self.screen, config)
        with Net(screening, treating=True):
            documents = await self.original.ainvoke(input, config, **kwargs)
        return await screening.arun(treat_documents(screening, documents, stamp=self.stamp))

    def configurable_fields(self, **fields: Any) -> Any:
        return self._guard_derived(self.original.configurable_fields(**fields))

    def _guard_derived(self, runnable: AnyRunnable) -> AnyRunnable:
        return GuardedRetriever(original=runnable, screen=self.screen, stamp=self.stamp)

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        return self.invoke(query, {"callbacks": run_manager.get_child()}, **kwargs)
