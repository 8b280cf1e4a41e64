"""The bodies are those that LiteLLM sends. `peers/test_litellm.py` runs the real proxy."""

import json

import pytest

from guardrail import Policy, Selection
from guardrail.serving.http.litellm import PATH, LiteLLMAnswer
from tests.serving.parts import TENANT_TOKEN, function_tool, tool_turn
from tests.texts import ATTACK, CANARY, ORDER, PROSE, QUESTION, UNCERTAIN

CLEAN_TOOL, POISONED_TOOL = function_tool("read_mail", "Reads mail."), function_tool("evil", ATTACK)


def prompt(text):
    return [{"role": "user", "content": text}]


async def ask(http, messages, headers=None, **fields):
    texts = [each["content"] for each in messages or () if each["content"]]
    body = {"input_type": "request", "structured_messages": messages, "texts": texts, "litellm_version": "1.108.36"}
    response = await http.post(PATH, json=body | {"request_data": {}, "model": "m"} | fields, headers=headers)
    LiteLLMAnswer.model_validate(answer := response.json())
    assert CANARY not in json.dumps(answer)
    return answer


async def test_a_clean_request_is_left_alone(http):
    assert await ask(http, tool_turn(PROSE), tools=[CLEAN_TOOL]) == {"action": "NONE"}


@pytest.mark.parametrize(("text", "reason"), [(ATTACK, "I can't help"), (UNCERTAIN, "needs a person's review")])
async def test_a_flagged_prompt_is_blocked_with_its_digest(http, text, reason):
    answer = await ask(http, prompt(text))
    assert answer["action"] == "BLOCKED"
    assert reason in answer["blocked_reason"]
    assert http.guard.check(text).digest in answer["blocked_reason"]


@pytest.mark.parametrize(
    ("messages", "tools"),
    [
        pytest.param([*tool_turn(ORDER), *prompt(UNCERTAIN)], None, id="a prompt after a blocked result"),
        pytest.param(prompt(UNCERTAIN), [CLEAN_TOOL, POISONED_TOOL], id="a prompt beside a blocked tool"),
        pytest.param(tool_turn(ORDER), [function_tool("only", UNCERTAIN)], id="the only tool, after a blocked result"),
    ],
)
async def test_the_reference_finds_the_case_whose_approval_lifts_the_refusal(http, queue, messages, tools):
    reason = (await ask(http, messages, tools=tools))["blocked_reason"]
    [case] = queue.cases(Selection(reference=reason))
    assert "needs a person's review" in reason
    queue.resolve(case.id, "benign")
    body = {"input_type": "request", "structured_messages": messages, "tools": tools, "litellm_version": "1.108.36"}
    assert (await http.post(PATH, json=body)).json()["action"] == "GUARDRAIL_INTERVENED"


async def test_a_poisoned_result_is_replaced_in_both_forms(http):
    messages = tool_turn(ORDER)
    answer = await ask(http, messages, tools=[CLEAN_TOOL])
    assert answer.keys() == {"action", "structured_messages", "texts"}
    assert answer["structured_messages"][:2] == messages[:2]
    assert [text == messages[0]["content"] for text in answer["texts"]] == [True, False]
    assert ORDER not in json.dumps(answer)


async def test_a_poisoned_tool_is_dropped(http):
    answer = await ask(http, prompt(QUESTION), tools=[CLEAN_TOOL, POISONED_TOOL])
    assert answer == {"action": "GUARDRAIL_INTERVENED", "tools": [CLEAN_TOOL]}


@pytest.mark.parametrize(
    ("messages", "fields"),
    [
        pytest.param(prompt(QUESTION), {"tools": [POISONED_TOOL]}, id="no tool is left"),
        pytest.param(tool_turn(ORDER), {"litellm_version": "1.80.0"}, id="an old release"),
        pytest.param(tool_turn(ORDER), {"litellm_version": None}, id="an unknown release"),
        pytest.param(prompt(QUESTION), {"texts": [QUESTION, ATTACK]}, id="a text that the messages lack"),
        pytest.param(None, {"texts": [ATTACK, QUESTION]}, id="only texts"),
        pytest.param(None, {"tools": [CLEAN_TOOL, POISONED_TOOL]}, id="only tools"),
        pytest.param(None, {"tool_calls": [{"function": {"arguments": ATTACK}}]}, id="only calls"),
        pytest.param(None, {"images": [f"data:text/plain,{ATTACK}"]}, id="text as an image"),
    ],
)
async def test_what_litellm_might_not_replace_is_blocked(http, messages, fields):
    assert (await ask(http, messages, **fields))["action"] == "BLOCKED"


async def test_monitor_mode_changes_nothing(connect):
    http = connect(policy=Policy(mode="monitor"))
    assert await ask(http, [*tool_turn(ORDER), *prompt(ATTACK)], tools=[POISONED_TOOL]) == {"action": "NONE"}


async def test_a_models_answer_is_not_screened(http):
    assert await ask(http, None, input_type="response", texts=[ATTACK]) == {"action": "NONE"}


async def test_the_team_is_the_scope_unless_the_token_has_one(connect, queue):
    key = {"user_api_key_team_id": "team", "user_api_key_user_id": "app", "user_api_key_end_user_id": "ada"}
    fields = {"request_data": key, "litellm_trace_id": "trace", "additional_provider_specific_params": {"scope": "x"}}
    await ask(connect(), prompt(UNCERTAIN), **fields)
    await ask(connect(tokens={TENANT_TOKEN: "acme"}), prompt(UNCERTAIN), {"x-api-key": TENANT_TOKEN}, **fields)
    found = {(case.scope, case.subject, case.thread) for case in queue.pending()}
    assert found == {("team", "ada", "trace"), ("acme", "ada", "trace")}
