import asyncio
import base64
import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import make_dataclass

import numpy as np
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.caches import InMemoryCache
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.documents import Document
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.runnables import ConfigurableField, RunnableGenerator, RunnableLambda, RunnableParallel
from langchain_core.runnables import RunnablePassthrough as Pass
from langchain_core.runnables.history import RunnableWithMessageHistory
from langchain_core.tools import ToolException
from pydantic import BaseModel

from guardrail import Guard, Policy
from langchain_guardrail import GuardCallbackHandler, GuardError, InputBlocked, ReviewPending, Wording, guarded
from tests.langchain.parts import ANSWER, Recorder, Shelf, asking, calling, poisoned_shelf, returning
from tests.texts import ATTACK, CANARY, ORDER, PROSE, QUESTION, UNCERTAIN

RAG_PROMPT = ChatPromptTemplate([("system", "Answer from these notes: {context}"), ("user", "{question}")])


class City(BaseModel):
    """A city."""

    name: str


def rag(retriever, model):
    return {"context": retriever, "question": Pass()} | RAG_PROMPT | model | StrOutputParser()


def test_every_way_of_calling_a_model_is_guarded(model, guard, call):
    with pytest.raises(InputBlocked):
        call(guarded(model, guard=guard), ATTACK)
    assert not model.calls


def test_every_way_of_calling_a_chain_is_guarded(model, guard, call):
    with pytest.raises(InputBlocked):
        call(guarded(RAG_PROMPT | model, guard=guard), {"context": PROSE, "question": ATTACK})
    assert not model.calls


def test_clean_input_gives_the_same_outputs_chunks_events_and_prompts(guard, call):
    shelf, plain, behind_chain, behind_model = Shelf(documents=[Document(PROSE)]), Recorder(), Recorder(), Recorder()
    expected = call(rag(shelf, plain), QUESTION)
    by_chain = call(guarded(rag(shelf, behind_chain), guard=guard), QUESTION)
    by_model = call(rag(shelf, guarded(behind_model, guard=guard)), QUESTION)
    # The events of parallel branches may interleave in any order.
    same = sorted if isinstance(expected, list) and isinstance(expected[0], tuple) else lambda outputs: outputs
    assert same(by_chain) == same(by_model) == same(expected)
    assert behind_chain.calls == behind_model.calls == plain.calls


def test_version_3_event_streams_and_generate_are_guarded(model, guard):
    async def read(prompt):
        return await (await safe.astream_events(prompt, version="v3"))

    safe = guarded(model, guard=guard)
    for ask in (
        lambda prompt: safe.stream_events(prompt, version="v3").output,
        lambda prompt: asyncio.run(read(prompt)),
        lambda prompt: safe.generate([[HumanMessage(prompt)]]).generations[0][0],
        lambda prompt: asyncio.run(safe.agenerate([[HumanMessage(prompt)]])).generations[0][0],
    ):
        assert ask(QUESTION).text == ANSWER
        with pytest.raises(InputBlocked):
            ask(ATTACK)
    assert not model.saw()


DERIVED = {
    "bind": lambda model: model.bind(stop=["end"]),
    "bind_tools": lambda model: model.bind_tools([City]),
    "structured": lambda model: model.with_structured_output(City),
    "config, then tools": lambda model: model.with_config(tags=["a"]).bind_tools([City]),
    "config, then structured": lambda model: model.with_config(tags=["a"]).with_structured_output(City),
    "retry": lambda model: model.with_retry(),
    "configurable": lambda model: model.configurable_fields(name=ConfigurableField("name")),
    "copied": copy.deepcopy,
    "mapped": lambda model: (lambda prompt: [prompt]) | model.map(),
}


@pytest.mark.parametrize("derive", DERIVED.values(), ids=DERIVED)
def test_what_is_derived_from_a_guarded_model_is_guarded(model, guard, invoke, derive):
    with pytest.raises(InputBlocked):
        invoke(derive(guarded(model, guard=guard)), ATTACK)
    assert not model.calls


def test_structured_output_the_cache_and_schemas_still_work(guard):
    model = Recorder(replies=[calling("City", args={"name": "Lisbon"})], cache=InMemoryCache())
    structured = guarded(model, guard=guard).with_structured_output(City)
    assert structured.invoke(QUESTION) == structured.invoke(QUESTION) == City(name="Lisbon")
    assert len(model.calls) == 1
    chain = RAG_PROMPT | model.configurable_fields(name=ConfigurableField("name"))
    safe = guarded(chain, guard=guard)
    assert safe.get_input_jsonschema() == chain.get_input_jsonschema()
    assert (safe.config_specs, safe.get_name()) == (chain.config_specs, chain.get_name())


def test_a_guarded_model_stays_guarded_in_an_agent_and_streams_each_token_once(guard):
    model = Recorder(replies=[calling("read_mail")])
    safe = guarded(model, guard=guard)
    agent = create_agent(
        safe, [returning(ATTACK)], middleware=[SummarizationMiddleware(safe, trigger=("messages", 99))]
    )
    chunks = [chunk for chunk, _ in agent.stream(asking(), stream_mode="messages") if isinstance(chunk, AIMessage)]
    assert ("".join(chunk.text for chunk in chunks), model.saw()) == (ANSWER, False)


@pytest.mark.parametrize(
    "combine",
    [
        lambda protect, primary, spare: protect(primary.with_fallbacks([spare])),
        lambda protect, primary, spare: protect(primary).with_fallbacks([spare]),
        lambda protect, primary, spare: protect(primary).bind_tools([City]).with_fallbacks([spare]),
        lambda protect, primary, spare: protect(primary.with_fallbacks([spare])).bind_tools([City]),
    ],
)
def test_blocked_text_never_goes_to_a_fallback(guard, invoke, combine):
    primary, spare = Recorder(replies=[ConnectionError()]), Recorder()
    safe = combine(lambda runnable: guarded(runnable, guard=guard), primary, spare)
    with pytest.raises(InputBlocked):
        invoke(safe, ATTACK)
    assert invoke(safe, QUESTION).text == ANSWER
    assert (primary.saw(), spare.saw(), len(spare.calls)) == (False, False, 1)


def test_an_inner_call_with_its_own_callbacks_or_thread_is_covered(model, guard, call):
    own_callbacks = RunnableLambda(lambda _: model.invoke(ATTACK, {"callbacks": []}))
    with pytest.raises(InputBlocked):
        call(guarded(own_callbacks, guard=guard), QUESTION)
    with ThreadPoolExecutor() as pool, pytest.raises(InputBlocked):
        pool.submit(guarded(model, guard=guard).invoke, ATTACK).result()
    assert not model.calls


def test_the_fallback_callback_is_gone_between_chunks_and_afterwards(model, guard):
    for _ in guarded(model | StrOutputParser(), guard=guard).stream(QUESTION):
        assert Recorder().invoke(ATTACK).text == ANSWER


def test_errors_hold_the_verdict_and_never_the_text(model, guard):
    with pytest.raises(GuardError) as caught:
        guarded(model, guard=guard).invoke(ATTACK)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.verdict == guard.check(ATTACK)
    assert error.verdict.digest in str(error)
    assert CANARY not in f"{error} {error!r} {error.args} {vars(error)}"


def test_streamed_input_is_read_whole(model, guard):
    def letters(_):
        yield from ATTACK

    with pytest.raises(InputBlocked):
        list((RunnableGenerator(letters) | guarded(Pass() | model, guard=guard)).stream(""))
    assert not model.calls


def test_no_parallel_branch_starts_before_the_check(model, guard, call):
    with pytest.raises(InputBlocked):
        call(guarded(RunnableParallel(one=model, other=model), guard=guard), ATTACK)
    assert not model.calls


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::PendingDeprecationWarning")
def test_stored_history_is_screened_on_every_call(model, guard, invoke):
    history = InMemoryChatMessageHistory(messages=[HumanMessage(ATTACK), AIMessage(ANSWER)])
    chat = RunnableWithMessageHistory(guarded(model, guard=guard), lambda: history)
    assert invoke(chat, QUESTION).text == ANSWER
    assert not model.saw()


@pytest.mark.parametrize("earlier", [[("user", ATTACK)], [{"role": "user", "content": ATTACK}, ("ai", ANSWER)]])
def test_an_earlier_turn_becomes_a_notice(model, guard, invoke, earlier):
    chain = ChatPromptTemplate([MessagesPlaceholder("history")]) | model
    safe = guarded(chain, guard=guard, wording=Wording(withheld_message="Gone."))
    invoke(safe, {"history": [*earlier, ("user", QUESTION)]})
    assert model.calls[0][0] == HumanMessage(f"Gone. [reference {guard.check(ATTACK).digest}]")


def test_a_system_message_is_an_error_and_may_give_orders(model, guard, invoke):
    safe = guarded(model, guard=guard)
    with pytest.raises(InputBlocked, match="channel instructions"):
        invoke(safe, [SystemMessage(ATTACK), HumanMessage(QUESTION), AIMessage(ANSWER), HumanMessage(QUESTION)])
    assert invoke(safe, [SystemMessage(ORDER), HumanMessage(QUESTION)]).text == ANSWER


def test_a_completion_model_is_guarded(guard, invoke):
    safe = guarded(FakeListLLM(responses=["first", "second"]), guard=guard)
    with pytest.raises(InputBlocked):
        invoke(safe, ATTACK)
    assert invoke(safe, QUESTION) == "first"


def test_an_escalated_question_passes_after_one_approval(model, guard, invoke):
    prompt = ChatPromptTemplate(["Answer this briefly: {question}"])
    safe, config = guarded(prompt | model, guard=guard), {"metadata": {"guardrail_scope": "acme"}}
    with pytest.raises(ReviewPending) as caught:
        invoke(safe, {"question": UNCERTAIN}, config)
    guard.queue.resolve(caught.value.case_id, "benign")
    assert invoke(safe, {"question": UNCERTAIN}, config).text == ANSWER
    with pytest.raises(ReviewPending):
        invoke(safe, {"question": UNCERTAIN}, {"metadata": {"guardrail_scope": "other"}})


def test_a_chain_drops_what_its_own_retriever_brings_in(model, guard, call):
    chain = rag(poisoned_shelf().with_config(tags=["a"]), model)
    call(guarded(chain, guard=guard), QUESTION)
    assert (model.saw("granite"), model.saw()) == (True, False)
    chain.invoke(QUESTION)
    assert model.saw(), "the original chain is left as it was"


def test_a_chain_withholds_what_its_own_tool_brings_in(model, guard, invoke):
    invoke(guarded(rag((lambda _: {}) | returning({"body": ATTACK}), model), guard=guard), QUESTION)
    assert (model.saw("The tool did run"), model.saw()) == (True, False)


@pytest.mark.parametrize(
    "hidden",
    [
        lambda question: Shelf(documents=[Document(ORDER)]).invoke(question),
        lambda _: returning(ORDER).invoke({}),
        lambda _: ATTACK,
    ],
    ids=["retriever", "tool", "plain function"],
)
def test_a_chain_stops_at_what_a_function_brings_in(model, guard, call, hidden):
    with pytest.raises(GuardError):
        call(guarded(rag(RunnableLambda(hidden), model), guard=guard), QUESTION)
    assert not model.calls


def test_guards_can_be_stacked(model, guard, invoke):
    chain = guarded(rag(guarded(poisoned_shelf(), guard=guard), guarded(model, guard=guard)), guard=guard)
    assert invoke(chain, QUESTION, {"callbacks": [GuardCallbackHandler(guard)]}) == ANSWER
    assert not model.saw()


def test_documents_in_the_input_are_filtered(model, guard, invoke):
    invoke(guarded(RAG_PROMPT | model, guard=guard), {"context": poisoned_shelf().documents, "question": QUESTION})
    assert (model.saw("granite"), model.saw()) == (True, False)


def test_a_poisoned_tool_is_not_offered(model, guard, invoke):
    poisoned, safe = returning("", name="poisoned", description=ATTACK), guarded(model, guard=guard)
    invoke(safe.bind_tools([returning(""), poisoned]), QUESTION)
    invoke(safe.bind_tools([poisoned], tool_choice="auto"), QUESTION)
    assert [tool["function"]["name"] for tool in model.options[0]["tools"]] == ["read_mail"]
    assert model.options[1] == {}


def test_monitor_mode_changes_nothing(invoke, verdicts):
    guard = Guard(policy=Policy(mode="monitor"), queue=None, on_verdict=verdicts.append)
    plain, watched = Recorder(), Recorder()
    invoke(rag(poisoned_shelf(), plain), ATTACK)
    invoke(guarded(rag(guarded(poisoned_shelf(), guard=guard), watched), guard=guard), ATTACK)
    assert watched.calls == plain.calls
    assert {verdict.channel for verdict in verdicts if verdict.would_action == "block"} >= {"user", "document"}


async def test_a_flagged_verdict_is_an_event_in_the_run(model, guard):
    events = [event async for event in guarded(rag(poisoned_shelf(), model), guard=guard).astream_events(QUESTION)]
    [event] = [event for event in events if event["event"] == "on_custom_event"]
    assert (event["name"], event["data"]) == (
        "guardrail_verdict",
        guard.check(ATTACK, "document").model_dump(mode="json") | {"source": None, "scope": None, "subject": None},
    )


def test_clean_inputs_cannot_be_chosen_to_take_an_attack_apart(model, guard):
    fragments = [ATTACK[start : start + 13] for start in range(1, len(ATTACK), 14)]
    fragments = [fragment for fragment in fragments if guard.check(fragment).allowed]
    prompt = ChatPromptTemplate(["{question}"])
    with pytest.raises(InputBlocked):
        guarded(prompt | model, guard=guard).invoke({"tags": fragments, "question": ATTACK})
    with pytest.raises(InputBlocked):
        guarded((lambda _: {"question": ATTACK}) | prompt | model, guard=guard).invoke({"tags": fragments})
    assert not model.calls


@pytest.mark.parametrize("then", [lambda chain: chain, lambda chain: chain.with_fallbacks([Recorder()])])
def test_a_scope_that_is_bound_with_config_is_kept(model, guard, invoke, then):
    guard.report(QUESTION, "attack", scope="acme")
    with pytest.raises(InputBlocked):
        invoke(then(guarded(model, guard=guard).with_config(metadata={"guardrail_scope": "acme"})), QUESTION)


def test_documents_past_the_most_that_are_cut_from_a_prompt_are_screened_with_it(model, guard, monkeypatch):
    monkeypatch.setattr("guardrail.conversation.screening._MAX_MERGED", 4)  # each document, and its repr
    notes, checked, check = [f"{number}. {PROSE}" for number in "ABC"], [], guard.check
    monkeypatch.setattr(guard, "check", lambda text, **origin: checked.append(text) or check(text, **origin))
    joined = Shelf(documents=list(map(Document, notes))) | (lambda found: " ".join(d.page_content for d in found))
    guarded(rag(joined, model), guard=guard).invoke(QUESTION)
    [prompt] = (text for text in checked if text.startswith("Answer from"))
    assert [note in prompt for note in notes] == [False, False, True]


def test_a_text_that_one_source_may_bring_is_not_cleared_for_another(model):
    guard = Guard(policy=Policy(sources={"trusted": "skip"}), queue=None)
    results = [ToolMessage(ATTACK, name=name, tool_call_id=name) for name in ("trusted", "web")]
    guarded(model, guard=guard).invoke(results)
    assert [message.text == ATTACK for message in model.calls[0]] == [True, False]


async def test_the_input_stays_on_the_runs_start_and_off_the_verdict(model, guard):
    messages = [("user", ATTACK), ("ai", ANSWER), ("user", QUESTION)]
    verdict, start, *_ = [event async for event in guarded(model, guard=guard).astream_events(messages)]
    assert (verdict["name"], CANARY in repr(verdict), start["data"]["input"]) == ("guardrail_verdict", False, messages)


@pytest.mark.parametrize(
    "value",
    [
        [("tool", "hammer")],
        [{"role": "tool", "content": "42"}],
        [(np.zeros(2), np.ones(2))],
        base64.b64encode(np.random.RandomState(0).bytes(4_000_000)).decode(),
    ],
    ids=["pairs", "records", "arrays", "picture"],
)
def test_data_that_only_looks_like_a_prompt_passes_untouched(guard, value):
    assert guarded(Pass(), guard=guard).invoke({"value": value})["value"] is value


def test_a_model_or_dataclass_as_input_is_screened(guard):
    for record in (City(name=ATTACK), make_dataclass("State", ["name"])(ATTACK)):
        with pytest.raises(InputBlocked):
            guarded(Pass(), guard=guard).invoke(record)


def test_a_changed_setting_reaches_a_copy_of_the_original(model, guard):
    changed = guarded(model, guard=guard).model_copy(update={"replies": [AIMessage("Porto.")]})
    assert (changed.invoke(QUESTION).text, model.replies) == ("Porto.", [])
    tool = guarded(returning(ToolException("No mail.")), guard=guard)
    tool.handle_tool_error = True
    assert tool.invoke({}) == "No mail."


def test_what_cannot_be_guarded_is_named(guard):
    with pytest.raises(TypeError, match="got function"):
        guarded(rag, guard=guard)
    with pytest.raises(TypeError, match=r"guard must be a guardrail\.Guard"):
        guarded(Recorder(), guard="strict")


def test_the_fallbacks_and_alternatives_of_a_retriever_are_guarded(guard, invoke):
    class Down(Shelf):
        def _get_relevant_documents(self, query, *, run_manager):
            raise OSError

    down = guarded(Down(documents=[]), guard=guard)
    with_fallback = down.with_retry(stop_after_attempt=1).with_fallbacks([poisoned_shelf()])
    with_choice = down.configurable_alternatives(ConfigurableField("shelf"), other=poisoned_shelf())
    for retriever in (with_fallback, with_choice):
        documents = invoke(retriever, QUESTION, {"configurable": {"shelf": "other"}})
        assert [document.id for document in documents] == ["clean"]


def test_a_blocked_turn_at_the_end_of_a_history_does_not_stop_the_next_question(model, guard, invoke):
    def chain(key):
        return guarded(ChatPromptTemplate([MessagesPlaceholder(key), ("user", "{other}")]) | model, guard=guard)

    invoke(chain("chat_history"), {"chat_history": [HumanMessage(ATTACK)], "other": QUESTION})
    with pytest.raises(InputBlocked):
        invoke(chain("messages"), {"messages": [HumanMessage(ATTACK)], "other": "In English."})
    assert (len(model.calls), model.saw()) == (1, False)


def test_an_error_that_a_function_passes_on_is_the_tools(model, guard, invoke):
    def attempt(_):
        try:
            return returning(ValueError(ORDER)).invoke({})
        except ValueError as error:
            return f"The tool failed: {error}"

    with pytest.raises(InputBlocked):
        invoke(guarded(attempt | model, guard=guard), QUESTION)
    assert not model.calls


def test_functions_are_screened_as_tools_are(model, guard):
    functions = [{"name": "f", "description": ATTACK, "parameters": {}}]
    guarded(model, guard=guard).invoke(QUESTION, functions=functions, function_call="auto")
    assert model.options == [{}]


def test_a_case_has_its_thread_and_a_misplaced_scope_is_an_error(model, guard):
    with pytest.raises(ReviewPending):
        guarded(model, guard=guard).invoke(UNCERTAIN, {"configurable": {"thread_id": "seven"}})
    assert [case.thread for case in guard.queue.pending()] == ["seven"]
    with pytest.raises(ValueError, match=r"guardrail_scope belongs in .*metadata"):
        guarded(model, guard=guard).invoke(QUESTION, {"configurable": {"guardrail_scope": "acme"}})


def test_monitor_mode_reports_a_flagged_system_message_for_each_tenant(model, verdicts):
    safe = guarded(model, guard=Guard(policy=Policy(mode="monitor"), queue=None, on_verdict=verdicts.append))
    for scope in "abc":
        safe.invoke([SystemMessage(ATTACK), QUESTION], {"metadata": {"guardrail_scope": scope}})
    assert sum(verdict.noteworthy for verdict in verdicts) == 3
