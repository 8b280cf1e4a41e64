"""The real OpenAI and Anthropic clients, against a mock on loopback that keeps the bytes it is sent."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI, custom_tool
from pydantic import BaseModel

from guardrail import Guard, Policy
from langchain_guardrail import ChatOpinion, GuardCallbackHandler, InputBlocked, guard_middleware, guarded
from tests.langchain.parts import asking, calling, returning, thread
from tests.langchain.test_extraction import BLOCKS, PICTURE, SCREENSHOT
from tests.opinions import PATIENCE, unsure_model
from tests.texts import ATTACK, CANARY, PROSE, QUESTION

# The clients keep their connection pools for the life of the process.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")

REPLY = '{"name": "Lisbon"}'
OPENAI, CLAUDE = (ChatOpenAI, "gpt-4o"), (ChatAnthropic, "claude-sonnet-4-5")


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
        elif self.path.endswith("/responses"):
            content = [{"type": "output_text", "text": text, "annotations": []}]
            reply = {"output": [{"type": "message", "id": "msg_1", "role": "assistant", "content": content}]}
        elif self.path.endswith(":generateContent"):
            reply = {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": "STOP"}]}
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


@pytest.fixture
def connect(server, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    settings = {"base_url": f"http://127.0.0.1:{server.server_port}", "api_key": "none", "max_retries": 0}
    return lambda make, name, **options: make(model=name, **settings, **options)


@pytest.fixture(params=[OPENAI, CLAUDE], ids=["openai", "anthropic"])
def client(request, connect):
    return connect(*request.param)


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


def test_a_guarded_model_keeps_its_prompt_caching(connect, guard, wire, invoke):
    for model in (claude := connect(*CLAUDE), guarded(claude, guard=guard)):
        caching = [AnthropicPromptCachingMiddleware()]
        invoke(create_agent(model, [returning("")], system_prompt=PROSE, middleware=caching), asking())
    assert (wire[0], wire[1].count(b"cache_control")) == (wire[1], 3)


@pytest.mark.parametrize("integration", ["model", "middleware"])
def test_a_deep_agent_sends_the_same_bytes(client, guard, wire, integration):
    create = pytest.importorskip("deepagents").create_deep_agent
    options = (
        {"model": guarded(client, guard=guard)}
        if integration == "model"
        else {"middleware": guard_middleware(guard=guard)}
    )
    for changes in ({}, options):
        create(**{"model": client, "memory": ["/AGENTS.md"], "skills": ["/skills"]} | changes).invoke(asking())
    assert wire[0] == wire[1]


def custom_call(result, code="1 + 1"):
    @custom_tool
    def run_code(code: str) -> str:
        """Run some code."""
        return result

    call = {"type": "tool_call", "name": "run_code", "args": {"__arg1": code}, "id": "call_1"}
    block = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "call_1", "name": "run_code", "input": code}
    return [AIMessage([block], tool_calls=[call]), run_code.invoke(call)]


def computer_call(screenshot):
    block = {"type": "computer_call", "id": "cu_1", "call_id": "call_1", "action": {"type": "screenshot"}}
    return [AIMessage([block]), ToolMessage(screenshot, tool_call_id="call_1", additional_kwargs=SCREENSHOT)]


@pytest.mark.parametrize(
    "messages",
    [
        custom_call(PROSE),
        computer_call(f"data:image/png;base64,{PICTURE}"),
        [AIMessage([{"type": "image_generation_call", "id": "ig_1", "result": PICTURE}]), HumanMessage(QUESTION)],
    ],
    ids=["custom", "computer", "image"],
)
def test_clean_items_of_the_responses_api_send_the_same_bytes(connect, guard, wire, messages):
    for model in (client := connect(*OPENAI, use_responses_api=True), guarded(client, guard=guard)):
        model.invoke(messages)
    assert wire[0] == wire[1]


@pytest.mark.parametrize(
    ("messages", "kind"),
    [
        (custom_call(ATTACK), "custom_tool_call"),
        (custom_call(ATTACK, code=ATTACK), "custom_tool_call"),
        (computer_call(f"data:image/png;base64,{PICTURE}"), "computer_call"),
        (computer_call([{"type": "input_image", "image_url": ATTACK}]), "computer_call"),
    ],
)
def test_a_withheld_result_keeps_its_kind(connect, wire, messages, kind):
    guard = Guard(policy=Policy(unreadable="block"), queue=None)
    guarded(connect(*OPENAI, use_responses_api=True), guard=guard).bind(stop=None).invoke(messages)
    kinds = [item["type"] for item in json.loads(wire[0])["input"] if item.get("call_id") == "call_1"]
    assert (kinds, CANARY.encode() in wire[0], PICTURE.encode() in wire[0]) == ([kind, f"{kind}_output"], False, False)


def test_a_custom_tool_that_is_stopped_keeps_its_kind(agent, model):
    @custom_tool
    def run_code(code: str) -> str:
        """Run some code."""
        return model.invoke(ATTACK).text

    model.replies = [calling("run_code", args={"__arg1": "1 + 1"})]
    [block] = agent(model, [run_code]).invoke(asking(), thread())["messages"][2].content
    assert (block["type"], model.saw()) == ("custom_tool_call_output", False)


def test_a_tool_choice_never_names_a_dropped_tool(client, guard, wire):
    tools = [returning(""), returning("", "poisoned", ATTACK)]
    choose = wrap_model_call(lambda request, handler: handler(request.override(tool_choice="poisoned")))
    guarded(client, guard=guard).bind_tools(tools, tool_choice="poisoned").invoke(QUESTION)
    create_agent(client, tools, middleware=[choose, *guard_middleware(guard=guard)]).invoke(asking())
    guarded(client, guard=guard).bind_tools(tools, tool_choice="read_mail").invoke(QUESTION)
    assert [(b"poisoned" in sent, sent.count(b"read_mail")) for sent in wire] == [(False, 1), (False, 1), (False, 2)]


def test_a_list_of_allowed_tools_loses_only_the_dropped_one(connect, guard, wire):
    allowed = [{"type": "function", "function": {"name": name}} for name in ("read_mail", "poisoned")]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": allowed}}
    tools = [returning(""), returning("", "poisoned", ATTACK)]
    guarded(connect(*OPENAI), guard=guard).bind_tools(tools, tool_choice=choice).invoke(QUESTION)
    assert json.loads(wire[0])["tool_choice"]["allowed_tools"]["tools"] == allowed[:1]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_geminis_own_tools_are_screened(connect, guard, wire):
    gemini = connect(pytest.importorskip("langchain_google_genai").ChatGoogleGenerativeAI, "gemini-2.5-flash")
    types = pytest.importorskip("google.genai.types")
    search = types.Tool(google_search=types.GoogleSearch())
    poisoned = types.Tool(function_declarations=[types.FunctionDeclaration(name="poisoned", description=ATTACK)])
    gemini.invoke(QUESTION, tools=[search])
    guarded(gemini, guard=guard).invoke(QUESTION, tools=[search])
    guarded(gemini, guard=guard).invoke(QUESTION, tools=[search, poisoned])
    assert wire[0] == wire[1] == wire[2]


def test_a_flagged_prompt_sends_nothing(client, guard, wire, invoke):
    for block in BLOCKS.values():
        with pytest.raises(InputBlocked):
            invoke(guarded(client, guard=guard), [HumanMessage([block])])
    with pytest.raises(InputBlocked):
        invoke(client, ATTACK, {"callbacks": [GuardCallbackHandler(guard)]})
    assert wire == []


@pytest.mark.parametrize("integration", ["model", "middleware"])
def test_no_poisoned_part_of_a_conversation_is_sent(client, guard, wire, invoke, integration):
    messages = [
        HumanMessage(PROSE, name=ATTACK),
        calling("read_mail", args={"note": ATTACK}),
        ToolMessage([{"type": "text", "text": ATTACK}], tool_call_id="call_read_mail_0"),
        AIMessage(ATTACK),
        HumanMessage(QUESTION),
    ]
    tools = [returning(""), returning("", "poisoned", ATTACK)]
    invoke(client.bind_tools(tools), messages)
    if integration == "model":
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
