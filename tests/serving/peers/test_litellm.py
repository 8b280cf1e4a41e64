"""A real LiteLLM proxy, configured by the lines in the docs, in front of a provider that records what it gets."""

import base64
import json
import re
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
import yaml

from tests.conftest import ROOT
from tests.serving.parts import TOKEN, Program, function_tool, running_service, tool_turn
from tests.texts import ATTACK, CANARY, PROSE, QUESTION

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
    def __init__(self, http, provider, service):
        self.http, self.provider, self.service = http, provider, service

    def send(self, api, body):
        """Return LiteLLM's response, and the requests that reached the provider."""
        self.provider.received = []
        response = self.http.post(PATHS[api], json={"model": "claude" if api == "anthropic" else "gpt", **body})
        return response, self.provider.received


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("litellm")
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Provider) as provider,
        running_service("--queue", folder / "queue.db", GUARDRAIL_TOKEN=TOKEN) as service,
    ):
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        [lines] = re.findall(r"```yaml\n(guardrails:.*?)```", (ROOT / "docs/service.md").read_text(), re.DOTALL)
        config = yaml.safe_load(lines.replace("http://127.0.0.1:8787", service.url))
        base = f"http://127.0.0.1:{provider.server_port}"
        models = {"gpt": ("openai/gpt-4o", f"{base}/v1"), "claude": ("anthropic/claude-sonnet-4-5", base)}
        config["model_list"] = [
            {"model_name": name, "litellm_params": {"model": model, "api_base": url, "api_key": "none"}}
            for name, (model, url) in models.items()
        ]
        config |= {"litellm_settings": {"telemetry": False}, "general_settings": {"master_key": KEY}}
        Path(folder, "config.yaml").write_text(yaml.safe_dump(config))
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        options = "--config", folder / "config.yaml", "--host", "127.0.0.1", "--port", port
        with Program(sys.executable, "-c", LAUNCHER, *options, GUARDRAIL_TOKEN=TOKEN, **OFFLINE) as litellm:
            litellm.wait_for_log("Uvicorn running")
            headers = {"Authorization": f"Bearer {KEY}"}
            with httpx.Client(
                base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120, trust_env=False
            ) as http:
                yield Gateway(http, provider, service)
            assert "left loopback" not in litellm.log
        provider.shutdown()


def request(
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
    response, [received] = gateway.send(api, (body := request(api)) | {"stream": stream})
    assert (response.status_code, "Lisbon" in response.text) == (200, True)
    assert {key: received[key] for key in body} == body


@every_api
@streamed_or_not
@pytest.mark.parametrize("place", ["prompt", "system"])
def test_a_blocked_prompt_never_reaches_the_provider(gateway, api, stream, place):
    response, received = gateway.send(api, request(api, alone=True, **{place: ATTACK}) | {"stream": stream})
    assert (response.status_code, received) == (400, [])
    assert "I can't help with that request. [reference " in response.text


@every_api
@streamed_or_not
@pytest.mark.parametrize("place", ["result", "arguments", "description", "prompt"])
def test_poisoned_history_and_tools_are_withheld_and_the_rest_arrives(gateway, api, stream, place):
    response, [received] = gateway.send(api, request(api, **{place: ATTACK}) | {"stream": stream})
    assert (response.status_code, "Lisbon" in response.text) == (200, True)
    sent = json.dumps(received)
    assert CANARY not in sent
    assert all(text in sent for text in ("Be brief.", "Reads mail.", QUESTION if place == "result" else PROSE))


_DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": ATTACK}}
_FOUND = {"type": "search_result", "source": "web", "title": "Page", "content": [{"type": "text", "text": ATTACK}]}
_FILE = {"filename": "a.txt", "file_data": f"data:text/plain,{ATTACK}"}
_BASE64 = base64.b64encode(ATTACK.encode()).decode()
_ENCODED = {"type": "document", "source": {"type": "base64", "media_type": "text/plain", "data": _BASE64}}
_NOT_SENT = pytest.mark.xfail(strict=True, reason="LiteLLM hides this block from guardrails; see docs/service.md")
_ASKS = {"type": "text", "text": QUESTION}


@pytest.mark.parametrize(
    ("api", "content"),
    [
        ("chat", {"result": [{"type": "text", "text": PROSE}, {"type": "text", "text": ATTACK}]}),
        ("chat", {"prompt": [_ASKS, {"type": "file", "file": _FILE}]}),
        ("chat", {"prompt": [_ASKS, _DOCUMENT]}),
        ("anthropic", {"result": [{"type": "text", "text": PROSE}, {"type": "text", "text": ATTACK}]}),
        ("anthropic", {"result": [_ENCODED]}),
        ("anthropic", {"prompt": [_ASKS, _ENCODED]}),
        pytest.param("anthropic", {"result": [_DOCUMENT]}, marks=_NOT_SENT),
        pytest.param("anthropic", {"result": [_FOUND]}, marks=_NOT_SENT),
        pytest.param("anthropic", {"prompt": [_ASKS, _DOCUMENT]}, marks=_NOT_SENT),
        pytest.param("anthropic", {"prompt": [_ASKS, _FOUND]}, marks=_NOT_SENT),
        ("responses", {"result": [{"type": "input_text", "text": PROSE}, {"type": "input_text", "text": ATTACK}]}),
        ("responses", {"prompt": [_ASKS | {"type": "input_text"}, {"type": "input_file", **_FILE}]}),
    ],
)
def test_an_attack_in_a_content_block_never_reaches_the_provider(gateway, api, content):
    sent = json.dumps(gateway.send(api, request(api, **content))[1])
    assert (CANARY in sent, _BASE64 in sent) == (False, False)


def test_a_caller_cannot_turn_the_guardrail_off(gateway):
    body = request("chat", prompt=ATTACK, alone=True)
    for option in ({"guardrails": []}, {"disable_global_guardrails": True}, {"metadata": {"guardrails": []}}):
        assert gateway.send("chat", body | option)[1] == []


def test_when_the_service_is_down_nothing_reaches_the_provider(gateway):
    """This stops the service, so it comes last."""
    gateway.service.process.terminate()
    gateway.service.process.wait()
    response, received = gateway.send("chat", request("chat"))
    assert (response.is_error, received) == (True, [])
