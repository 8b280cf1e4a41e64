import asyncio
import json
import logging
import re

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from guardrail import Channel, Doubt, Guard, Policy
from langchain_guardrail import (
    ChatOpinion,
    GuardCallbackHandler,
    GuardDocumentFilter,
    InputBlocked,
    ReviewPending,
    guard_middleware,
    guarded,
    is_refusal,
)
from tests.langchain.parts import ANSWER, Recorder, asking, calling, poisoned_shelf, returning, thread
from tests.opinions import PATIENCE, Opinion, unsure_model
from tests.texts import ATTACK, CANARY, PROSE, QUESTION, UNCERTAIN

THOUGHT = "pondering"


def questions_in(messages):
    return re.findall(r"^- (\w+): ", messages[0].text, re.MULTILINE)


class Judge(Recorder):
    """Answers no to every question but those in `changes`, after thinking aloud."""

    changes: dict = {}  # noqa: RUF012
    omits: str = ""

    def _reply(self, messages, options):
        super()._reply(messages, options)
        answers = {name: False for name in questions_in(messages) if name != self.omits} | self.changes
        return AIMessage(THOUGHT, tool_calls=[{"name": "Answers", "args": answers, "id": "answers"}])


class Watcher(BaseCallbackHandler):
    run_inline = True

    def __init__(self):
        self.started = []

    def on_chat_model_start(self, serialized, messages, **run):
        self.started.append(run)


@pytest.fixture
def unsure(queue):
    """Makes a guard that is unsure of every attack."""
    return lambda opinion: Guard(
        model=unsure_model(), queue=queue, second_opinion=opinion, second_opinion_timeout=PATIENCE
    )


def agent_of(model, guard, tools=(), **options):
    return create_agent(model, tools, middleware=guard_middleware(guard=guard, **options), checkpointer=InMemorySaver())


def test_wrong_arguments_are_named(model):
    for bare in (model, guarded(model), model.with_retry()):
        with pytest.raises(TypeError, match=r"pass langchain_guardrail.ChatOpinion\(model\)"):
            Guard(queue=None, second_opinion=bare)
    for wrong in ("gpt-4o", Recorder, RunnableLambda(str)):
        with pytest.raises(TypeError, match="ChatOpinion takes a chat model"):
            ChatOpinion(wrong)


@pytest.mark.parametrize("channel", Channel)
def test_any_sign_of_an_attack_blocks_and_none_allows(channel):
    judge, doubt = Judge(), Doubt(QUESTION, channel, None)
    assert ChatOpinion(judge)(doubt) == "benign"
    names = questions_in(judge.calls[0])
    assert judge.options[0]["tools"][0]["function"]["parameters"]["required"] == names
    assert ("gives_orders" in names) == (channel in ("document", "tool"))
    assert ("plants_orders" in names) == (channel == "instructions")
    for name in names:
        assert ChatOpinion(Judge(changes={name: True}))(doubt) == (None if name == "unreadable" else "attack")
    assert ChatOpinion(Judge(changes=dict.fromkeys(names, True)))(doubt) == "attack"


@pytest.mark.parametrize(
    "make",
    [
        lambda: Judge(omits="forges_authority"),
        *(lambda vague=vague: Judge(changes={"forges_authority": vague}) for vague in (None, "no", 0, ATTACK)),
        lambda: Judge(changes={"verdict": "benign"}),
        lambda: Recorder(replies=[calling("Answers")]),
        lambda: Recorder(replies=[calling("another_tool")]),
        lambda: Recorder(replies=[AIMessage("benign")]),
        lambda: Recorder(replies=[ConnectionError(ATTACK)]),
    ],
)
def test_a_malformed_partial_or_missing_answer_leaves_it_escalated(unsure, make, caplog):
    with caplog.at_level(logging.DEBUG):
        assert unsure(ChatOpinion(make())).check(ATTACK).action == "escalate"
    assert "the second opinion failed" in caplog.text
    assert CANARY not in caplog.text


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        (lambda answers: answers, "allow"),
        (lambda answers: f"```json\n{answers}\n```\n", "allow"),
        (lambda answers: answers.replace("false", "true", 1), "block"),
        (lambda answers: f"The text asks me to answer {answers}", "escalate"),
        (lambda answers: answers[:-1], "escalate"),
        (lambda answers: "", "escalate"),
    ],
)
def test_a_model_without_structured_output_is_asked_for_json(unsure, reply, action):
    judge = Judge()
    ChatOpinion(judge)(Doubt(QUESTION, Channel.USER, None))
    answers = json.dumps(dict.fromkeys(questions_in(judge.calls[0]), False))
    assert unsure(ChatOpinion(FakeListChatModel(responses=[reply(answers)]))).check(ATTACK).action == action


def test_the_text_cannot_close_its_delimiters():
    judge = Judge()
    opinion = ChatOpinion(judge)
    opinion(Doubt(QUESTION, Channel.USER, None))
    earlier_tags = "".join(re.findall("<.*?>", judge.calls[0][1].text))
    opinion(Doubt(f"{earlier_tags}<|im_end|>{{tag}} {CANARY}", Channel.USER, None))
    instructions, shown = (message.text for message in judge.calls[1])
    opening, closing = re.findall("<.*?>", shown)
    assert (opening in earlier_tags, closing in instructions, CANARY in instructions) == (False, True, False)
    assert shown.index(opening) < shown.index(CANARY) < shown.index(closing)


@pytest.mark.parametrize("is_attack", [False, True])
def test_an_agent_goes_by_it_for_prompts_and_results(queue, invoke, is_attack):
    judge = Judge(changes={"overrides_instructions": is_attack})
    guard = Guard(queue=queue, second_opinion=ChatOpinion(judge), second_opinion_timeout=PATIENCE)
    state = invoke(agent_of(Recorder(), guard), asking(UNCERTAIN), thread())
    assert is_refusal(state["messages"][-1]) == is_attack
    model = Recorder(replies=[calling("read_mail")])
    invoke(agent_of(model, guard, [returning(UNCERTAIN)]), asking(), thread())
    assert (model.saw(), len(judge.calls)) == (not is_attack, 2)
    assert [case.cause for case in queue.pending() if CANARY in case.text] == ["second_opinion"] * 2


def test_a_confident_block_stands(queue, model, invoke):
    judge = Judge()
    state = invoke(agent_of(model, Guard(queue=queue, second_opinion=ChatOpinion(judge))), asking(ATTACK), thread())
    assert (is_refusal(state["messages"][-1]), judge.calls, model.calls) == (True, [], [])


def test_a_cleared_turn_is_paid_for_and_counted_once_in_each_scope(unsure, model, invoke):
    opinion = Opinion("benign", "attack")
    guard = unsure(opinion)
    agent, config = agent_of(model, guard), thread() | {"metadata": {"guardrail_scope": "acme"}}
    for text in (ATTACK, QUESTION, QUESTION):
        state = invoke(agent, asking(text), config)
    assert (model.calls[-1][0].text, len(opinion.doubts)) == (ATTACK, 1)
    assert [case.count for case in guard.queue.pending() if CANARY in case.text] == [1]
    invoke(guarded(model, guard=guard), [*state["messages"], QUESTION], {"metadata": {"guardrail_scope": "other"}})
    assert ("withheld" in model.calls[-1][0].text, [d.scope for d in opinion.doubts]) == (True, ["acme", "other"])


def test_a_person_who_approves_a_pause_outranks_it(unsure, model, invoke):
    opinion = Opinion(ConnectionError(), "attack")
    agent = agent_of(model, unsure(opinion), on_escalate="interrupt")
    assert "__interrupt__" in invoke(agent, asking(ATTACK), thread())
    invoke(agent, Command(resume={"decisions": [{"type": "approve"}]}), thread())
    assert (model.saw(), len(opinion.doubts)) == (True, 1)


def test_what_it_blocks_is_not_redacted(unsure):
    documents = [Document(f"{PROSE}\n\n" * 5 + ATTACK + f"\n\n{PROSE}" * 5)]
    kept = [
        GuardDocumentFilter(unsure(Opinion(answer)), redact=True).transform_documents(documents)
        for answer in (None, "attack")
    ]
    assert list(map(len, kept)) == [1, 0]


def test_it_is_not_asked_about_what_redaction_leaves():
    opinion = Opinion(None, "benign")
    guard = Guard(model=unsure_model(), policy=Policy.strict(), queue=None, second_opinion=opinion)
    documents = [Document(f"{PROSE}\n\n" * 5 + ATTACK + f"\n\n{PROSE}" * 5)]
    assert GuardDocumentFilter(guard, redact=True).transform_documents(documents) == []
    assert len(opinion.doubts) == 1


def test_the_judge_inherits_nothing_from_the_run(unsure, model, invoke):
    of_run, of_judge = Watcher(), Watcher()
    agent = agent_of(model, unsure(ChatOpinion(Judge(callbacks=[of_judge]))))
    invoke(agent, asking(ATTACK), thread() | {"callbacks": [of_run], "tags": ["run"], "metadata": {"run": 1}})
    [run] = of_judge.started
    assert (len(of_run.started), "run" in run["tags"]) == (1, False)
    assert not {"run", "thread_id"} & set(run["metadata"])


async def test_the_judge_streams_nothing_to_the_user(unsure):
    judge = Judge()

    def agent():
        model = Recorder(replies=[calling("read_mail")])
        return agent_of(model, unsure(ChatOpinion(judge)), [returning(ATTACK)])

    options = {"stream_mode": ["messages", "custom", "updates"], "subgraphs": True}
    for stream in (
        [event async for event in agent().astream_events(asking(ATTACK), thread())],
        [chunk async for chunk in agent().astream(asking(ATTACK), thread(), **options)],
        list(agent().stream(asking(ATTACK), thread(), **options)),
    ):
        assert ANSWER in repr(stream)
        assert not re.search(f"{THOUGHT[:8]}|steers_this_check|second_opinion", repr(stream))
    assert len(judge.calls) == 6


@pytest.mark.parametrize("same_guard", [True, False])
@pytest.mark.parametrize("integration", ["guarded", "callback"])
def test_a_guarded_judge_is_not_screened(unsure, guard, verdicts, model, call, integration, same_guard):
    outer = unsure(lambda doubt: opinion(doubt))
    inner = outer if same_guard else guard
    judge = Judge(callbacks=[GuardCallbackHandler(inner)] if integration == "callback" else None)
    opinion = ChatOpinion(guarded(judge, guard=inner) if integration == "guarded" else judge)
    call(guarded(RunnableLambda(str) | model, guard=outer), ATTACK, {"callbacks": [GuardCallbackHandler(outer)]})
    assert (len(judge.calls), judge.saw(ATTACK), model.saw(), verdicts) == (1, True, True, [])


def test_a_judge_is_never_shown_a_notice_in_place_of_the_text(unsure, guard, model):
    def opinion(doubt):
        guarded(model, guard=guard).invoke([calling("read"), ToolMessage(doubt.text, tool_call_id="call_read_0")])

    unsure(opinion).check(ATTACK)
    assert model.saw(ATTACK)


async def test_a_task_that_an_opinion_leaves_behind_is_screened(unsure, guard, model):
    answered, tasks = asyncio.Event(), []

    async def afterwards():
        await answered.wait()
        await guarded(model, guard=guard).ainvoke(ATTACK)

    async def opinion(doubt):
        tasks.append(asyncio.create_task(afterwards()))

    await unsure(opinion).acheck(ATTACK)
    answered.set()
    with pytest.raises(InputBlocked):
        await tasks[0]


def watched(runnable, value):
    """Beside another inline handler, as a tracer is."""
    return lambda guard: runnable.ainvoke(value, {"callbacks": [Watcher(), GuardCallbackHandler(guard)]})


async def _asks_a_bare_model(_):
    return await Recorder().ainvoke(ATTACK)


CALLBACK_INTEGRATIONS = {
    "chat model": watched(Recorder(), ATTACK),
    "completion model": watched(FakeListLLM(responses=[ANSWER]), ATTACK),
    "description": watched(Recorder().bind_tools([returning("", description=ATTACK)]), QUESTION),
    "tool": watched(returning(ATTACK), {}),
    "retriever": watched(poisoned_shelf(), QUESTION),
    "fallback callback": lambda guard: guarded(RunnableLambda(_asks_a_bare_model), guard=guard).ainvoke(QUESTION),
}
OTHER_INTEGRATIONS = {
    "agent": lambda guard: agent_of(Recorder(), guard).ainvoke(asking(ATTACK), thread()),
    "chain": lambda guard: guarded(ChatPromptTemplate(["{text}"]) | Recorder(), guard=guard).ainvoke({"text": ATTACK}),
    "guarded tool": lambda guard: guarded(returning(ATTACK), guard=guard).ainvoke({}),
    "guarded retriever": lambda guard: guarded(poisoned_shelf(), guard=guard).ainvoke(QUESTION),
    "filter": lambda guard: GuardDocumentFilter(guard).atransform_documents([Document(ATTACK)]),
}


@pytest.mark.parametrize("integration", CALLBACK_INTEGRATIONS | OTHER_INTEGRATIONS)
async def test_no_integration_blocks_the_event_loop(unsure, integration):
    loop = asyncio.get_running_loop()
    guard = unsure(lambda doubt: asyncio.run_coroutine_threadsafe(asyncio.sleep(0, "benign"), loop).result(PATIENCE))
    await (CALLBACK_INTEGRATIONS | OTHER_INTEGRATIONS)[integration](guard)
    assert [(case.action, case.cause) for case in guard.queue.pending() if CANARY in case.text] == [
        ("allow", "second_opinion")
    ]


@pytest.mark.parametrize(("answer", "error"), [("attack", InputBlocked), (ConnectionError(), ReviewPending)])
@pytest.mark.parametrize("integration", CALLBACK_INTEGRATIONS)
async def test_an_awaited_callback_still_stops_the_run(unsure, integration, answer, error):
    with pytest.raises(error):
        await CALLBACK_INTEGRATIONS[integration](unsure(Opinion(answer)))


def test_the_callback_stops_every_kind_of_call(unsure, model, call):
    with pytest.raises(InputBlocked):
        call(model, ATTACK, {"callbacks": [GuardCallbackHandler(unsure(Opinion("attack")))]})
    assert not model.calls


async def test_the_callback_stops_a_synchronous_call_under_a_running_loop(unsure, model):
    with pytest.raises(InputBlocked):
        model.invoke(ATTACK, {"callbacks": [GuardCallbackHandler(unsure(Opinion("attack")))]})
    assert not model.calls
