"""The real OpenAI and Anthropic clients, against a mock on loopback that keeps the bytes it is sent."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from guardrail import Guard
from langchain_guardrail import ChatOpinion, GuardCallbackHandler, InputBlocked, guard_middleware, guarded
from tests.langchain.parts import asking, calling, returning
from tests.langchain.test_walker import BLOCKS
from tests.opinions import PATIENCE, unsure_model
from tests.texts import ATTACK, CANARY, PROSE, QUESTION

# The clients keep their connection pools for the life of the process.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")

REPLY = '{"name": "Lisbon"}'


class City(BaseModel):
    """A city."""

    name: str


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["content-length"])))
        request = self.server.bodies[-1].decode()
        answers = dict.fromkeys(re.findall(r"\\n- (\w+): ", request), False)  # to a second opinion's questions
        text = json.dumps(answers) if answers else REPLY
        if self.path.endswith("/messages"):
            block = {"type": "text", "text": text}
            if answers and "tools" in json.loads(request):
                block = {"type": "tool_use", "id": "answers", "name": "Answers", "input": answers}
            usage = {"input_tokens": 1, "output_tokens": 1}
            reply = {
                "type": "message",
                "role": "assistant",
                "content": [block],
                "usage": usage,
            }
            reply["stop_reason"] = "end_turn"
        else:
            message = {"role": "assistant", "content": text}
            reply = {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        body = json.dumps(reply | {"id": "reply", "model": "mock"}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def wire(server):
    server.bodies = []
    return server.bodies


@pytest.fixture(params=[(ChatOpenAI, "gpt-4o"), (ChatAnthropic, "claude-sonnet-4-5")], ids=["openai", "anthropic"])
def client(request, server, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    make, name = request.param
    return make(model=name, base_url=f"http://127.0.0.1:{server.server_port}", api_key="none", max_retries=0)


@pytest.mark.parametrize(
    "use",
    [
        lambda model: model,
        lambda model: model.bind_tools([returning("")]),
        lambda model: model.with_structured_output(City, method="json_schema"),
        lambda model: (lambda _: asking()) | create_agent(model, [returning("")], response_format=City),
    ],
    ids=["plain", "tools", "structured", "agent"],
)
def test_clean_input_sends_the_same_bytes(client, guard, wire, invoke, use):
    invoke(use(client), QUESTION)
    invoke(use(guarded(client, guard=guard)), QUESTION)
    assert wire[0] == wire[1]


def test_a_flagged_prompt_sends_nothing(client, guard, wire, invoke):
    for block in BLOCKS.values():
        with pytest.raises(InputBlocked):
            invoke(guarded(client, guard=guard), [HumanMessage([block])])
    with pytest.raises(InputBlocked):
        invoke(client, ATTACK, {"callbacks": [GuardCallbackHandler(guard)]})
    assert wire == []


@pytest.mark.parametrize("door", ["model", "middleware"])
def test_no_poisoned_part_of_a_conversation_is_sent(client, guard, wire, invoke, door):
    messages = [
        HumanMessage(PROSE, name=ATTACK),
        calling("read_mail", args={"note": ATTACK}),
        ToolMessage([{"type": "text", "text": ATTACK}], tool_call_id="call_read_mail_0"),
        AIMessage(ATTACK),
        HumanMessage(QUESTION),
    ]
    tools = [returning(""), returning("", "poisoned", ATTACK)]
    invoke(client.bind_tools(tools), messages)
    if door == "model":
        invoke(guarded(client, guard=guard).bind_tools(tools), messages)
    else:
        invoke(create_agent(client, tools, middleware=guard_middleware(guard=guard)), {"messages": messages})
    unguarded, sent = wire
    assert (CANARY.encode() in unguarded, CANARY.encode() in sent) == (True, False)
    assert (sent.count(b"call_read_mail_0"), len(json.loads(sent)["tools"]), QUESTION.encode() in sent) == (2, 1, True)


@pytest.mark.parametrize(
    "use",
    [lambda model: model, guarded, lambda model: model.with_fallbacks([model])],
    ids=["plain", "guarded", "fallbacks"],
)
def test_a_second_opinion_takes_one_request(client, wire, use):
    opinion = ChatOpinion(use(client))
    guard = Guard(model=unsure_model(), queue=None, second_opinion=opinion, second_opinion_timeout=PATIENCE)
    verdict = guard.check(f"{ATTACK}\ud800", "tool")
    assert (verdict.action, verdict.cause, len(wire), CANARY.encode() in wire[0]) == (
        "allow",
        "second_opinion",
        1,
        True,
    )
