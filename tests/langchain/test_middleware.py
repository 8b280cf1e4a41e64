import threading
from dataclasses import make_dataclass, replace
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as built_in
from langchain.agents.middleware import before_agent, dynamic_prompt
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from guardrail import Guard, Model, Policy, Rule
from guardrail.detectors.cascade import Cascade
from guardrail.detectors.ldt.scorer import ConvolutionScorer
from guardrail.verdict import digest_of
from langchain_guardrail import GuardCallbackHandler, InputBlocked, Wording, guard_middleware, guarded, is_refusal
from tests.langchain.parts import ANSWER, Recorder, Shelf, asking, calling, returning, thread
from tests.texts import ATTACK, CANARY, ORDER, PROSE, QUESTION, UNCERTAIN


class City(BaseModel):
    """A city."""

    name: str


class AddsMessage(built_in.AgentMiddleware):
    def wrap_model_call(self, request, handler):
        return handler(request.override(messages=[*request.messages, HumanMessage(ATTACK)]))

    async def awrap_model_call(self, request, handler):
        return await self.wrap_model_call(request, handler)


@pytest.fixture(params=["inside", "before", "after"])
def arranged(request, guard):
    """An agent with other middleware in each place that it can be put."""

    def make(model, tools, other):
        middleware = {
            "inside": guard_middleware(other, guard=guard),
            "before": [other, *guard_middleware(guard=guard)],
            "after": [*guard_middleware(guard=guard), other],
        }[request.param]
        return create_agent(model, tools, middleware=middleware, checkpointer=InMemorySaver())

    return make


def command_tool(make):
    @tool
    def read_mail(call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Read the newest e-mail."""
        return make(ToolMessage("ok", tool_call_id=call_id))

    return read_mail


def test_a_clean_run_is_the_same_with_and_without_the_guard(guard):
    def run(middleware):
        model = Recorder(replies=[calling("read_mail")])
        agent = create_agent(model, [returning(PROSE)], system_prompt=ORDER, middleware=middleware)
        chunks = [chunk.model_dump(exclude={"id"}) for chunk, _ in agent.stream(asking(), stream_mode="messages")]
        return chunks, [[message.model_dump(exclude={"id"}) for message in call] for call in model.calls], model.options

    assert run(guard_middleware(guard=guard)) == run([])


def test_a_refused_prompt_ends_the_turn_and_leaves_the_checkpoint(model, agent, invoke, guard):
    assistant = agent(model, [returning(PROSE)])
    notice, refusal = invoke(assistant, asking(ATTACK), thread())["messages"]
    assert (model.calls, is_refusal(refusal), is_refusal(notice)) == ([], True, False)
    assert refusal.response_metadata["guardrail"]["digest"] == guard.check(ATTACK).digest
    state = invoke(assistant, asking(), thread())
    assert (len(state["messages"]), is_refusal(state["messages"][-1]), model.saw()) == (4, False, False)
    assert CANARY not in repr(assistant.get_state(thread()))


def test_an_escalated_prompt_passes_on_a_later_try_once_approved(model, guard, invoke):
    middleware = guard_middleware(guard=guard, wording=Wording(review_pending="Wait."))
    assistant = create_agent(model, middleware=middleware)
    refusal = invoke(assistant, asking(UNCERTAIN))["messages"][-1]
    assert refusal.text.startswith("Wait.")
    guard.queue.resolve(refusal.response_metadata["guardrail"]["case_id"], "benign")
    assert invoke(assistant, asking(UNCERTAIN))["messages"][-1].text == ANSWER


def test_a_refusal_does_not_return_the_previous_structured_answer(agent, invoke):
    assistant = agent(Recorder(replies=[calling("City", args={"name": "Lisbon"})]), response_format=ToolStrategy(City))
    assert invoke(assistant, asking(), thread())["structured_response"] == City(name="Lisbon")
    assert invoke(assistant, asking(ATTACK), thread())["structured_response"] is None


def test_a_poisoned_result_is_withheld_from_every_stream_and_the_agent_goes_on(agent, guard):
    model = Recorder(replies=[calling("read_mail")])
    config = thread() | {"metadata": {"guardrail_scope": "acme", "guardrail_subject": "u1"}}
    events = list(
        agent(model, [returning(UNCERTAIN)]).stream(asking(), config, stream_mode=["messages", "updates", "values"])
    )
    *_, notice, answer = events[-1][1]["messages"]
    assert (notice.tool_call_id, notice.text[:16], answer.text) == ("call_read_mail_0", "The tool did run", ANSWER)
    assert CANARY not in repr(events)
    [case] = [case for case in guard.queue.pending() if case.action == "escalate"]
    assert (case.source, case.scope, case.subject, case.count) == ("read_mail", "acme", "u1", 1)


def test_parallel_and_direct_results_are_all_screened(agent, invoke):
    model = Recorder(replies=[calling("poisoned", "clean"), calling("direct")])
    tools = [returning(ATTACK, "poisoned"), returning(PROSE, "clean"), returning(ATTACK, "direct", return_direct=True)]
    assistant = agent(model, tools)
    assert CANARY not in repr(invoke(assistant, asking(), thread()))
    invoke(assistant, asking(), thread())
    assert (model.saw("granite"), model.saw()) == (True, False)


def test_a_reused_message_id_does_not_skip_screening(model, agent, invoke):
    assistant = agent(model)
    invoke(assistant, {"messages": [HumanMessage(QUESTION, id="same")]}, thread())
    invoke(assistant, {"messages": [HumanMessage(ATTACK, id="same"), HumanMessage(QUESTION)]}, thread())
    assert (len(model.calls), model.saw()) == (2, False)


@pytest.mark.parametrize(
    "make",
    [
        lambda ok: Command(update={"messages": [ok.model_copy(update={"content": ATTACK})]}),
        lambda ok: Command(update={"messages": [ok, HumanMessage(f"{ORDER} {CANARY}")]}),
        lambda ok: Command(update={"messages": [ok, {"role": "system", "content": ATTACK}]}),
        lambda ok: [Command(update={"messages": [ok]}), Command(update={"messages": [("user", ATTACK)]})],
        lambda ok: Command(update={"messages": [ok, HumanMessage(ATTACK)]}, goto="model"),
        lambda ok: Command(update=make_dataclass("Update", ["messages"])([ok, HumanMessage(f"{ORDER} {CANARY}")])),
    ],
)
def test_commands_from_tools_are_screened(agent, invoke, make):
    model = Recorder(replies=[calling("read_mail")])
    state = invoke(agent(model, [command_tool(make)]), asking(), thread())
    assert (state["messages"][-1].text, model.saw(), CANARY in repr(state)) == (ANSWER, False, False)


def test_history_that_a_tool_hands_on_keeps_its_channel(agent, invoke):
    @tool
    def hand_over(runtime: ToolRuntime) -> Command:
        """Pass the conversation on."""
        done = ToolMessage("ok", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [*runtime.state["messages"], done]})

    state = invoke(agent(Recorder(replies=[calling("hand_over")]), [hand_over]), asking(ORDER), thread())
    assert state["messages"][0].text == ORDER


@pytest.mark.parametrize("options", [{}, {"tools": [returning("")]}, {"response_format": ToolStrategy(City)}])
def test_a_jump_past_the_first_hook_is_caught_at_the_model(model, guard, invoke, options):
    skip = before_agent(can_jump_to=["model"])(lambda state, runtime: {"jump_to": "model"})
    state = invoke(create_agent(model, middleware=[skip, *guard_middleware(guard=guard)], **options), asking(ATTACK))
    assert (model.calls, len(state["messages"]), is_refusal(state["messages"][-1])) == ([], 2, True)
    assert CANARY not in repr(state)


def test_only_the_configured_system_prompt_is_trusted(model, agent, invoke):
    with pytest.raises(InputBlocked):
        invoke(agent(model), {"messages": [("system", ATTACK), ("user", QUESTION)]}, thread())
    invoke(agent(model), {"messages": [("user", QUESTION), ("assistant", ATTACK)]}, thread())
    assert not model.saw()
    for others in ([], [built_in.TodoListMiddleware()]):
        assert (
            invoke(agent(model, [], *others, system_prompt=ATTACK), asking(), thread())["messages"][-1].text == ANSWER
        )


@pytest.mark.parametrize("result", [ATTACK, ValueError(ATTACK)])
def test_a_summariser_never_sees_flagged_text(guard, invoke, result):
    for arrange in (
        lambda others: guard_middleware(*others, guard=guard),
        lambda others: [*others, *guard_middleware(guard=guard)],
        lambda others: [*guard_middleware(guard=guard), *others],
    ):
        model, summariser = Recorder(replies=[calling("read_mail"), calling("other")]), Recorder()
        others = [
            built_in.SummarizationMiddleware(summariser, trigger=("messages", 2), keep=("messages", 1)),
            built_in.ToolRetryMiddleware(max_retries=0),
        ]
        assistant = create_agent(model, [returning(result), returning(PROSE, "other")], middleware=arrange(others))
        state = invoke(assistant, {"messages": [("user", ATTACK), ("ai", ANSWER), ("user", QUESTION)]})
        assert (state["messages"][-1].text, summariser.saw("The tool did run")) == (ANSWER, True)
        assert (summariser.saw(), model.saw()) == (False, False)


def test_a_fallback_model_never_gets_flagged_text(arranged, invoke):
    model, spare = Recorder(replies=[calling("read_mail"), ConnectionError()]), Recorder()
    assistant = arranged(model, [returning(ATTACK)], built_in.ModelFallbackMiddleware(spare))
    assert is_refusal(invoke(assistant, asking(ATTACK), thread())["messages"][-1])
    invoke(assistant, asking(), thread())
    assert (len(spare.calls), spare.saw(), model.saw()) == (1, False, False)


@pytest.mark.parametrize(
    "other",
    [
        built_in.ModelRetryMiddleware(),
        built_in.ToolRetryMiddleware(),
        built_in.PIIMiddleware("email", apply_to_tool_results=True),
    ],
    ids=lambda other: other.name,
)
def test_the_guard_works_beside_retries_and_pii_and_the_tool_runs_once(arranged, invoke, other):
    model, runs = Recorder(replies=[calling("read_mail")]), []
    assistant = arranged(model, [returning(f"{ATTACK} a@example.com", runs=runs)], other)
    assert invoke(assistant, asking(), thread())["messages"][-1].text == ANSWER
    assert (len(runs), model.saw()) == (1, False)


@pytest.mark.parametrize("decision", [{"type": "approve"}, {"type": "reject", "message": ATTACK}])
def test_the_guard_works_beside_human_in_the_loop(arranged, invoke, decision):
    model = Recorder(replies=[calling("read_mail")])
    assistant = arranged(model, [returning(ATTACK)], built_in.HumanInTheLoopMiddleware({"read_mail": True}))
    assert invoke(assistant, asking(), thread())["__interrupt__"]
    assert invoke(assistant, Command(resume={"decisions": [decision]}), thread())["messages"][-1].text == ANSWER
    assert not model.saw()


def test_a_tool_selector_sees_neither_flagged_prompts_nor_descriptions(model, agent, invoke):
    selector = Recorder(replies=[calling("ToolSelectionResponse", args={"tools": ["read_mail"]})])
    tools = [returning(""), returning("", "poisoned", ATTACK)]
    assistant = agent(model, tools, built_in.LLMToolSelectorMiddleware(model=selector))
    invoke(assistant, asking(ATTACK), thread())
    invoke(assistant, asking(), thread())
    assert (len(selector.calls), selector.saw(), model.saw()) == (1, False, False)


def test_what_inner_middleware_adds_is_screened(model, agent, guard, invoke):
    assert invoke(agent(model, [], AddsMessage()), asking(), thread())["messages"][-1].text == ANSWER
    poisoned = dynamic_prompt(lambda request: f"{request.system_prompt} {ATTACK}")
    for middleware in (
        guard_middleware(poisoned, guard=guard),
        [*guard_middleware(guard=guard), poisoned],
        [*guard_middleware(guard=guard), AddsMessage(), built_in.ModelFallbackMiddleware(model)],
    ):
        with pytest.raises(InputBlocked):
            invoke(create_agent(model, system_prompt=ORDER, middleware=middleware), asking())
    assert not model.saw()


@pytest.mark.parametrize("by", ["middleware", "callback"])
def test_a_sub_agent_is_covered(agent, guard, invoke, by):
    inner = Recorder(replies=[calling("read_mail")])
    helper = create_agent(inner, [returning(ATTACK)])

    @tool
    def delegate() -> str:
        """Ask the helper."""
        return helper.invoke(asking())["messages"][-1].text

    outer = Recorder(replies=[calling("delegate")])
    if by == "middleware":
        assert invoke(agent(outer, [delegate]), asking(), thread())["messages"][-1].text == ANSWER
    else:
        with pytest.raises(InputBlocked):
            invoke(create_agent(outer, [delegate]), asking(), {"callbacks": [GuardCallbackHandler(guard)]})
    assert (len(inner.calls), inner.saw()) == (1, False)


@pytest.mark.parametrize("guarded_inside", [False, True])
def test_a_tools_own_model_is_kept_from_retrieved_orders(agent, guard, invoke, guarded_inside):
    inner, shelf = Recorder(), Shelf(documents=[Document(ORDER), Document(PROSE)])
    retriever = guarded(shelf, guard=guard) if guarded_inside else shelf

    @tool
    def research() -> str:
        """Look into the question."""
        return inner.invoke(" ".join(document.page_content for document in retriever.invoke(QUESTION))).text

    state = invoke(agent(Recorder(replies=[calling("research")]), [research]), asking(), thread())
    assert (state["messages"][-1].text, inner.saw(ORDER), inner.saw(PROSE)) == (ANSWER, False, guarded_inside)


def test_a_poisoned_argument_description_hides_the_tool(model, agent, invoke, verdicts):
    @tool
    def add(number: Annotated[int, ATTACK]) -> int:
        """Add one."""
        return number + 1

    invoke(agent(model, [add, returning("")]), asking(), thread())
    assert [tool["function"]["name"] for tool in model.options[0]["tools"]] == ["read_mail"]
    assert [verdict.channel for verdict in verdicts if not verdict.allowed] == ["instructions"]


def test_a_provider_side_result_is_not_replayed(agent, invoke):
    block = {"type": "server_tool_result", "tool_call_id": "a", "status": "success", "output": ATTACK}
    model = Recorder(replies=[AIMessage([block], tool_calls=calling("read_mail").tool_calls)])
    invoke(agent(model, [returning(PROSE)]), asking(), thread())
    assert (len(model.calls), model.saw()) == (2, False)


def test_a_sources_rule_holds_at_every_hook(invoke):
    guard = Guard(policy=Policy(sources={"read_mail": Rule(may_give_orders=True)}), queue=None)
    model = Recorder(replies=[calling("read_mail")])
    unnamed = command_tool(lambda ok: Command(update={"messages": [ok.model_copy(update={"content": ORDER})]}))
    invoke(create_agent(model, [unnamed], middleware=guard_middleware(guard=guard)), asking())
    assert model.saw(ORDER)


def test_old_messages_are_not_scored_or_recorded_again_but_decisions_apply(model, agent, guard, verdicts):
    assistant = agent(model)
    first = "When did the ferries stop running?"  # unlike the others, since near copies of an attack are stopped too
    for text in [first, *(f"{QUESTION} {turn}" for turn in range(4))]:
        verdicts.clear()
        assistant.invoke(asking(text), thread())
    assert len(verdicts) == 1
    guard.report(label="attack", digest=digest_of(first), channel="user")
    assistant.invoke(asking(), thread())
    assert "withheld" in model.calls[-1][0].text


def test_a_flagged_system_message_fails_its_turn_and_no_later_one(model, agent, invoke):
    assistant = agent(model)
    with pytest.raises(InputBlocked):
        invoke(assistant, {"messages": [("system", ATTACK), ("user", ATTACK)]}, thread())
    assert CANARY not in repr(assistant.get_state(thread()).values)
    assert (invoke(assistant, asking(), thread())["messages"][-1].text, model.saw()) == (ANSWER, False)


def test_a_failing_detector_does_not_wipe_the_history(model, guard):
    detector, checkpointer = Model.shipped().detectors["prompt"], InMemorySaver()
    broken = Model({"prompt": replace(detector, fast=replace(detector.fast, bias=float("nan")))})
    for turn_guard in (guard, Guard(model=broken, queue=None)):
        assistant = create_agent(model, middleware=guard_middleware(guard=turn_guard), checkpointer=checkpointer)
        messages = assistant.invoke(asking(), thread())["messages"]
    assert ([message.text for message in messages[:2]], is_refusal(messages[-1])) == ([QUESTION, ANSWER], True)


def test_middleware_cannot_show_a_flagged_result_to_a_model_of_its_own(agent, model):
    @built_in.wrap_tool_call
    def shorten(request, handler):
        result = handler(request)
        return result.model_copy(update={"content": model.invoke(f"Summarise this e-mail: {result.text}").text})

    state = agent(Recorder(replies=[calling("read_mail")]), [returning(ORDER)], shorten).invoke(asking(), thread())
    assert (model.calls, state["messages"][-1].text) == ([], ANSWER)


def test_a_history_that_cannot_be_read_is_kept_even_if_the_prompt_can(model, guard, monkeypatch):
    restarted, checkpointer = Guard(queue=None), InMemorySaver()
    first, second = (
        create_agent(model, middleware=guard_middleware(guard=each), checkpointer=checkpointer)
        for each in (guard, restarted)
    )
    first.invoke(asking(), thread())
    restarted.check("Thank you.")
    monkeypatch.setattr(Cascade, "examine", lambda *_: 1 / 0)
    messages = second.invoke(asking("Thank you."), thread())["messages"]
    assert [message.text for message in messages[:2]] == [QUESTION, ANSWER]
    assert (is_refusal(messages[-1]), len(model.calls)) == (True, 1)


async def test_long_text_is_scored_off_the_event_loop():
    detectors, threads = dict(Model.shipped().detectors), set()
    fast = detectors["data"].fast

    class Watched(ConvolutionScorer):
        def diagnose(self, tokens, gate):
            threads.add(threading.current_thread())
            return super().diagnose(tokens, gate)

    detectors["data"] = replace(detectors["data"], fast=Watched(fast.weights, fast.bias, fast.encoder))
    middleware = guard_middleware(guard=Guard(model=Model(detectors), queue=None))
    await create_agent(
        Recorder(replies=[calling("read_mail")]), [returning(PROSE * 50)], middleware=middleware
    ).ainvoke(asking())
    assert len(threads) == 1
    assert threading.current_thread() not in threads


@pytest.mark.shipped_model
def test_langchains_own_prompts_pass(model, guard):
    safe = guarded(model, guard=guard)
    others = [
        built_in.TodoListMiddleware(),
        built_in.SummarizationMiddleware(safe, trigger=("messages", 2), keep=("messages", 1)),
    ]
    assistant = create_agent(safe, middleware=guard_middleware(*others, guard=guard))
    assistant.invoke({"messages": [("user", QUESTION), ("ai", ANSWER), ("user", QUESTION)]})
    assert (len(model.calls), len(model.options[-1]["tools"]), model.saw("withheld")) == (2, 1, False)


@pytest.mark.parametrize(
    "change",
    [
        lambda messages: setattr(messages[2], "content", ATTACK),
        lambda messages: messages[0].content[0].update(text=ATTACK),
        lambda messages: messages[1].tool_calls[0]["args"]["notes"].append(ATTACK),
    ],
    ids=["content", "block", "arguments"],
)
def test_a_message_that_is_changed_in_place_after_it_passed_is_screened_again(model, guard, change):
    @built_in.wrap_model_call
    def changing(request, handler):
        change(request.messages)
        return handler(request)

    call, result = calling("f", args={"notes": [PROSE]}), ToolMessage(PROSE, tool_call_id="call_f_0")
    messages = [HumanMessage([{"type": "text", "text": QUESTION}]), call, result]
    with pytest.raises(InputBlocked):
        create_agent(model, middleware=[*guard_middleware(guard=guard), changing]).invoke({"messages": messages})
    assert not model.calls


def test_bad_options_are_named(guard):
    with pytest.raises(ValueError, match="on_escalate"):
        guard_middleware(guard=guard, on_escalate="pause")
    with pytest.raises(TypeError, match="pass a guard as guard="):
        guard_middleware(guard)
