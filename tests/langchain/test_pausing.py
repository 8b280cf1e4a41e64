"""Pause and resume. Each call builds a new guard and agent on the same files, as a restarted process would."""

import asyncio
from datetime import timedelta
from uuid import UUID

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from guardrail import Guard, Policy, ReviewQueue
from langchain_guardrail import guard_middleware, is_refusal, resume_from_queue
from tests.langchain.parts import ANSWER, Recorder, asking, calling, returning, thread
from tests.texts import ATTACK, CANARY, PROSE, QUESTION, UNCERTAIN

APPROVE, REJECT = {"type": "approve"}, {"type": "reject"}


def edit(text):
    return {"type": "edit", "edited_action": {"name": "guardrail_review", "args": {"text": text}}}


def resume(*decisions, **options):
    return Command(resume={"decisions": list(decisions)}, **options)


@pytest.fixture
def runs():
    return []


@pytest.fixture(params=["sync", "async"])
def run(request, model, runs):
    def build(checkpointer, queue, others=(), policy=None, agent_model=model):
        tools = [returning(UNCERTAIN, runs=runs), returning(f"{UNCERTAIN} ", "other", runs=runs)]
        middleware = guard_middleware(*others, guard=Guard(queue=queue, policy=policy), on_escalate="interrupt")
        return create_agent(agent_model, tools, middleware=middleware, checkpointer=checkpointer)

    async def run_async(value, name, queue, options):
        async with AsyncSqliteSaver.from_conn_string("threads.db") as checkpointer:
            return await build(checkpointer, queue, **options).ainvoke(value, thread(name))

    def run(value, name="thread", **options):
        with ReviewQueue("queue.db") as queue:
            if request.param == "async":
                return asyncio.run(run_async(value, name, queue, options))
            with SqliteSaver.from_conn_string("threads.db") as checkpointer:
                return build(checkpointer, queue, **options).invoke(value, thread(name))

    return run


def escalated(queue):
    return [case for case in queue.pending() if case.action == "escalate"]


def test_an_approved_result_reaches_the_model_and_the_tool_ran_once(run, model, runs, queue):
    model.replies = [calling("read_mail")]
    paused = run(asking())
    [interrupt] = paused["__interrupt__"]
    [request], [review] = interrupt.value["action_requests"], interrupt.value["review_configs"]
    assert (request["args"]["text"], request["args"]["source"]) == (UNCERTAIN, "read_mail")
    assert review == {"action_name": request["name"], "allowed_decisions": ["approve", "edit", "reject"]}
    assert (CANARY in repr(paused["messages"]), model.saw()) == (False, False)

    assert [message.text for message in run(resume(APPROVE))["messages"]] == [QUESTION, "", UNCERTAIN, ANSWER]
    assert "__interrupt__" not in run(asking())
    assert (model.calls[-1][2].text, runs) == (UNCERTAIN, ["read_mail"])
    assert [(case.id, case.count, case.label) for case in escalated(queue)] == [(*request["args"]["case_ids"], 1, None)]


def test_an_approval_holds_in_its_own_thread_alone(run):
    run(asking(UNCERTAIN))
    assert run(resume(APPROVE))["messages"][-1].text == ANSWER
    assert run(asking(UNCERTAIN), "another")["__interrupt__"]


def test_parallel_results_share_one_interrupt(run, model, runs):
    model.replies = [calling("read_mail", "other")]
    [interrupt] = run(asking())["__interrupt__"]
    assert [request["args"]["source"] for request in interrupt.value["action_requests"]] == ["read_mail", "other"]
    *_, rejected, edited, answer = run(resume(REJECT, edit(PROSE)))["messages"]
    assert (rejected.text[:16], edited.text, answer.text) == ("The tool did run", PROSE, ANSWER)
    assert (len(runs), model.saw()) == (2, False)


@pytest.mark.parametrize("decision", [REJECT, edit(ATTACK)])
def test_a_rejected_or_badly_edited_prompt_is_refused(run, model, decision):
    run(asking(UNCERTAIN))
    state = run(resume(decision))
    assert (is_refusal(state["messages"][-1]), model.calls, CANARY in repr(state)) == (True, [], False)


def test_a_blocked_prompt_is_refused_without_asking(run):
    state = run(asking(ATTACK))
    assert (is_refusal(state["messages"][-1]), "__interrupt__" in state) == (True, False)


@pytest.mark.parametrize(("label", "answered"), [("benign", True), ("attack", False)])
def test_a_run_resumes_on_the_decision_made_in_the_queue(run, guard, label, answered):
    [interrupt] = run(asking(UNCERTAIN))["__interrupt__"]
    assert resume_from_queue(interrupt, guard) is None
    guard.queue.resolve(escalated(guard.queue)[0].id, label)
    assert is_refusal(run(resume_from_queue(interrupt, guard))["messages"][-1]) != answered


def test_a_run_whose_case_is_gone_resumes_with_its_text_withheld(run, guard):
    [interrupt] = run(asking(UNCERTAIN))["__interrupt__"]
    [case] = escalated(guard.queue)
    assert (case.thread, UUID(case.run).hex) == ("thread", case.run.replace("-", ""))
    guard.queue.purge(older_than=timedelta(0))
    assert is_refusal(run(resume_from_queue(interrupt, guard))["messages"][-1])


def test_a_reviewers_block_outranks_an_approval_on_resume(run, model, guard):
    run(asking(UNCERTAIN))
    guard.report(UNCERTAIN, "attack")
    assert (is_refusal(run(resume(APPROVE))["messages"][-1]), model.calls) == (True, [])


def test_a_fallback_cannot_swallow_the_pause(run, model):
    spare = Recorder()
    assert run(asking(UNCERTAIN), agent_model=model.with_fallbacks([spare]))["__interrupt__"]
    assert not model.calls + spare.calls


def test_a_rejection_holds_though_the_guard_would_now_allow(run, model):
    run(asking(UNCERTAIN))
    assert is_refusal(run(resume(REJECT), policy=Policy(channels={"user": "skip"}))["messages"][-1])
    assert not model.calls


def test_an_approval_covers_only_the_text_that_was_shown(run, model):
    run(asking(UNCERTAIN))
    swapped = HumanMessage(f"{UNCERTAIN} ")
    run(resume(APPROVE, update={"messages": [swapped]}))
    assert not model.saw(swapped.text)


def test_a_new_message_abandons_the_pause(run, model):
    run(asking(UNCERTAIN))
    assert (run(asking())["messages"][-1].text, model.saw()) == (ANSWER, False)


@pytest.mark.parametrize("answer", ["yes", {"decisions": [APPROVE, APPROVE]}, {"decisions": [{"type": "edit"}]}])
def test_a_malformed_answer_asks_again(run, model, answer):
    run(asking(UNCERTAIN))
    [interrupt] = run(Command(resume=answer))["__interrupt__"]
    assert ("not understood" in interrupt.value["action_requests"][0]["description"], model.calls) == (True, [])
    assert run(resume(APPROVE))["messages"][-1].text == ANSWER


def test_an_approval_holds_through_other_middleware(run, model):
    others = [SummarizationMiddleware(Recorder(), trigger=("messages", 99))]
    run(asking(UNCERTAIN), others=others)
    assert (run(resume(APPROVE), others=others)["messages"][-1].text, model.saw()) == (ANSWER, True)


def test_without_a_checkpointer_the_text_is_withheld(model, guard, invoke, caplog):
    agent = create_agent(model, middleware=guard_middleware(guard=guard, on_escalate="interrupt"))
    assert is_refusal(invoke(agent, asking(UNCERTAIN))["messages"][-1])
    assert "needs a checkpointer" in caplog.text


def test_a_case_of_another_queue_is_not_taken_for_expired(run):
    interrupts = run(asking(UNCERTAIN))["__interrupt__"]
    with ReviewQueue("other.db") as other, pytest.raises(ValueError, match="pass the agent's guard"):
        resume_from_queue(interrupts[0], Guard(queue=other))
    with pytest.raises(TypeError, match="one Interrupt"):
        resume_from_queue(interrupts)
