"""A guarded retriever."""

from typing import Any

from langchain_core.callbacks import CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig
from pydantic import InstanceOf

from ..screening import Screen, Screening, treated_by_caller
from ..treatments.documents import treat_documents
from .base import Wrapper


class GuardedRetriever(Wrapper, BaseRetriever):
    """Returns copies of the documents that may pass."""

    original: InstanceOf[BaseRetriever]
    screen: InstanceOf[Screen]
    stamp: bool

    def invoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        with treated_by_caller():
            documents = self.original.invoke(input, config, **kwargs)
        screening = Screening(self.screen, config)
        return screening.run(treat_documents(screening, documents, stamp=self.stamp))

    async def ainvoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        with treated_by_caller():
            documents = await self.original.ainvoke(input, config, **kwargs)
        screening = Screening(self.screen, config)
        return await screening.arun(treat_documents(screening, documents, stamp=self.stamp))

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        return self.invoke(query, {"callbacks": run_manager.get_child()}, **kwargs)
