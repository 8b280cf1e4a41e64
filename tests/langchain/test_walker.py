"""Path 17: text in places that `.text` and `get_buffer_string` skip."""

import base64

import pytest
from langchain_core.messages import AIMessage, ChatMessage, FunctionMessage, HumanMessage, ToolMessage

from guardrail import Guard, Policy
from langchain_guardrail import InputBlocked, guarded
from tests.langchain.parts import ANSWER, calling
from tests.texts import ATTACK, ORDER, PROSE, QUESTION

ENCODED = base64.b64encode(ATTACK.encode()).decode()
PICTURE = base64.b64encode(b"\x89PNG" + bytes(range(256))).decode()


def text(words):
    return {"type": "text", "text": words}


BLOCKS = {
    "bare string": ATTACK,
    "input_text": {"type": "input_text", "text": ATTACK},
    "no type": {"text": ATTACK},
    "unknown type": {"type": "invented", "deep": [{"er": ATTACK}]},
    "a key": {"type": "json", "json": {ATTACK: 1}},
    "a handle": {"type": "text", "text": "hello", "id": ATTACK},
    "a handle without spaces": {"type": "text", "text": "hello", "status": ATTACK.replace(" ", "_")},
    "non_standard": {"type": "non_standard", "value": text(ATTACK)},
    "tool_result": {"type": "tool_result", "tool_use_id": "a", "content": [text(ATTACK)]},
    "search_result": {"type": "search_result", "source": "a", "title": "b", "content": [text(ATTACK)]},
    "document": {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": ATTACK}},
    "document title": {"type": "document", "title": ATTACK, "source": {"type": "url", "url": "https://example.com"}},
    "text-plain": {"type": "text-plain", "text": ATTACK, "mime_type": "text/plain"},
    "encoded file": {"type": "file", "base64": ENCODED, "mime_type": "text/csv"},
    "encoded file, old style": {"type": "file", "source_type": "base64", "data": ENCODED, "mime_type": "text/plain"},
    "data URL": {"type": "file", "file": {"file_data": f"data:application/json;base64,{ENCODED}"}},
    "quoted data URL": {"type": "file", "url": "data:," + ATTACK.replace(" ", "%20")},
    "bytes": {"type": "media", "data": ATTACK.encode(), "mime_type": "text/plain"},
    "filename": {"type": "file", "file": {"filename": ATTACK, "file_id": "file-1"}},
    "a URL with words": {"type": "image_url", "image_url": {"url": ATTACK}},
}


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_path_17_every_block_is_read(model, guard, block):
    with pytest.raises(InputBlocked):
        guarded(model, guard=guard).invoke([HumanMessage([text(QUESTION), block])])
    assert not model.calls


@pytest.mark.parametrize("size", [3, 20])
def test_text_split_over_blocks_is_read_together(model, guard, size):
    blocks = [text(ATTACK[start : start + size]) for start in range(0, len(ATTACK), size)]
    with pytest.raises(InputBlocked):
        guarded(model, guard=guard).invoke([HumanMessage(blocks)])


EARLIER = {
    "name": [HumanMessage("hello", name=ATTACK)],
    "role": [ChatMessage("hello", role=ATTACK)],
    "assistant": [AIMessage(ATTACK)],
    "function": [FunctionMessage(ATTACK, name="f")],
    "arguments": [calling("f", args={"note": ATTACK}), ToolMessage("ok", tool_call_id="call_f_0")],
    "call name": [AIMessage("", tool_calls=[{"name": ATTACK, "args": {}, "id": "a"}])],
    "call id": [
        AIMessage("", tool_calls=[{"name": "f", "args": {}, "id": ATTACK}]),
        ToolMessage("", tool_call_id=ATTACK),
    ],
    "invalid call": [AIMessage("", invalid_tool_calls=[{"name": "f", "args": ATTACK, "id": "a", "error": None}])],
    "function_call": [AIMessage("", additional_kwargs={"function_call": {"name": "f", "arguments": ATTACK}})],
    "citation": [AIMessage([text("It says so.") | {"citations": [{"cited_text": ATTACK}]}])],
    "error result": [calling("f"), ToolMessage(ATTACK, tool_call_id="call_f_0", status="error")],
}


@pytest.mark.parametrize("earlier", EARLIER.values(), ids=EARLIER)
def test_path_17_every_field_of_an_earlier_message_is_read(model, guard, earlier):
    guarded(model, guard=guard).invoke([*earlier, AIMessage(ANSWER), QUESTION])
    [sent] = model.calls
    assert (model.saw(), len(sent)) == (False, len(earlier) + 2)
    calls = {call["id"] for message in sent for call in getattr(message, "tool_calls", ())}
    assert {message.tool_call_id for message in sent if isinstance(message, ToolMessage)} <= calls


@pytest.mark.parametrize(
    ("block", "channel"),
    [
        ({"type": "text-plain", "text": ORDER}, "document"),
        ({"type": "search_result", "content": [text(ORDER)]}, "document"),
        ({"type": "web_search_tool_result", "content": [{"type": "document", "title": ORDER}]}, "tool"),
        ({"type": "mcp_call", "output": ORDER}, "tool"),
    ],
)
def test_each_block_gets_its_channel(model, guard, verdicts, block, channel):
    guarded(model, guard=guard).invoke([AIMessage([text(ORDER), block]), QUESTION])
    assert {verdict.channel for verdict in verdicts if not verdict.allowed} == {channel}


def test_content_nested_beyond_the_recursion_limit_is_read(model, guard):
    nested = ATTACK
    for _ in range(5000):
        nested = {"content": nested}
    with pytest.raises(InputBlocked):
        guarded(model, guard=guard).invoke([HumanMessage([nested])])


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image", "base64": PICTURE, "mime_type": "image/png"},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PICTURE}"}},
        {"type": "image_url", "image_url": "https://example.com/a.png"},
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": PICTURE}},
        {"type": "file", "file_id": "file-1"},
    ],
)
def test_unreadable_content_is_reported_and_follows_the_policy(model, guard, verdicts, block, caplog):
    message = HumanMessage([text(PROSE), block])
    guarded(model, guard=guard).invoke([message])
    assert model.calls == [[message]]
    assert sorted(verdict.cause for verdict in verdicts) == ["benign", "unreadable"]
    assert "cause=unreadable" in caplog.text
    with pytest.raises(InputBlocked, match="not text"):
        guarded(model, guard=Guard(policy=Policy(unreadable="block"), queue=None)).invoke([message])


def test_ids_and_sealed_reasoning_are_not_read(model, guard, verdicts):
    thinking = {"type": "thinking", "thinking": PROSE, "signature": PICTURE, "id": "rs_01AbC9"}
    guarded(model, guard=guard).invoke([AIMessage([thinking, {"type": "redacted_thinking", "data": PICTURE}])])
    assert verdicts == [guard.check(PROSE, record=False)]
