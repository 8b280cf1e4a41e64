"""An agent's own arguments, when LangChain hands them back in a result or an error."""

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as built_in
from langchain.tools import ToolRuntime
from langchain_core.tools import tool

from langchain_guardrail import guard_middleware, guarded
from tests.langchain.parts import ANSWER, Recorder, asking, calling, returning, thread
from tests.texts import ATTACK, ORDER, QUESTION


def test_the_agents_own_to_do_list_is_not_taken_for_orders(agent, invoke):
    model = Recorder(replies=[calling("write_todos", args={"todos": [{"content": ORDER, "status": "pending"}]})])
    state = invoke(agent(model, [], built_in.TodoListMiddleware()), asking(), thread())
    assert ORDER in state["messages"][2].text


@pytest.mark.parametrize("result", [ORDER, f"Updated todo list to {[{'content': ORDER, 'status': 'pending'}]}"])
def test_a_tool_cannot_pose_as_the_to_do_list(agent, invoke, result):
    model = Recorder(replies=[calling("write_todos", args={"todos": []})])
    invoke(agent(model, [returning(result, "write_todos")]), asking(), thread())
    assert (len(model.calls), model.saw(ORDER)) == (2, False)


def test_a_model_is_told_what_was_wrong_with_its_arguments(agent, invoke):
    @tool
    def search(query: str, limit: int) -> str:
        """Search the notes."""

    model = Recorder(replies=[calling("search", args={"query": ORDER})])
    invoke(agent(model, [search]), asking(), thread())
    assert "limit: Field required" in model.calls[-1][-1].text


@pytest.mark.parametrize(
    "call",
    [
        calling("write_todos", args={"todos": [{"content": ATTACK, "status": "pending"}]}),
        calling("add", args={"a": ATTACK}),
    ],
)
def test_the_echo_of_flagged_arguments_that_a_caller_supplies_is_withheld_with_them(guard, invoke, call):
    @tool
    def add(a: int) -> int:
        """Add one."""

    model, middleware = Recorder(replies=[call]), [built_in.TodoListMiddleware(), *guard_middleware(guard=guard)]
    history = create_agent(model, [add], middleware=middleware[:1]).invoke(asking())["messages"]
    model.calls.clear()
    state = invoke(create_agent(model, [add], middleware=middleware), {"messages": [*history, ("user", QUESTION)]})
    assert (state["messages"][-1].text, model.saw()) == (ANSWER, False)


def test_a_model_is_told_of_its_wrong_arguments_beside_injected_ones_under_a_guarded_graph(guard):
    @tool
    def search(query: str, limit: int, runtime: ToolRuntime) -> str:
        """Search the notes."""

    model = Recorder(replies=[calling("search", args={"query": ORDER})])
    assert guarded(create_agent(model, [search]), guard=guard).invoke(asking())["messages"][-1].text == ANSWER
