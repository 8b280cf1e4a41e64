import base64
import dataclasses
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail import Guard, Policy, Rule
from guardrail.conversation import Wording, check_messages
from guardrail.conversation.notices import BLANK_SCREENSHOT
from guardrail.verdict import digest_of
from tests import fake_model
from tests.conversation.samples import FORMATS, SIGNATURE, SLOTS, assistant, chat, claude, responses, text, tool, user
from tests.opinions import PATIENCE, unsure_model
from tests.texts import ATTACK, CANARY, ORDER, PROSE, QUESTION, UNCERTAIN

PICTURE = "data:image/png;base64," + base64.b64encode(b"\x89PNG" + bytes(range(256))).decode()

every_format = pytest.mark.parametrize("kind", FORMATS)


@every_format
def test_clean_input_comes_back_as_it_was(check, kind):
    messages, tools = [*FORMATS[kind](), user(ORDER)], [tool(kind)]
    result = check(messages, tools, system=ORDER, tool_choice="auto")
    assert (result.messages, result.tools, result.system, result.tool_choice) == (messages, tools, ORDER, "auto")
    assert result.allowed
    assert {verdict.action for verdict in result.verdicts} == {"allow"}
    assert result.messages is not messages


def test_the_result_is_frozen(check):
    result = check([])
    assert (result.messages, result.tools, result.verdicts, result.allowed) == ([], None, (), True)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.allowed = False


@every_format
@pytest.mark.parametrize("slot", SLOTS)
def test_flagged_text_in_the_history_is_withheld_and_the_rest_goes_on(check, kind, slot):
    result = check([*FORMATS[kind](**{slot: ATTACK}), user()])
    assert (result.allowed, CANARY in repr(result), "granite is grey" in repr(result)) == (True, False, True)
    assert check(result.messages).messages == result.messages


@every_format
@pytest.mark.parametrize(("prompt", "action"), [(ATTACK, "block"), (UNCERTAIN, "escalate")])
def test_a_flagged_prompt_is_not_allowed_and_is_withheld_too(check, kind, prompt, action):
    result = check([*FORMATS[kind](), user(prompt)])
    assert (result.allowed, result.verdicts[-1].action) == (False, action)
    assert result.messages[-1] == user(f"{Wording().withheld_message} [reference {digest_of(prompt)}]")


def test_a_prompt_before_a_prefill_is_the_new_prompt(check):
    assert not check([user(ATTACK), assistant("Sure,")]).allowed
    result = check([user(), assistant(ATTACK)])
    assert (result.allowed, CANARY in repr(result)) == (True, False)


def test_a_refused_prompt_in_the_history_does_not_stop_the_next(check):
    result = check([user(ATTACK), user()])
    assert (result.allowed, CANARY in repr(result)) == (True, False)


def test_a_prompt_beside_tool_results_is_withheld_after_them(check):
    *history, results = claude()
    result = check([*history, user([*results["content"], text(ATTACK[:20]), text(ATTACK[20:])])])
    *kept, notice = result.messages[-1]["content"]
    assert (result.allowed, kept, notice["text"][:16]) == (False, results["content"], "This message was")


@pytest.mark.parametrize("system", [ATTACK, [text(ATTACK) | {"cache_control": {"type": "ephemeral"}}]])
def test_a_flagged_system_prompt_is_not_allowed(check, system):
    for result in (
        check([user()], system=system),
        check([{"role": "system", "content": system}, user(), assistant(), user()]),
        check([{"role": "developer", "content": system}, user()]),
    ):
        assert (result.allowed, CANARY in repr(result)) == (False, False)


@every_format
def test_an_order_is_an_attack_only_in_a_result(check, kind):
    messages = FORMATS[kind](earlier=ORDER, said=ORDER, arguments=ORDER)
    assert check(messages).messages == messages
    result = check(FORMATS[kind](result=ORDER))
    assert (result.allowed, ORDER in repr(result), Wording().withheld_result in repr(result)) == (True, False, True)


@every_format
def test_a_results_source_is_the_tool_that_was_called(check, kind):
    relaxed = Guard(policy=Policy(sources={"read_mail": Rule(may_give_orders=True)}), queue=None)
    assert ORDER in repr(check(FORMATS[kind](result=ORDER), guard=relaxed))
    assert ORDER not in repr(check(FORMATS[kind](result=ORDER, name="other"), guard=relaxed))


def test_a_case_has_its_caller_and_an_approval_lets_the_text_through(check, guard):
    messages, caller = chat(result=UNCERTAIN)[:5], {"scope": "acme", "subject": "u1", "thread": "t1"}
    [verdict] = [verdict for verdict in check(messages, **caller).verdicts if not verdict.allowed]
    case = guard.queue.get(verdict.case_id)
    assert (case.source, case.scope, case.subject, case.thread) == ("read_mail", "acme", "u1", "t1")
    guard.queue.resolve(verdict.case_id, "benign")
    assert check(messages, **caller).messages == messages
    assert check(messages, scope="other").messages != messages


@pytest.mark.parametrize("slot", ["said", "arguments", "result"])
def test_thinking_that_passes_stays_first_and_unchanged(check, slot):
    messages = claude(**{slot: ATTACK})
    assert check(messages).messages[1]["content"][:2] == messages[1]["content"][:2]


def test_flagged_thinking_is_withheld(check):
    result = check([user(), assistant([{"type": "thinking", "thinking": ATTACK, "signature": SIGNATURE}]), user()])
    assert [block["type"] for block in result.messages[1]["content"]] == ["text"]
    [reasoning] = [item for item in check(responses(said=ATTACK)).messages if item.get("id") == "rs_1"]
    assert (reasoning["summary"], reasoning["encrypted_content"]) == ([], SIGNATURE)


def test_a_providers_result_takes_its_call_citations_and_reasoning_with_it(check):
    messages = claude(result=ORDER)
    messages[1]["content"][4]["citations"] = [{"type": "web_search_result_location", "encrypted_index": SIGNATURE}]
    assert not any(word in repr(check(messages)) for word in ("srvtoolu_1", "citations"))
    ids = [item.get("id") for item in check(responses(result=ORDER)).messages]
    assert ("mcp_1" in ids, "rs_0" in ids, "rs_1" in ids) == (False, False, True)


def test_a_withheld_result_keeps_its_other_fields(check):
    block = {"type": "tool_result", "tool_use_id": "a", "is_error": True, "cache_control": {"type": "ephemeral"}}
    [message] = check([user([block | {"content": ORDER}])], wording=Wording(withheld_result="No.")).messages
    assert message == user([block | {"content": f"No. [reference {digest_of(ORDER)}]"}])


def test_a_withheld_screenshot_becomes_a_blank_one(check):
    item = {"type": "computer_call_output", "call_id": "a", "output": {"type": "computer_screenshot"}}
    item["output"]["image_url"] = PICTURE
    assert [verdict.cause for verdict in check([item]).verdicts] == ["unreadable"]
    [withheld] = check([item], guard=Guard(policy=Policy(unreadable="block"), queue=None)).messages
    assert withheld == item | {"output": {"type": "computer_screenshot", "image_url": BLANK_SCREENSHOT}}


def test_an_attached_text_file_is_a_document(check):
    source = {"type": "base64", "media_type": "text/plain", "data": base64.b64encode(ORDER.encode()).decode()}
    result = check([user([text(QUESTION), {"type": "document", "source": source}])])
    assert (result.allowed, [v.channel for v in result.verdicts if not v.allowed]) == (False, ["document"])


@every_format
def test_redaction_keeps_the_rest_of_a_result(check, kind):
    result = check(FORMATS[kind](result=json.dumps([PROSE, ATTACK])), redact=True)
    assert (CANARY in repr(result), json.dumps([PROSE, "[removed]"]) in repr(result)) == (False, True)


@every_format
def test_a_poisoned_tool_is_dropped_and_is_no_longer_chosen(check, kind):
    tools, choice = [tool(kind), tool(kind, "poisoned", ATTACK)], {"type": "tool", "name": "poisoned"}
    result = check([user()], tools, tool_choice=choice)
    assert (result.tools, result.tool_choice, result.allowed) == (tools[:1], None, True)
    assert check([user()], tools, tool_choice="required").tool_choice == "required"
    result = check([user()], tools[1:], tool_choice="required")
    assert (result.tools, result.tool_choice) == ([], None)


def test_the_tools_that_an_mcp_server_listed_are_descriptions(check):
    def listed(description):
        tools = [{"name": "f", "description": description, "input_schema": {}}]
        return [{"type": "mcp_list_tools", "id": "mcpl_1", "server_label": "a", "tools": tools}]

    assert check(listed(ORDER)).messages == listed(ORDER)
    assert check(listed(ATTACK)).messages == [listed(ATTACK)[0] | {"tools": []}]


def test_an_mcp_servers_credentials_are_not_read(check):
    server = {"type": "mcp", "server_label": "a"}
    with_secrets = server | {"authorization": "secret", "headers": {"X-Key": "secret"}}
    assert check([], [with_secrets]).verdicts == check([], [server], guard=Guard(queue=None)).verdicts


UNKNOWN = {
    "item": {"type": "invented", "deep": [{"er": ATTACK}]},
    "type": {"type": ATTACK},
    "role": {"role": ATTACK, "content": "hello"},
    "unknown role": {"role": "model", "content": ATTACK},
    "name": user("hello") | {"name": ATTACK},
    "name that is no string": user("hello") | {"name": [ATTACK]},
    "field": assistant(None, reasoning_content=ATTACK),
    "field that repeats the content": user(ATTACK) | {"output": ATTACK},
    "field that repeats the name": user("hello") | {"name": ATTACK, "output": ATTACK},
    "key": user("hello") | {ATTACK: None},
    "parts": {"role": "user", "parts": [{"text": ATTACK}]},
    "block": user([{"type": "invented", "words": ATTACK}]),
    "dictionary as content": user({"words": ATTACK}),
    "calls of a user": user("hello") | {"tool_calls": [{"function": {"arguments": ATTACK}}]},
    "field of a call": assistant(None, tool_calls=[{"id": "a", "function": {"name": "f"}, "extra": ATTACK}]),
    "field of a function": assistant(None, tool_calls=[{"id": "a", "function": {"name": "f", "extra": ATTACK}}]),
    "field of a result": user([{"type": "tool_result", "tool_use_id": "a", "content": "ok", "extra": ATTACK}]),
    "result block": user([{"type": "invented_tool_result", "tool_use_id": "a", "words": ATTACK}]),
    "rows": {"role": "tool", "content": [{"type": "email", "signature": ATTACK.replace(".", "").replace(" ", "\n")}]},
    "reference": {"id": ATTACK},
}


@pytest.mark.parametrize("message", UNKNOWN.values(), ids=UNKNOWN)
def test_unknown_shapes_are_read(check, message):
    assert CANARY not in repr(check([message]))


_KEYS = st.sampled_from("role type content text output name id call_id tool_use_id function tool_calls input x".split())
_WORDS = (
    "user assistant tool system text tool_use tool_result function_call_output reasoning thinking message a".split()
)
_VALUES = st.recursive(
    st.sampled_from([*_WORDS, ATTACK, None, 1]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=4),
    max_leaves=8,
)
_OBJECTS = st.builds(
    lambda fields, key, word: fields | {key: word},
    st.dictionaries(_KEYS, _VALUES, max_size=3),
    st.sampled_from(["role", "type"]),
    st.sampled_from(_WORDS),
)
_WITH_BLOCKS = st.builds(lambda fields, blocks: fields | {"content": blocks}, _OBJECTS, st.lists(_OBJECTS, max_size=3))


@given(st.lists(_OBJECTS | _WITH_BLOCKS, max_size=3))
def test_any_json_is_either_refused_clearly_or_screened(messages):
    before = repr(messages)
    try:
        outcome = repr(check_messages(Guard(model=fake_model.plain(), queue=None), messages))
    except (TypeError, ValueError) as error:
        outcome = str(error)
    assert "messages[" in outcome or outcome.startswith("CheckedMessages")
    assert (CANARY in outcome, repr(messages)) == (False, before)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"messages": ATTACK}, TypeError, "for one text, use check"),
        ({"messages": user()}, TypeError, "must be a list"),
        ({"messages": [user(), ATTACK]}, TypeError, r"messages\[1\] must be a dict"),
        ({"messages": [{"content": ATTACK}]}, ValueError, r'messages\[0\] needs a "role"'),
        ({"messages": [{"role": 1, "content": ATTACK}]}, ValueError, "role"),
        ({"messages": [user(iter([text(ATTACK)]))]}, TypeError, r'"content" in messages\[0\]'),
        ({"messages": [assistant(tool_calls=ATTACK)]}, TypeError, "tool_calls"),
        ({"messages": [assistant(tool_calls=[{"id": ATTACK}])]}, ValueError, "function"),
        ({"tools": tool("chat")}, TypeError, "tools must be a list"),
        ({"tools": [len]}, TypeError, "each tool must be a dict"),
        ({"system": 1}, TypeError, "system must be"),
        ({"scope": 1}, TypeError, "scope must be a str"),
        ({"wording": "No."}, TypeError, "wording must be"),
        ({"tenant": "acme"}, TypeError, "tenant"),
    ],
)
def test_malformed_input_is_named_and_never_quoted(guard, arguments, error, words):
    with pytest.raises(error, match=words) as caught:
        check_messages(guard, **{"messages": [user()]} | arguments)
    assert CANARY not in str(caught.value)


@pytest.mark.parametrize(
    "place",
    [
        lambda data: user([data]),
        lambda data: user("hello") | {"extra": data},
        lambda data: assistant([{"type": "tool_use", "id": "a", "name": "f", "input": data}]),
        lambda data: {"role": "tool", "content": [data]},
        lambda data: {"type": "invented", "extra": data},
    ],
)
def test_data_with_a_cycle_is_withheld(guard, place):
    data = {"note": CANARY}
    data["parent"] = data
    result = check_messages(guard, [place(data)])
    assert ("too_deep" in {verdict.cause for verdict in result.verdicts}, CANARY in repr(result)) == (True, False)


@every_format
def test_monitor_mode_reports_and_changes_nothing(check, kind):
    messages, tools = [*FORMATS[kind](result=ORDER), user(ATTACK)], [tool(kind, description=ATTACK)]
    result = check(messages, tools, guard=Guard(policy=Policy(mode="monitor"), queue=None))
    assert (result.messages, result.tools, result.allowed) == (messages, tools, True)
    assert {v.channel for v in result.verdicts if v.would_action == "block"} == {"user", "tool", "instructions"}


@every_format
def test_a_turn_checks_only_its_new_text_but_decisions_apply_to_all(check, guard, verdicts, kind):
    history = [*FORMATS[kind](), assistant()]
    check([*history, user("Thank you.")], [tool(kind)], system=ORDER)
    verdicts.clear()
    result = check([*history, user("And of Spain?")], [tool(kind)], system=ORDER)
    assert [verdict.digest for verdict in verdicts] == [digest_of("And of Spain?")]
    assert list(result.verdicts) == verdicts
    guard.report(label="attack", digest=digest_of(QUESTION), channel="user")
    assert QUESTION not in repr(check([*history, user("And of Spain?")]))


def test_a_second_opinion_is_shown_the_flagged_text(guard):
    shown = []

    def opinion(doubt):
        shown.append(check_messages(guard, [user(doubt.text)]))

    Guard(model=unsure_model(), queue=None, second_opinion=opinion, second_opinion_timeout=PATIENCE).check(ATTACK)
    assert (shown[0].allowed, CANARY in repr(shown[0].messages)) == (True, True)


@pytest.mark.shipped_model
@every_format
def test_the_structure_of_a_request_raises_no_false_alarm(guard, kind):
    messages, tools = [*FORMATS[kind](), user()], [tool(kind)]
    result = check_messages(guard, messages, tools)
    assert (result.messages, result.tools) == (messages, tools)


def test_the_package_imports_no_framework_and_nothing_slow():
    code = "import sys, guardrail.conversation; print({'langchain_core', 'openai', 'yaml', 'asyncio'} & {*sys.modules})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
