from dataclasses import replace

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableGenerator

from guardrail import Guard, Model
from guardrail.detectors.ldt.scorer import ConvolutionScorer
from langchain_guardrail import GuardCallbackHandler, InputBlocked, ReviewPending
from tests.langchain.parts import ANSWER, Recorder, asking, calling, poisoned_shelf, returning
from tests.texts import ATTACK, CANARY, QUESTION, UNCERTAIN


@pytest.fixture
def config(guard):
    return {"callbacks": [GuardCallbackHandler(guard)]}


def test_the_error_is_never_swallowed(model, config, call, caplog):
    with pytest.raises(InputBlocked):
        call(model, ATTACK, config)
    assert not model.calls
    assert CANARY not in caplog.text


def test_clean_input_is_untouched(model, config, call):
    chain = model | StrOutputParser()
    assert call(chain, QUESTION, config) == call(chain, QUESTION)


def test_a_detector_that_raises_not_implemented_blocks(model, invoke, caplog):
    class Unfinished(ConvolutionScorer):
        def diagnose(self, tokens, gate):
            raise NotImplementedError

    detector = Model.shipped().detectors["prompt"]
    fast = Unfinished(detector.fast.weights, detector.fast.bias, detector.fast.encoder)
    broken = Model({"prompt": replace(detector, fast=fast)})
    with pytest.raises(InputBlocked, match="detector failed"):
        invoke(model, QUESTION, {"callbacks": [GuardCallbackHandler(Guard(model=broken, queue=None))]})
    assert not model.calls
    assert "failed with NotImplementedError" in caplog.text


def test_it_raises_and_never_edits(model, config, invoke):
    earlier = HumanMessage([{"type": "text", "text": ATTACK}, {"type": "image", "url": "https://example.com/a.png"}])
    with pytest.raises(InputBlocked):
        invoke(model, [earlier, ("ai", ANSWER), QUESTION], config)
    assert (model.calls, earlier.text) == ([], ATTACK)


def test_completion_models_are_covered(config, invoke):
    llm = FakeListLLM(responses=["first", "second"])
    with pytest.raises(InputBlocked):
        invoke(llm, ATTACK, config)
    assert invoke(llm, QUESTION, config) == "first"


def test_streamed_input_is_checked_where_it_reaches_the_model(model, config):
    chain = RunnableGenerator(letter_by_letter) | model
    with pytest.raises(InputBlocked):
        list(chain.stream("", config))
    assert not model.calls


def letter_by_letter(_):
    yield from ATTACK


def test_a_fallback_is_stopped_too(model, config, invoke):
    fallback = Recorder()
    with pytest.raises(InputBlocked):
        invoke(model.with_fallbacks([fallback]), ATTACK, config)
    assert not model.calls + fallback.calls


def test_a_retrieved_document_stops_the_run_before_a_template_hides_it(model, config, invoke, verdicts):
    with pytest.raises(InputBlocked) as caught:
        invoke({"context": poisoned_shelf()} | ChatPromptTemplate(["{context}"]) | model, QUESTION, config)
    assert (caught.value.verdict.channel, model.calls) == ("document", [])


@pytest.mark.parametrize("tool", [returning(ATTACK), returning("ok", description=ATTACK)])
def test_a_poisoned_tool_stops_the_agent(config, invoke, tool):
    model = Recorder(replies=[calling("read_mail")])
    with pytest.raises(InputBlocked):
        invoke(create_agent(model, [tool]), asking(), config)
    assert not model.saw()


def test_scope_and_subject_come_from_the_runs_metadata(guard, config, invoke):
    config |= {"metadata": {"guardrail_scope": "acme", "guardrail_subject": 7}}
    with pytest.raises(ReviewPending) as caught:
        invoke(returning(UNCERTAIN), {}, config)
    case = guard.queue.get(caught.value.case_id)
    assert (case.scope, case.subject, case.source) == ("acme", "7", "read_mail")
