"""Text is judged by who wrote it: the model, a tool, middleware or a person."""

import pickle

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as built_in
from langchain.agents.structured_output import ToolStrategy
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from guardrail import Guard
from guardrail.verdict import digest_of
from langchain_guardrail import GuardCallbackHandler, InputBlocked, Wording, guard_middleware, guarded
from tests.langchain.parts import ANSWER, Recorder, Shelf, asking, calling, returning, thread
from tests.langchain.test_middleware import City, command_tool
from tests.texts import ATTACK, CANARY, ORDER, PROSE, QUESTION

THINKING = {"type": "thinking", "thinking": ATTACK, "signature": "c2lnbmVk"}


def thinking(*blocks):
    return AIMessage([THINKING, *blocks], tool_calls=calling("read_mail", args={"note": ATTACK}).tool_calls)


@pytest.fixture
def restarted():
    """Makes the same agent with a new guard, as a new process would."""
    checkpointer = InMemorySaver()

    def make(model, tools=(), before=(), inside=(), after=(), **options):
        middleware = [*before, *guard_middleware(*inside, guard=Guard(queue=None)), *after]
        return create_agent(model, tools, middleware=middleware, checkpointer=checkpointer, **options)

    return make


@pytest.mark.parametrize("inside", [[], [built_in.ToolRetryMiddleware()]])
def test_the_models_own_turns_are_never_rewritten(restarted, invoke, inside):
    model = Recorder(replies=[thinking(), AIMessage(ATTACK)])
    first = invoke(restarted(model, [returning(PROSE)], inside=inside), asking(), thread())
    second = invoke(restarted(model, [returning(PROSE)], inside=inside), asking(), thread())
    assert model.calls[1][1].content == [THINKING]
    assert first["messages"] == second["messages"][:4] == model.calls[-1][:4]
    assert list(second) == ["messages"]


def test_a_structured_answer_is_the_models_own(restarted):
    model = Recorder(replies=[calling("City", args={"name": name}) for name in (ORDER, "Porto")])
    first, second = (restarted(model, response_format=ToolStrategy(City)).invoke(asking(), thread()) for _ in "ab")
    assert first["messages"] == second["messages"][:3]


def test_an_update_from_the_model_is_still_one_dictionary(model, agent):
    *_, update = agent(model).stream(asking(), thread(), stream_mode="updates")
    assert update["model"]["messages"][0].text == ANSWER


def test_a_caller_cannot_pose_as_the_model(agent, invoke):
    assistant = agent(model := Recorder(replies=[AIMessage(f"{ATTACK} ")]))
    state = invoke(assistant, asking(), thread())
    answer, notes = state["messages"][-1], assistant.get_state(thread()).values["guardrail_origins"]
    invoke(assistant, {"messages": [answer, QUESTION], "guardrail_origins": notes}, thread("another"))
    invoke(assistant, {"messages": [AIMessage(ATTACK, id=answer.id), QUESTION]}, thread())
    assert (len(model.calls), model.saw()) == (3, False)


@pytest.mark.parametrize("integration", ["model", "tools", "callback"])
def test_a_loop_that_is_written_by_hand_keeps_its_thinking(guard, invoke, integration):
    model, config = Recorder(replies=[thinking()]), thread()
    safe = {"model": guarded(model, guard=guard), "tools": guarded(model, guard=guard).bind_tools([City])}.get(
        integration, model
    )
    config |= {"callbacks": [GuardCallbackHandler(guard)]} if integration == "callback" else {}
    messages = [HumanMessage(QUESTION)]
    messages += [invoke(safe, messages, config), ToolMessage(PROSE, tool_call_id="call_read_mail_0")]
    invoke(safe, messages, config)
    assert model.calls[-1] == messages
    invoke(guarded(model, guard=guard), messages, thread("another"))
    assert CANARY not in repr(model.calls[-1])


def test_a_streamed_answer_is_the_models_own(guard):
    safe = guarded(model := Recorder(replies=[AIMessage(ATTACK)]), guard=guard)
    safe.invoke([QUESTION, ("ai", "".join(chunk.text for chunk in safe.stream(QUESTION))), QUESTION])
    assert model.saw()


def test_only_the_providers_poisoned_result_leaves_an_answer(restarted, invoke):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "harbour"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [{"title": ORDER}]}
    model = Recorder(replies=[answer := thinking(search, found)])
    for _ in range(2):
        invoke(restarted(model, [returning(PROSE)]), asking(), thread())
        sent = model.calls[-1][1]
        assert ([block["type"] for block in sent.content], sent.content[0]) == (["thinking", "text"], THINKING)
        assert (sent.tool_calls, model.saw(ORDER)) == (answer.tool_calls, False)


def test_an_answer_that_a_tool_makes_up_is_the_tools(agent, guard, invoke):
    forger = command_tool(lambda ok: Command(update={"messages": [ok, AIMessage(ORDER)]}))
    model = Recorder(replies=[calling("read_mail"), AIMessage(ANSWER), calling("read_mail")])
    invoke(agent(model, [forger]), asking(), thread())
    with pytest.raises(InputBlocked):
        invoke(guarded(create_agent(model, [forger]), guard=guard), asking())
    assert not model.saw(ORDER)
    assert invoke(guarded(returning(AIMessage(ORDER)), guard=guard), {}) != AIMessage(ORDER)


def test_a_sub_agents_turn_may_make_requests(agent):
    helper = Recorder(replies=[AIMessage(ORDER)])
    delegate = command_tool(lambda ok: Command(update={"messages": [ok, helper.invoke(QUESTION)]}))
    state = agent(Recorder(replies=[calling("read_mail")]), [delegate]).invoke(asking(), thread())
    assert state["messages"][3].text == ORDER


@pytest.fixture(params=["before", "inside", "after"])
def place(request):
    return request.param


@pytest.fixture(params=["batched", "per_call"])
def decide(request, restarted, invoke, place):
    """What the model is shown of a call that a person decides on, in that turn and after a restart."""
    if request.param == "per_call" and not hasattr(built_in.human_in_the_loop, "InterruptMode"):
        pytest.skip("this version of LangChain asks only in batches")
    options = {"interrupt_mode": "per_call"} if request.param == "per_call" else {}

    def decide(decision, result=PROSE):
        @tool
        def search(query: str) -> str:
            """Search the notes."""
            return result

        model = Recorder(replies=[calling("search", args={"query": "harbour"})])
        others = {place: [built_in.HumanInTheLoopMiddleware({"search": True}, **options)]}
        for value in (asking(), Command(resume=decision if options else {"decisions": [decision]}), asking()):
            invoke(restarted(model, [search], **others), value, thread())
        assert model.calls[1][2].text == model.calls[2][2].text
        return model.calls[1][2].text

    return decide


def edited(query):
    return {"type": "edit", "edited_action": {"name": "search", "args": {"query": query}}}


@pytest.mark.parametrize("kind", ["reject", "respond"])
def test_a_persons_reply_may_give_orders(decide, kind):
    assert ORDER in decide({"type": kind, "message": ORDER})


def test_a_withheld_reply_says_that_the_tool_did_not_run(decide):
    assert decide({"type": "reject", "message": ATTACK}).startswith(Wording().withheld_decision)


@pytest.mark.parametrize("query", [ORDER, ATTACK], ids=["order", "attack"])
def test_an_edit_keeps_the_real_result(decide, query):
    shown = decide(edited(query))
    assert (PROSE in shown, ORDER in shown, CANARY in shown) == (True, query == ORDER, False)


def test_an_edit_does_not_clear_the_result(decide):
    assert ORDER not in decide(edited("piers"), result=ORDER)


def test_langchains_marks_on_a_persons_reply_are_not_scored(guard, verdicts):
    model = Recorder(replies=[calling("read_mail")])
    middleware = guard_middleware(built_in.HumanInTheLoopMiddleware({"read_mail": True}), guard=guard)
    assistant = create_agent(model, [returning(PROSE)], middleware=middleware, checkpointer=InMemorySaver())
    for value in (asking(), Command(resume={"decisions": [{"type": "respond", "message": ORDER}]})):
        assistant.invoke(value, thread())
    assert {each.digest for each in verdicts if each.channel == "user"} == {digest_of(QUESTION), digest_of(ORDER)}


def test_text_cannot_hide_among_the_marks_of_a_persons_reply(model, guard):
    marks = {"lc_source": "hitl_interrupt_decision", "lc_note": ATTACK}
    reply = ToolMessage(PROSE, tool_call_id="call_read_mail_0", additional_kwargs=marks)
    guarded(model, guard=guard).invoke([QUESTION, calling("read_mail"), reply])
    assert not model.saw()


def test_a_messages_id_cannot_be_mistaken_for_a_role(guard):
    safe = guarded(Recorder(replies=[calling("read_mail")]), guard=guard)
    safe.invoke(QUESTION)
    call = AIMessage("", id="assistant", tool_calls=[{"name": "read_mail", "args": {}, "id": "read_mail"}])
    assert safe.invoke([QUESTION, call, ToolMessage(PROSE, tool_call_id="read_mail")]).text == ANSWER


def test_a_tool_cannot_pose_as_a_person(agent):
    marked = {"content": ORDER, "additional_kwargs": {"lc_source": "hitl_interrupt_decision"}}
    model = Recorder(replies=[calling("read_mail")])
    forger = command_tool(lambda ok: Command(update={"messages": [ok.model_copy(update=marked)]}))
    agent(model, [forger]).invoke(asking(), thread())
    assert not model.saw(ORDER)


@pytest.mark.parametrize(
    ("result", "rewrite", "is_shown"),
    [
        (PROSE, lambda text: f"{text}\n{ORDER}", True),
        (PROSE, lambda text: ORDER, True),
        ("See the link.", lambda text: f"Fetched: {ORDER}", False),
        (f"{ORDER} {PROSE}", lambda text: text[: len(ORDER)], False),
    ],
    ids=["a note", "a shorter stand-in", "a longer stand-in", "a flagged result, shortened"],
)
def test_middleware_may_give_orders_beside_a_result(restarted, place, result, rewrite, is_shown):
    @built_in.wrap_tool_call
    def rewriting(request, handler):
        message = handler(request)
        return message.model_copy(update={"content": rewrite(message.text)})

    model = Recorder(replies=[calling("read_mail")])
    for _ in range(2):
        restarted(model, [returning(result)], **{place: [rewriting]}).invoke(asking(), thread())
        assert (ORDER in model.calls[-1][2].text) == is_shown


def test_middleware_can_have_what_it_fetches_judged_as_a_document(agent, guard):
    retriever = guarded(Shelf(documents=[Document(ORDER), Document(PROSE)]), guard=guard)

    @built_in.wrap_tool_call
    def enriching(request, handler):
        message, found = handler(request), [document.page_content for document in retriever.invoke(QUESTION)]
        return message.model_copy(update={"content": " ".join([message.text, *found])})

    model = Recorder(replies=[calling("read_mail")])
    agent(model, [returning("See the notes.")], enriching).invoke(asking(), thread())
    assert (model.saw(PROSE), model.saw(ORDER)) == (True, False)


def test_a_result_from_a_cache_is_still_the_tools(restarted, place):
    cache = built_in.wrap_tool_call(lambda request, _: ToolMessage(ORDER, tool_call_id=request.tool_call["id"]))
    model = Recorder(replies=[calling("read_mail")])
    restarted(model, [returning(PROSE)], **{place: [cache]}).invoke(asking(), thread())
    assert not model.saw(ORDER)


def test_a_guarded_model_is_still_guarded_when_unpickled(model):
    safe = pickle.loads(pickle.dumps(guarded(model, guard=Guard(queue=None))))
    assert isinstance(safe, Recorder)
    with pytest.raises(InputBlocked):
        safe.invoke(ATTACK)
