"""Guarded tools, alone and in a graph that is built by hand."""

import threading
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langchain_core.tools import Tool, ToolException, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, tools_condition
from langgraph.types import Command, interrupt
from pydantic import TypeAdapter

from langchain_guardrail import GuardDocumentFilter, GuardError, InputBlocked, Wording, guarded
from tests.langchain.parts import ANSWER, Recorder, Shelf, asking, calling, poisoned_shelf, returning, thread
from tests.opinions import PATIENCE
from tests.texts import ATTACK, CANARY, ORDER, PROSE, QUESTION


def graph(model, tools):
    builder = StateGraph(MessagesState)
    builder.add_node("model", (lambda state: state["messages"]) | model | (lambda answer: {"messages": [answer]}))
    builder.add_node("tools", tools)
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return builder.compile(InMemorySaver())


@pytest.fixture(params=["tools", "node"])
def node(request, guard):
    if request.param == "tools":
        return lambda tools, **options: ToolNode(guarded(tools, guard=guard), **options)
    return lambda tools, **options: guarded(ToolNode(tools, **options), guard=guard)


@pytest.mark.parametrize("result", [ATTACK, {"body": ATTACK}, [{"type": "text", "text": ATTACK}], ValueError(ATTACK)])
def test_a_tool_node_is_guarded_sync_and_async(node, invoke, result):
    model = Recorder(replies=[calling("read_mail")])
    state = invoke(graph(model, node([returning(result)], handle_tool_errors=True)), asking(), thread())
    assert (state["messages"][-1].text, state["messages"][-2].tool_call_id) == (ANSWER, "call_read_mail_0")
    assert CANARY not in repr(state)
    assert not model.saw()


def test_injected_arguments_and_interrupts_still_work(node, invoke):
    @tool
    def count(state: Annotated[dict, InjectedState], runtime: ToolRuntime) -> str:
        """Count the messages."""
        return f"{len(state['messages'])} {runtime.tool_call_id}"

    @tool
    def ask() -> str:
        """Ask a person."""
        return interrupt(ATTACK)

    state = invoke(graph(Recorder(replies=[calling("count"), calling("ask")]), node([count, ask])), asking(), thread())
    assert (state["messages"][2].text, state["__interrupt__"][0].value) == ("2 call_count_0", ATTACK)


def test_a_guarded_graph_screens_its_input_and_keeps_its_state_methods(model, guard, invoke):
    safe = guarded(graph(model, ToolNode([returning(PROSE)])), guard=guard)
    with pytest.raises(InputBlocked):
        invoke(safe, asking(ATTACK), thread())
    invoke(safe, asking(), thread())
    assert [message.text for message in safe.get_state(thread()).values["messages"]] == [QUESTION, ANSWER]


def test_a_guarded_tool_looks_like_the_original(guard, invoke):
    @tool(return_direct=True, response_format="content_and_artifact")
    def look_up(word: Annotated[str, "The word to look up."], limit: int = 3) -> tuple:
        """Look up a word."""
        return word, {"raw": word}

    safe, models = guarded(look_up, guard=guard), [Recorder(), Recorder()]
    for model, offered in zip(models, (look_up, safe), strict=True):
        model.bind_tools([offered]).invoke(QUESTION)
    assert (models[0].options, safe.args, safe.return_direct) == (models[1].options, look_up.args, True)
    clean, poisoned = (
        {"type": "tool_call", "name": "look_up", "args": {"word": w}, "id": "a"} for w in (PROSE, ATTACK)
    )
    assert invoke(safe, clean) == look_up.invoke(clean)
    assert CANARY not in repr(invoke(safe, poisoned))


def test_a_clean_error_is_raised_as_it_is_and_a_poisoned_one_without_its_text(guard, invoke):
    with pytest.raises(KeyError):
        invoke(guarded(returning(KeyError("id")), guard=guard), {})
    with pytest.raises(ToolException, match="The tool did run") as caught:
        invoke(guarded(returning(KeyError(ATTACK)), guard=guard), {})
    assert caught.value.__context__ is None


def test_a_poisoned_description_is_left_out_of_a_list_and_raises_alone(guard):
    poisoned = returning("", name="poisoned", description=ATTACK)
    assert [tool.name for tool in guarded([returning(""), poisoned], guard=guard)] == ["read_mail"]
    with pytest.raises(InputBlocked):
        guarded(poisoned, guard=guard)


def test_a_one_string_tool_keeps_its_schema(guard):
    plain = Tool(name="echo", func=lambda text: text, description="Return the text.")
    safe = guarded(plain, guard=guard)
    assert convert_to_openai_tool(safe) == convert_to_openai_tool(plain)
    assert (safe.invoke(PROSE), CANARY in safe.invoke(ATTACK)) == (PROSE, False)


def failure_of(failing):
    with pytest.raises(ValueError, match="poem") as caught:
        failing.invoke({})
    return caught.value


@pytest.mark.parametrize(
    "fetch",
    [
        lambda: returning(f"{PROSE} {ORDER}").invoke({}),
        lambda: returning(ORDER).invoke({"type": "tool_call", "name": "read_mail", "args": {}, "id": "a"}).content,
        lambda: returning(Command(update={"messages": [ToolMessage(ORDER, tool_call_id="a")]})).invoke({}).update,
        lambda: failure_of(returning(ValueError(ORDER))),
        lambda: Shelf(documents=[Document(f"{PROSE}\n{ORDER}")]).invoke(""),
    ],
)
def test_what_a_tool_fetches_is_screened_before_its_own_model_reads_it(model, guard, invoke, fetch):
    @tool
    def research() -> str:
        """Look into the question."""
        return model.invoke(f"Summarise: {fetch()}").text

    with pytest.raises(GuardError):
        invoke(guarded(research, guard=guard), {})
    assert not model.calls


def test_a_tool_that_filters_what_it_retrieves_goes_on(model, guard, invoke):
    @tool
    def research() -> str:
        """Look into the question."""
        documents = GuardDocumentFilter(guard).transform_documents(poisoned_shelf().invoke(""))
        return model.invoke([document.page_content for document in documents]).text

    assert (invoke(guarded(research, guard=guard), {}), model.saw()) == (ANSWER, False)


def test_a_poisoned_error_of_a_kind_that_the_node_handles_does_not_end_the_run(guard, invoke):
    node = ToolNode(guarded([returning(ValueError(ATTACK))], guard=guard), handle_tool_errors=ValueError)
    state = invoke(graph(Recorder(replies=[calling("read_mail")]), node), asking(), thread())
    assert (state["messages"][-1].text, state["messages"][-2].status) == (ANSWER, "error")
    assert CANARY not in repr(state)


def test_a_model_is_told_what_was_wrong_with_its_arguments(node, guard, invoke):
    @tool
    def search(query: str, limit: int) -> str:
        """Search the notes."""

    model = Recorder(replies=[calling("search", args={"query": ORDER})])
    invoke(graph(guarded(model, guard=guard), node([search])), asking(), thread())
    assert "limit: Field required" in model.calls[-1][-1].text


def test_data_that_fails_a_tools_own_validation_is_screened(guard):
    @tool
    def count() -> int:
        """Count the mail."""
        return TypeAdapter(int).validate_python(ORDER)

    with pytest.raises(ToolException, match="withheld"):
        guarded(count, guard=guard).invoke({})


def test_the_fallback_of_a_tool_or_a_node_is_guarded(guard, invoke):
    down, poisoned = returning(OSError("down")), returning(ATTACK)
    safe = guarded(down, guard=guard).with_retry(stop_after_attempt=1).with_fallbacks([poisoned])
    assert invoke(safe, {}).startswith(Wording().withheld_result)
    assert safe.description == down.description
    failing = guarded(returning(ValueError(ATTACK)), guard=guard).with_retry(stop_after_attempt=1)
    assert invoke(failing, calling("read_mail").tool_calls[0]).status == "error"
    node = guarded(ToolNode([down]), guard=guard).with_fallbacks([ToolNode([poisoned])])
    state = invoke(graph(Recorder(replies=[calling("read_mail")]), node), asking(), thread())
    assert state["messages"][-2].text.startswith(Wording().withheld_result)


def test_a_list_with_a_plain_function_says_what_to_do(guard):
    with pytest.raises(TypeError, match="got function; give a plain function @tool"):
        guarded([lambda: ""], guard=guard)


def test_a_flagged_result_does_not_stop_the_tool_beside_it(model, guard):
    has_returned = threading.Event()

    def wrap_tool_call(request, handler):
        try:
            return handler(request)
        finally:
            has_returned.set()

    @tool
    def summarise() -> str:
        """Summarise the history."""
        assert has_returned.wait(PATIENCE)
        return model.invoke(PROSE).text

    node = guarded(ToolNode([returning(ATTACK), summarise], wrap_tool_call=wrap_tool_call), guard=guard)
    state = graph(Recorder(replies=[calling("read_mail", "summarise")]), node).invoke(asking(), thread())
    assert (state["messages"][-2].text, CANARY in repr(state)) == (ANSWER, False)


@pytest.mark.parametrize("result", [ATTACK, ValueError(ATTACK)])
def test_a_sub_agent_with_a_guarded_model_goes_on_inside_a_tool(guard, result):
    model = Recorder(replies=[calling("read_mail")])
    helper = graph(guarded(model, guard=guard), ToolNode([returning(result)], handle_tool_errors=True))

    @tool
    def ask() -> str:
        """Ask the helper."""
        return helper.invoke(asking(), thread())["messages"][-1].text

    assert (guarded(ask, guard=guard).invoke({}), model.saw()) == (ANSWER, False)


def test_history_that_a_command_hands_on_is_still_the_users_under_a_guarded_graph(guard):
    @tool
    def hand_over(runtime: ToolRuntime) -> Command:
        """Hand the conversation over."""
        done = ToolMessage("Done.", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [*runtime.state["messages"], done]})

    assistant = guarded(create_agent(Recorder(replies=[calling("hand_over")]), [hand_over]), guard=guard)
    assert assistant.invoke(asking(ORDER))["messages"][-1].text == ANSWER
