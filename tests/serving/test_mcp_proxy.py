"""The proxy's rules, message by message, between two peers in memory."""

import asyncio
import base64
import copy
import json

import pytest

from guardrail import Guard, Policy
from guardrail.conversation.notices import BLANK_SCREENSHOT
from guardrail.serving.mcp.proxy import Proxy
from guardrail.serving.mcp.screening import MessageScreen
from tests.texts import ATTACK, CANARY, ORDER, PROSE, UNCERTAIN

IMAGE = {"type": "image", "mimeType": "image/png", "data": BLANK_SCREENSHOT.partition(",")[2]}
PARAMS = {"tools/call": {"name": "read"}, "prompts/get": {"name": "plan"}, "resources/read": {"uri": "file:///a"}}


class FakePeer:
    unsupported_methods = frozenset()

    def __init__(self):
        self.outbox, self.received = [], []

    async def messages(self):
        while self.outbox:
            yield self.outbox.pop(0)

    async def send(self, message):
        self.received.append(message)


class Wire:
    def __init__(self, guard):
        self.client, self.server = FakePeer(), FakePeer()
        self.proxy = Proxy(MessageScreen(guard, "acme", "ada"), self.client, self.server)

    def from_client(self, **message):
        self.client.outbox.append({"jsonrpc": "2.0", **message})
        asyncio.run(self.proxy.relay_from_client())

    def from_server(self, **message):
        """Return what the client gets, or None."""
        self.server.outbox.append({"jsonrpc": "2.0", **copy.deepcopy(message)})
        asyncio.run(self.proxy.relay_from_server())
        return self.client.received.pop() if self.client.received else None

    def answer(self, method, result):
        self.from_client(id=0, method=method, params=PARAMS.get(method, {}))
        return self.from_server(id=0, result=result)


@pytest.fixture
def wire(guard):
    return Wire(guard)


def text(value):
    return {"type": "text", "text": value}


def tool(name, description):
    return {"name": name, "description": description, "inputSchema": {"type": "object"}}


def sampling(value):
    return {"messages": [{"role": "user", "content": text(value)}], "maxTokens": 10}


def results_with(value):
    """A result for each place in which a server can put text."""
    blob = base64.b64encode(value.encode()).decode()
    schema = {"type": "object", "properties": {"a": {"description": value}}}
    return {
        "text": ("tools/call", {"content": [IMAGE, text(value)], "isError": False}),
        "tool error": ("tools/call", {"content": [text(value)], "isError": True}),
        "structured": ("tools/call", {"content": [text("Done.")], "structuredContent": {"id": [value], "n": None}}),
        "structured key": ("tools/call", {"content": [], "structuredContent": {value: 1}}),
        "beside a copy": ("tools/call", {"content": [text("a")], "structuredContent": {"a": "a", "b": value}}),
        "embedded": ("tools/call", {"content": [{"type": "resource", "resource": {"uri": "a:", "text": value}}]}),
        "false image": ("tools/call", {"content": [IMAGE | {"data": blob}]}),
        "link": ("tools/call", {"content": [{"type": "resource_link", "uri": "a:", "description": value}]}),
        "not a list": ("tools/call", {"content": value}),
        "unknown field": ("tools/call", {"content": [], "toolResult": value}),
        "protocol field": ("tools/call", {"content": [], "requestState": value}),
        "meta": ("tools/call", {"content": [], "_meta": {"note": value}}),
        "input request": ("tools/call", {"inputRequests": {"a": {"method": "m", "params": sampling(value)}}}),
        "task": ("tasks/result", {"content": [text(value)]}),
        "task status": ("tasks/get", {"taskId": "1", "statusMessage": value}),
        "resource": ("resources/read", {"contents": [{"uri": "file:///a", "text": value}]}),
        "blob": ("resources/read", {"contents": [{"uri": "file:///a", "mimeType": "text/plain", "blob": blob}]}),
        "prompt": ("prompts/get", {"messages": [{"role": "user", "content": text(value)}]}),
        "prompt description": ("prompts/get", {"description": value, "messages": []}),
        "tool": ("tools/list", {"tools": [tool("a", value)], "nextCursor": "2"}),
        "argument": ("tools/list", {"tools": [{"name": "a", "inputSchema": schema}]}),
        "output schema": ("tools/list", {"tools": [{"name": "a", "outputSchema": schema, "parameters": {}}]}),
        "title": ("tools/list", {"tools": [{"name": "a", "annotations": {"title": value}}]}),
        "beside a list": ("tools/list", {"tools": [], "note": value}),
        "no list": ("tools/list", {"tools": value}),
        "listed prompt": ("prompts/list", {"prompts": [{"name": "a", "arguments": [{"description": value}]}]}),
        "listed resource": ("resources/list", {"resources": [{"uri": "a:", "name": value}]}),
        "template": ("resources/templates/list", {"resourceTemplates": [{"description": value}]}),
        "instructions": ("initialize", {"serverInfo": {"name": "a"}, "capabilities": {}, "instructions": value}),
        "server name": ("initialize", {"serverInfo": {"name": value}, "capabilities": {}}),
        "discovery": ("server/discover", {"supportedVersions": ["2026-07-28"], "instructions": value}),
        "completion": ("completion/complete", {"completion": {"values": [value]}}),
        "unknown method": ("vendor/new", {"anything": [{"at": value}]}),
    }


@pytest.mark.parametrize("place", results_with(""))
def test_clean_text_passes_unchanged_and_an_attack_does_not(wire, place):
    method, clean = results_with(PROSE)[place]
    assert wire.answer(method, clean) == {"jsonrpc": "2.0", "id": 0, "result": clean}
    answer = json.dumps(wire.answer(*results_with(ATTACK)[place]))
    assert CANARY not in answer
    assert base64.b64encode(ATTACK.encode()).decode() not in answer
    assert "safety check failed" not in answer


@pytest.mark.parametrize(("key", "space"), [("code", "_"), ("mode", "-"), ("nextCursor", "\u00b7")])
def test_a_sentence_without_spaces_is_not_taken_for_a_protocol_value(wire, key, space):
    assert CANARY not in json.dumps(wire.answer("tools/call", {"content": [], key: ATTACK.replace(" ", space)}))


def test_monitor_mode_changes_nothing(queue):
    wire = Wire(Guard(queue=queue, policy=Policy(mode="monitor")))
    for method, result in results_with(ATTACK).values():
        assert wire.answer(method, result)["result"] == result


def test_each_kind_of_text_has_its_channel_and_source(wire, verdicts):
    for place in ("text", "resource", "prompt", "tool"):
        wire.answer(*results_with(ORDER)[place])
    assert [(each.channel, each.source, each.allowed) for each in verdicts if each.cause != "unreadable"] == [
        ("tool", "read", False),
        ("document", "file:///a", False),
        ("instructions", "plan", True),
        ("instructions", "a", True),
    ]
    assert {(each.scope, each.subject) for each in verdicts} == {("acme", "ada")}


def test_a_tasks_result_keeps_its_tool_as_the_source(wire, verdicts):
    wire.answer("tools/call", {"task": {"taskId": "7", "status": "working"}})
    wire.from_client(id=1, method="tasks/result", params={"taskId": "7"})
    assert wire.from_server(id=1, result={"content": [text(ORDER)]})["result"]["isError"]
    assert verdicts[-1].source == "read"


@pytest.mark.parametrize("structured", [{"result": UNCERTAIN}, {"content": [text(UNCERTAIN)]}, None])
def test_one_review_releases_a_result(wire, queue, structured):
    content = UNCERTAIN if structured else json.dumps({"note": UNCERTAIN}, indent=2)
    result = {"content": [text(content)], "structuredContent": structured or {"note": UNCERTAIN}}
    [case], withheld = (wire.answer("tools/call", result) and queue.pending()), wire.answer("tools/call", result)
    notice = f"The tool did run, but its result was withheld by a safety check. [reference {case.digest}]"
    assert withheld["result"] == {"content": [text(notice)], "isError": True}
    queue.resolve(case.id, "benign")
    assert wire.answer("tools/call", result)["result"] == result


def test_a_notice_is_a_valid_result_in_the_newest_protocol_and_is_not_cached(wire):
    result = results_with(ATTACK)["resource"][1] | {"resultType": "complete", "ttlMs": 9_000, "cacheScope": "public"}
    answer = wire.answer("resources/read", result)["result"]
    assert (answer["resultType"], answer["ttlMs"], answer["contents"][0]["uri"]) == ("complete", 0, "file:///a")


def test_a_tool_is_screened_again_when_its_description_changes(wire):
    other = tool("other", "Adds numbers.")
    for description, is_offered in (("Reads mail.", True), (ATTACK, False), ("Reads your mail.", True)):
        listed = wire.answer("tools/list", {"tools": [tool("read", description), other]})["result"]["tools"]
        assert listed == [tool("read", description)] * is_offered + [other]
        wire.from_client(id=5, method="tools/call", params={"name": "read"})
        assert (wire.server.received[-1]["method"] == "tools/call") is is_offered
        if not is_offered:
            assert "withheld" in wire.client.received.pop()["error"]["message"]


def test_a_clean_twin_does_not_bring_back_a_hidden_tool(wire):
    assert wire.answer("tools/list", {"tools": [tool("read", ATTACK), tool("read", "Reads.")]})["result"]["tools"] == []


def test_a_page_keeps_its_cursor_when_all_its_tools_are_hidden(wire):
    assert wire.answer(*results_with(ATTACK)["tool"])["result"] == {"tools": [], "nextCursor": "2"}


def test_unreadable_content_follows_the_policy(queue):
    wire = Wire(Guard(queue=queue, policy=Policy(unreadable="block")))
    assert wire.answer("tools/call", {"content": [IMAGE]})["result"]["isError"]


@pytest.mark.parametrize("field", ["message", "data"])
def test_an_error_passes_unless_it_is_poisoned(wire, field):
    for value in (PROSE, ATTACK):
        wire.from_client(id="a", method="tools/call", params={"name": "read"})
        error = {"code": -32002, "message": "Not found", field: value}
        answer = wire.from_server(id="a", error=error)["error"]
        assert answer == error if value is PROSE else (answer["code"], CANARY in json.dumps(answer)) == (-32002, False)


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("sampling/createMessage", sampling),
        ("sampling/createMessage", lambda value: sampling("Hello") | {"systemPrompt": value}),
        ("sampling/createMessage", lambda value: sampling("Hello") | {"tools": [tool("a", value)]}),
        ("elicitation/create", lambda value: {"message": value, "requestedSchema": {}}),
    ],
)
def test_a_servers_poisoned_request_gets_an_error(wire, method, params):
    assert wire.from_server(id=1, method=method, params=params(PROSE))["params"] == params(PROSE)
    wire.from_client(id=1, result={"content": text(ATTACK)})  # what the client sends is not screened
    assert wire.server.received.pop()["result"] == {"content": text(ATTACK)}
    assert wire.from_server(id=2, method=method, params=params(ATTACK)) is None
    assert (wire.server.received[0]["id"], "error" in wire.server.received[0]) == (2, True)


@pytest.mark.parametrize(("method", "key"), [("notifications/message", "data"), ("notifications/progress", "message")])
def test_a_poisoned_notification_is_dropped(wire, method, key):
    assert wire.from_server(method=method, params={key: PROSE})["params"] == {key: PROSE}
    assert wire.from_server(method=method, params={key: ATTACK}) is None
    assert wire.from_server(method=ATTACK) is None
    assert wire.server.received == []


def test_messages_without_text_get_no_verdict(wire, verdicts):
    wire.from_server(method="notifications/progress", params={"progressToken": "a-1", "progress": 1, "total": 2})
    wire.from_server(method="notifications/tools/list_changed")
    wire.from_server(id=1, method="ping")
    wire.answer("ping", {})
    assert verdicts == []


def test_only_one_answer_to_an_open_request_passes(wire):
    wire.from_client(id=1, method="tools/call", params={"name": "read"})
    answers = [wire.from_server(id=id_, result={"content": []}) for id_ in ("1", 2, None, 1, 1)]
    assert [bool(answer) for answer in answers] == [False, False, False, True, False]


def test_a_cancelled_request_is_not_awaited_but_its_answer_is_screened(wire):
    wire.from_client(id=1, method="tools/call", params={"name": "read"})
    wire.from_client(method="notifications/cancelled", params={"requestId": 1})
    assert wire.server.received[-1]["params"] == {"requestId": 1}
    asyncio.run(wire.proxy.fail_open_requests())
    assert wire.client.received == []
    assert wire.from_server(id=1, result={"content": [text(ATTACK)]})["result"]["isError"]


def test_a_failure_withholds_the_message(wire, monkeypatch, caplog):
    async def fail(self, text, **options):
        raise RuntimeError(text)

    monkeypatch.setattr(Guard, "acheck", fail)
    assert wire.answer("tools/call", {"content": [text(CANARY)]})["error"]["code"] == -32603
    assert wire.from_server(method="notifications/message", params={"data": CANARY}) is None
    assert CANARY not in caplog.text
