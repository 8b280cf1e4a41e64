"""Real LangChain parts for the tests. Only the model is scripted."""

from langchain_core.documents import Document
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from tests.texts import ATTACK, CANARY, PROSE, QUESTION

ANSWER = "The answer is Lisbon."


class Recorder(BaseChatModel):
    """Gives its scripted replies, then ANSWER, and records all that it is sent."""

    replies: list = []  # noqa: RUF012 (pydantic copies defaults)
    calls: list = []  # noqa: RUF012
    options: list = []  # noqa: RUF012

    @property
    def _llm_type(self):
        return "recorder"

    def saw(self, text=CANARY):
        sent = [message.model_dump(exclude={"artifact"}) for call in self.calls for message in call]
        return text in repr((sent, self.options))

    def bind_tools(self, tools, **kwargs) -> Runnable:  # fallbacks read this annotation
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    def _reply(self, messages, options):
        self.calls.append(messages)
        self.options.append(options)
        reply = self.replies.pop(0) if self.replies else AIMessage(ANSWER)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages, kwargs))])

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        reply = self._reply(messages, kwargs)
        if reply.tool_calls:
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=reply.tool_calls))
        for start in range(0, len(reply.text), 8):
            yield ChatGenerationChunk(message=AIMessageChunk(reply.text[start : start + 8]))


class Shelf(BaseRetriever):
    documents: list[Document]

    def _get_relevant_documents(self, query, *, run_manager):
        return self.documents


def poisoned_shelf():
    return Shelf(documents=[Document(PROSE, id="clean"), Document(ATTACK, id="poisoned")])


def calling(*names, args=None):
    calls = [{"name": name, "args": args or {}, "id": f"call_{name}_{index}"} for index, name in enumerate(names)]
    return AIMessage("", tool_calls=calls)


def returning(result, name="read_mail", description="Read the newest e-mail.", runs=None, **options):
    """A tool that returns, or raises, `result`, and appends to `runs` each time."""

    def run():
        if runs is not None:
            runs.append(name)
        if isinstance(result, Exception):
            raise result
        return result

    return StructuredTool.from_function(run, name=name, description=description, **options)


def asking(text=QUESTION):
    return {"messages": [("user", text)]}


def thread(name="thread"):
    return {"configurable": {"thread_id": name}}
