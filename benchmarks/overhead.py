"""What each integration adds to a call, beyond `Guard.check` itself.

python benchmarks/overhead.py
"""

import asyncio
import itertools
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, hook_config
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from guardrail import Guard
from guardrail.conversation import check_messages
from langchain_guardrail import GuardCallbackHandler, guard_middleware, guarded

guard = Guard(queue=None)
numbers = itertools.count()
loop = asyncio.new_event_loop()
Call = Callable[[str], Any]


class FakeModel(FakeListChatModel):
    def bind_tools(self, tools: Any, **_: Any) -> Any:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])


class Echo(BaseRetriever):
    def _get_relevant_documents(self, query: str, **_: Any) -> list[Document]:
        return [Document(query)]


class EmptyHooks(AgentMiddleware):
    """The hooks that the guard needs, doing nothing: the part of its cost that is LangChain's."""

    @hook_config(can_jump_to=["end"])
    def before_agent(self, state: Any, runtime: Any) -> None:
        return None

    def wrap_model_call(self, request: Any, handler: Any) -> Any:
        return handler(request)

    def wrap_tool_call(self, request: Any, handler: Any) -> Any:
        return handler(request)


def asking(text: str) -> dict[str, Any]:
    return {"messages": [HumanMessage(text)]}


def new_text() -> str:
    """A text that is not in the guard's cache. It is benign on every channel."""
    return f"The ferry to the island left at noon with {next(numbers)} passengers on board."


def tool_turn() -> list[dict[str, Any]]:
    """Four messages for Chat Completions: a question, a tool call, its result and the answer."""
    call_id, function = f"call_{next(numbers)}", {"name": "echo", "arguments": json.dumps({"text": new_text()})}
    return [
        {"role": "user", "content": new_text()},
        {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": call_id, "content": new_text()},
        {"role": "assistant", "content": new_text()},
    ]


def compare(name: str, plain: Call, protected: Call, rounds: int = 1500) -> None:
    """Take turns, so that a change in the machine's speed affects both equally.

    Each text is scored beforehand, untimed, so the protected call finds its score in the cache.
    """
    seconds: dict[Call, list[float]] = {plain: [], protected: []}
    for turn in range(rounds):
        text = new_text()
        for channel in ("user", "tool"):
            guard.check(text, channel)
        for call in (plain, protected) if turn % 2 else (protected, plain):
            start = time.perf_counter()
            call(text)
            seconds[call].append(time.perf_counter() - start)
    base, total = (statistics.median(times) * 1e6 for times in seconds.values())
    share = f"{(total - base) / base:8.0%}" if base > 10 else ""
    print(f"{name:34}{base:10.0f}{total - base:10.0f}{share}")


def both_ways(name: str, plain: Any, protected: Any, shape: Call = str, config: Any = None) -> None:
    compare(name, lambda text: plain.invoke(shape(text)), lambda text: protected.invoke(shape(text), config))
    compare(
        f"{name}, async",
        lambda text: loop.run_until_complete(plain.ainvoke(shape(text))),
        lambda text: loop.run_until_complete(protected.ainvoke(shape(text), config)),
    )


def main() -> None:
    model = FakeModel(responses=["Thank you."])
    chain = ChatPromptTemplate(["{text}"]) | model | StrOutputParser()
    tool = StructuredTool.from_function(lambda text: text, name="echo", description="Return the text.")
    agent, guarded_agent = create_agent(model), create_agent(model, middleware=guard_middleware(guard=guard))

    print(f"{'median microseconds':34}{'unguarded':>10}{'added':>10}")
    both_ways("guarded(model)", model, guarded(model, guard=guard))
    both_ways("guarded(chain)", chain, guarded(chain, guard=guard))
    both_ways("guarded(retriever)", Echo(), guarded(Echo(), guard=guard))
    both_ways("guarded(tool)", tool, guarded(tool, guard=guard))
    both_ways("GuardCallbackHandler", model, model, config={"callbacks": [GuardCallbackHandler(guard)]})
    both_ways("guard_middleware()", agent, guarded_agent, asking)
    both_ways(
        "the same with a tool",
        create_agent(model, [tool]),
        create_agent(model, [tool], middleware=guard_middleware(guard=guard)),
        asking,
    )
    for length in (4, 500):
        history = [(HumanMessage, AIMessage)[index % 2](new_text(), id=str(index)) for index in range(length)]
        compare(
            f"the same, {length} old messages",
            lambda text, history=history: agent.invoke({"messages": [*history, HumanMessage(text)]}),
            lambda text, history=history: guarded_agent.invoke({"messages": [*history, HumanMessage(text)]}),
            rounds=200,
        )
    hooked = create_agent(model, middleware=[EmptyHooks()])
    compare("the same hooks, empty", lambda text: agent.invoke(asking(text)), lambda text: hooked.invoke(asking(text)))
    for length in (4, 500):
        old = [message for _ in range(length // 4) for message in tool_turn()]
        compare(
            f"check_messages, {length} old messages",
            lambda text: None,
            lambda text, old=old: check_messages(guard, [*old, {"role": "user", "content": text}]),
            rounds=200,
        )


if __name__ == "__main__":
    main()
