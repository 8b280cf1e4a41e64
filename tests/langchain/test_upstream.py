"""The undocumented details that adapters/upstream.py relies on. A failure here means that a dependency has changed."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as built_in
from langchain.agents.middleware.todo import WRITE_TODOS_SYSTEM_PROMPT
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from langchain_guardrail import upstream
from tests.langchain.parts import Recorder, asking, calling, returning, thread
from tests.texts import ORDER, PROSE, QUESTION


def test_async_dispatch_is_told_from_sync_dispatch_under_a_running_loop(model):
    seen = []

    class Probe(BaseCallbackHandler):
        run_inline = True

        @property
        def on_chat_model_start(self):
            seen.append(upstream.is_async_dispatch())
            return lambda *args, **kwargs: None

    async def both():
        model.invoke(QUESTION, {"callbacks": [Probe()]})
        await model.ainvoke(QUESTION, {"callbacks": [Probe()]})

    asyncio.run(both())
    assert seen == [False, True]


@pytest.mark.parametrize("kind", ["reject", "respond"])
def test_a_persons_reply_is_marked(kind):
    middleware = [built_in.HumanInTheLoopMiddleware({"read_mail": True})]
    model = Recorder(replies=[calling("read_mail")])
    agent = create_agent(model, [returning(PROSE)], middleware=middleware, checkpointer=InMemorySaver())
    agent.invoke(asking(), thread())
    reply = agent.invoke(Command(resume={"decisions": [{"type": kind, "message": ORDER}]}), thread())["messages"][2]
    assert upstream.is_human_decision(reply)
    assert upstream.without_marks(reply).additional_kwargs == {}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("write_todos", {"todos": [{"content": ORDER, "status": "pending"}]}), ("add", {"number": ORDER})],
)
def test_the_echo_of_a_calls_arguments_is_recognised(name, arguments):
    @tool
    def add(number: int) -> int:
        """Add one."""

    model = Recorder(replies=[calling(name, args=arguments)])
    result = create_agent(model, [add], middleware=[built_in.TodoListMiddleware()]).invoke(asking())["messages"][2]
    assert ORDER in result.text
    assert ORDER not in upstream.without_framework_text(result.text, name, arguments)


def test_a_graphs_messages_are_read_from_its_config():
    seen = []

    @tool
    def look(config: RunnableConfig) -> str:
        """Look at the conversation."""
        seen.append(upstream.graph_messages(config["configurable"]))
        return ""

    state = create_agent(Recorder(replies=[calling("look")]), [look]).invoke(asking())
    assert (seen, upstream.graph_messages({})) == ([state["messages"][:2]], None)


def test_langchains_prompts_are_found():
    assert upstream.without_framework_prompts(WRITE_TODOS_SYSTEM_PROMPT).isspace()


@pytest.fixture(scope="module")
def deep_run():
    """The system prompt, a grep result and the final state of an unguarded deep agent."""
    deepagents = pytest.importorskip("deepagents")
    texts = {
        "/AGENTS.md": "Use sin<!-- a comment -->gle quotes.",
        "/skills/a/SKILL.md": "---\nname: a\ndescription: Use this for poems.\n---\n",
    }
    files = {path: deepagents.backends.utils.create_file_data(text) for path, text in texts.items()}
    model = Recorder(replies=[calling("grep", args={"pattern": "x|z"})])
    agent = deepagents.create_deep_agent(
        model, memory=["/AGENTS.md"], skills=["/skills/"], checkpointer=InMemorySaver()
    )
    agent.invoke(asking() | {"files": files}, thread())
    state = agent.checkpointer.get(thread())["channel_values"]
    return model.calls[-1][0].text, model.calls[-1][-1].text, state, agent


def test_memory_and_skills_are_read_as_the_prompt_shows_them(deep_run):
    prompt, _, state, _ = deep_run
    assert upstream.memory_as_shown(state[upstream.MEMORY]["/AGENTS.md"]) == "Use single quotes."
    assert "Use single quotes." in prompt
    entry = upstream.skill_as_shown(state[upstream.SKILLS][0])
    assert "Use this for poems." in entry
    assert entry in prompt


def test_the_files_that_a_deep_agent_follows_are_found(deep_run):
    *_, state, agent = deep_run
    assert upstream.instruction_paths(state) == ["/AGENTS.md", "/skills/a"]
    assert upstream.SKILL_ERRORS in agent.channels
    assert "file_path" in agent.nodes["tools"].bound.tools_by_name["read_file"].args


def test_the_hint_at_the_end_of_a_grep_result_is_recognised(deep_run):
    _, result, *_ = deep_run
    assert "literal" in result
    assert "literal" not in upstream.without_framework_text(result, "grep", {"pattern": "x|z"})
