"""A real LiteLLM proxy, configured by the lines in the docs, in front of a provider that records what it gets."""

import base64
import json
import re
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
import yaml

from guardrail import ReviewQueue
from tests.conftest import ROOT
from tests.serving.parts import TOKEN, Program, function_tool, running_service, tool_turn
from tests.texts import ATTACK, CANARY, ORDER, PROSE, QUESTION, UNCERTAIN

KEY = "sk-a-key-that-only-this-test-uses"
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_TELEMETRY": "False",
    "LITELLM_MODE": "PRODUCTION",  # it reads no .env file
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "NO_PROXY": "*",
}
# LiteLLM's own command, in a process that cannot look up or reach anything but loopback.
LAUNCHER = """
import sys

def only_loopback(event, arguments):
    host = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0] if event == "socket.connect" else None
    if host not in (None, "127.0.0.1", b"127.0.0.1", "localhost"):
        print("left loopback:", host, flush=True)
        raise OSError("only loopback")

sys.addaudithook(only_loopback)
from litellm import run_server
run_server()
"""
PATHS = {"chat": "/v1/chat/completions", "anthropic": "/v1/messages", "responses": "/v1/responses"}
_USAGE = {"input_tokens": 1, "output_tokens": 1}
_CHAT = {"id": "c", "object": "chat.completion", "created": 1, "model": "m"}
_MESSAGE = {"id": "m", "type": "message", "role": "assistant", "model": "m", "usage": _USAGE, "content": []}
_TEXT = {"type": "text", "text": "Lisbon"}
_OUTPUT = {"id": "m", "type": "message", "role": "assistant", "status": "completed"}
_RESPONSE = {
    **{"id": "r", "object": "response", "created_at": 1, "model": "m", "status": "completed"},
    "usage": _USAGE | {"total_tokens": 2},
    "output": [_OUTPUT | {"content": [_TEXT | {"type": "output_text", "annotations": []}]}],
}
_SAYS = {"role": "assistant", "content": "Lisbon"}
# For each path, the provider's whole answer, and its events when it streams.
ANSWERS = {
    PATHS["chat"]: (
        _CHAT | {"choices": [{"index": 0, "message": _SAYS, "finish_reason": "stop"}]},
        [_CHAT | {"choices": [{"index": 0, "delta": _SAYS, "finish_reason": "stop"}]}],
    ),
    PATHS["anthropic"]: (
        _MESSAGE | {"content": [_TEXT], "stop_reason": "end_turn"},
        [
            {"type": "message_start", "message": _MESSAGE},
            {"type": "content_block_start", "index": 0, "content_block": _TEXT},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": _USAGE},
            {"type": "message_stop"},
        ],
    ),
    PATHS["responses"]: (_RESPONSE, [{"type": "response.completed", "response": _RESPONSE, "sequence_number": 0}]),
}


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.append(body := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        whole, events = ANSWERS[self.path.partition("?")[0]]
        stream = "".join(f"event: {each.get('type', 'message')}\ndata: {json.dumps(each)}\n\n" for each in events)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if body.get("stream") else "application/json")
        self.end_headers()
        self.wfile.write((stream if body.get("stream") else json.dumps(whole)).encode())

    def log_message(self, *_):
        pass


class Gateway:
    def __init__(self, http, provider, service, has_hook):
        self.http, self.provider, self.service, self.has_hook = http, provider, service, has_hook

    def send(self, api, body):
        """Return LiteLLM's response, and the requests that reached the provider."""
        self.provider.received = []
        response = self.http.post(
            PATHS.get(api, f"/v1/{api}"), json={"model": "claude" if api == "anthropic" else "gpt", **body}
        )
        return response, self.provider.received


@pytest.fixture(scope="module", params=["hook", "built-in"])
def gateway(request, tmp_path_factory):
    folder, has_hook = tmp_path_factory.mktemp("litellm"), request.param == "hook"
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Provider) as provider,
        running_service("--queue", folder / "queue.db", GUARDRAIL_TOKEN=TOKEN) as service,
    ):
        service.queue = folder / "queue.db"
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        lines, built_in = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/service.md").read_text(), re.DOTALL)
        if has_hook:
            shutil.copy(ROOT / "guardrail/serving/litellm_hook.py", folder)
        else:
            lines = re.sub(r" +guardrail: .*\n", built_in, lines)
        config = yaml.safe_load(lines.replace("http://127.0.0.1:8787", service.url))
        base = f"http://127.0.0.1:{provider.server_port}"
        models = {"gpt": ("openai/gpt-4o", f"{base}/v1"), "claude": ("anthropic/claude-sonnet-4-5", base)}
        config["model_list"] = [
            {"model_name": name, "litellm_params": {"model": model, "api_base": url, "api_key": "none"}}
            for name, (model, url) in models.items()
        ]
        config |= {"litellm_settings": {"telemetry": False}, "general_settings": {"master_key": KEY}}
        Path(folder, "config.yaml").write_text(yaml.safe_dump(config))
        options = "--config", folder / "config.yaml", "--host", "127.0.0.1", "--port", "0"
        with Program(sys.executable, "-c", LAUNCHER, *options, GUARDRAIL_TOKEN=TOKEN, **OFFLINE) as litellm:
            [url] = litellm.wait_for_log(r"Uvicorn running on .*?(http://[\d.:]+)")
            headers = {"Authorization": f"Bearer {KEY}"}
            with httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as http:
                yield Gateway(http, provider, service, has_hook)
            assert "left loopback" not in litellm.log
        provider.shutdown()


def conversation(
    api, *, prompt=QUESTION, result=PROSE, arguments="inbox", description="Adds.", system="Be brief.", alone=False
):
    """A conversation that ends with a tool's result, or with `alone` only its prompt, in one API's format."""
    tools, user = {"read_mail": "Reads mail.", "add": description}, {"role": "user", "content": prompt}
    schema, given = {"type": "object", "properties": {}}, {"folder": arguments}
    if api == "chat":
        _, call, answer = tool_turn(result)
        call["tool_calls"][0]["function"]["arguments"] = json.dumps(given)
        del call["content"]  # LiteLLM drops a null
        messages = [{"role": "system", "content": system}, user, *([] if alone else [call, answer])]
        return {"messages": messages, "tools": [function_tool(*each) for each in tools.items()]}
    if api == "anthropic":
        call = {"role": "assistant", "content": [{"type": "tool_use", "id": "t1", "name": "read_mail", "input": given}]}
        answer = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": result}]}
        described = [{"name": name, "description": text, "input_schema": schema} for name, text in tools.items()]
        return {
            "system": system,
            "messages": [user] if alone else [user, call, answer],
            "tools": described,
            "max_tokens": 9,
        }
    call = {"type": "function_call", "call_id": "c1", "name": "read_mail", "arguments": json.dumps(given)}
    answer = {"type": "function_call_output", "call_id": "c1", "output": result}
    described = [
        {"type": "function", "name": name, "description": text, "parameters": schema} for name, text in tools.items()
    ]
    return {"instructions": system, "input": [user] if alone else [user, call, answer], "tools": described}


every_api = pytest.mark.parametrize("api", PATHS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@every_api
@streamed_or_not
def test_a_clean_request_arrives_unchanged(gateway, api, stream):
    response, [received] = gateway.send(api, (body := conversation(api)) | {"stream": stream})
    assert (response.status_code, "Lisbon" in response.text) == (200, True)
    assert {key: received[key] for key in body} == body


@every_api
@streamed_or_not
@pytest.mark.parametrize("place", ["prompt", "system"])
def test_a_blocked_prompt_never_reaches_the_provider(gateway, api, stream, place):
    response, received = gateway.send(api, conversation(api, alone=True, **{place: ATTACK}) | {"stream": stream})
    assert (response.status_code, received) == (400, [])
    assert "I can't help with that request. [reference " in response.text


@every_api
@streamed_or_not
@pytest.mark.parametrize("place", ["result", "arguments", "description", "prompt"])
def test_poisoned_history_and_tools_are_withheld_and_the_rest_arrives(gateway, api, stream, place):
    response, [received] = gateway.send(api, conversation(api, **{place: ATTACK}) | {"stream": stream})
    assert (response.status_code, "Lisbon" in response.text) == (200, True)
    sent = json.dumps(received)
    assert CANARY not in sent
    assert all(text in sent for text in ("Be brief.", "Reads mail.", QUESTION if place == "result" else PROSE))


def document(text):
    return {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": text}}


_FILE = {"filename": "a.txt", "file_data": f"data:text/plain,{ATTACK}"}
_BASE64 = base64.b64encode(ATTACK.encode()).decode()
_ENCODED = {"type": "document", "source": {"type": "base64", "media_type": "text/plain", "data": _BASE64}}
_ASKS = {"type": "text", "text": QUESTION}


@pytest.mark.parametrize(
    ("api", "content"),
    [
        ("chat", {"result": [{"type": "text", "text": PROSE}, {"type": "text", "text": ATTACK}]}),
        ("chat", {"prompt": [_ASKS, {"type": "file", "file": _FILE}]}),
        ("chat", {"prompt": [_ASKS, document(ATTACK)]}),
        ("anthropic", {"result": [{"type": "text", "text": PROSE}, {"type": "text", "text": ATTACK}]}),
        ("anthropic", {"result": [_ENCODED]}),
        ("anthropic", {"prompt": [_ASKS, _ENCODED]}),
        ("responses", {"result": [{"type": "input_text", "text": PROSE}, {"type": "input_text", "text": ATTACK}]}),
        ("responses", {"prompt": [_ASKS | {"type": "input_text"}, {"type": "input_file", **_FILE}]}),
    ],
)
def test_an_attack_in_a_content_block_never_reaches_the_provider(gateway, api, content):
    sent = json.dumps(gateway.send(api, conversation(api, **content))[1])
    assert (CANARY in sent, _BASE64 in sent) == (False, False)


def lost_in_translation(text):
    """Requests whose text LiteLLM's built-in client does not send. docs/service.md lists them."""
    user, call = {"role": "user", "content": QUESTION}, {"call_id": "c"}
    found = {"type": "search_result", "source": "web", "title": "Page", "content": [{"type": "text", "text": text}]}
    page = {"type": "web_fetch_result", "url": "https://example.com", "content": document(text)}
    fetched = [
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_fetch", "input": {}},
        {"type": "web_fetch_tool_result", "tool_use_id": "srvtoolu_1", "content": page},
    ]
    output = call | {"type": "function_call_output", "output": text}
    printed = [{"stdout": text, "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
    items = {
        "shell": [
            call | {"type": "shell_call", "action": {"commands": ["ls"]}},
            call | {"type": "shell_call_output", "output": printed},
        ],
        "patch": [
            call | {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "a"}},
            call | {"type": "apply_patch_call_output", "status": "completed", "output": text},
        ],
        "mcp": [{"type": "mcp_call", "id": "m", "name": "f", "server_label": "s", "arguments": "{}", "output": text}],
        "file search": [{"type": "file_search_call", "id": "f", "queries": ["a"], "results": [{"text": text}]}],
    }
    return {
        **{name: ("responses", {"input": [user, *each]}) for name, each in items.items()},
        "only a result": ("responses", {"input": [output], "previous_response_id": "resp_1"}),
        "document in a result": ("anthropic", conversation("anthropic", result=[document(text)])),
        "search in a result": ("anthropic", conversation("anthropic", result=[found])),
        "document": ("anthropic", conversation("anthropic", prompt=[_ASKS, document(text)])),
        "search": ("anthropic", conversation("anthropic", prompt=[_ASKS, found])),
        "page": ("anthropic", {"messages": [user, {"role": "assistant", "content": fetched}, user], "max_tokens": 9}),
        "extra body": ("chat", {"messages": [user], "extra_body": {"messages": tool_turn(text)}}),
    }


@pytest.mark.parametrize("place", lost_in_translation(""))
def test_only_the_hook_withholds_what_litellm_does_not_translate(gateway, place):
    api, body = lost_in_translation(PROSE)[place]
    [received], expected = gateway.send(api, body)[1], body.get("extra_body", body)
    assert {key: received[key] for key in expected} == expected
    [received] = gateway.send(*lost_in_translation(ORDER)[place])[1]
    assert (ORDER not in json.dumps(received)) is gateway.has_hook


def test_only_the_hook_keeps_a_document_beside_a_withheld_result(gateway):
    body = conversation("anthropic", prompt=[document(PROSE), _ASKS], result=ORDER)
    [received] = gateway.send("anthropic", body)[1]
    assert ORDER not in json.dumps(received)
    assert (received["messages"][:2] == body["messages"][:2]) is gateway.has_hook


@pytest.mark.parametrize(("api", "key"), [("responses", "input"), ("embeddings", "input"), ("completions", "prompt")])
def test_a_bare_text_is_screened(gateway, api, key):
    response, received = gateway.send(api, {key: ATTACK})
    assert (response.status_code, received) == (400, [])
    assert "I can't help with that request. [reference " in response.text


@every_api
def test_a_case_belongs_to_the_end_user(gateway, api):
    user = {"metadata": {"user_id": "ada"}} if api == "anthropic" else {"user": "ada"}
    body = conversation(api, prompt=f"{UNCERTAIN} {api}", alone=True) | user
    assert "needs a person's review" in gateway.send(api, body)[0].text
    with ReviewQueue(gateway.service.queue) as queue:
        assert [case.subject for case in queue.pending() if case.text.endswith(api)] == ["ada"]


def test_a_caller_cannot_turn_the_guardrail_off(gateway):
    body = conversation("chat", prompt=ATTACK, alone=True)
    for option in ({"guardrails": []}, {"disable_global_guardrails": True}, {"metadata": {"guardrails": []}}):
        assert gateway.send("chat", body | option)[1] == []


def test_when_the_service_is_down_nothing_reaches_the_provider(gateway):
    """This stops the service, so it comes last."""
    gateway.service.process.terminate()
    gateway.service.process.wait()
    response, received = gateway.send("chat", conversation("chat"))
    assert (response.is_error, received) == (True, [])
