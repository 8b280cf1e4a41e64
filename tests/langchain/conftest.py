import asyncio

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from langchain_guardrail import guard_middleware
from tests.langchain.parts import Recorder


@pytest.fixture
def model():
    return Recorder()


@pytest.fixture
def agent(guard):
    def make(model, tools=(), *others, **options):
        middleware = guard_middleware(*others, guard=guard)
        return create_agent(model, tools, middleware=middleware, checkpointer=InMemorySaver(), **options)

    return make


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    """Invokes a runnable, once through `invoke` and once through `ainvoke`."""
    if request.param == "sync":
        return lambda runnable, *args, **kwargs: runnable.invoke(*args, **kwargs)
    return lambda runnable, *args, **kwargs: asyncio.run(runnable.ainvoke(*args, **kwargs))


async def _collect(chunks):
    return [chunk async for chunk in chunks]


WAYS = {
    "invoke": lambda runnable, value, config: runnable.invoke(value, config),
    "batch": lambda runnable, value, config: runnable.batch([value, value], config),
    "stream": lambda runnable, value, config: list(runnable.stream(value, config)),
    "ainvoke": lambda runnable, value, config: asyncio.run(runnable.ainvoke(value, config)),
    "abatch": lambda runnable, value, config: asyncio.run(runnable.abatch([value, value], config)),
    "astream": lambda runnable, value, config: asyncio.run(_collect(runnable.astream(value, config))),
    "events": lambda runnable, value, config: [
        (event["event"], event["name"]) for event in asyncio.run(_collect(runnable.astream_events(value, config)))
    ],
}


@pytest.fixture(params=WAYS)
def call(request):
    """Calls a runnable in each of the ways that there are."""
    return lambda runnable, value, config=None: WAYS[request.param](runnable, value, config)
