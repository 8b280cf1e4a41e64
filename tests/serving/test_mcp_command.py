"""`guardrail mcp` as a process. `make test` runs this on version 1 of the SDK, and `make test-peers` on version 2."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from guardrail import ReviewQueue
from tests.commands import run
from tests.serving.clients import IS_SDK_1, dumped, guarded, session_with
from tests.serving.parts import TOKEN, Program
from tests.texts import ALLOWED_BUT_QUEUED, ATTACK, CANARY, PROSE

ECHO_SERVER = sys.executable, Path(__file__).with_name("echo_server.py")
SDK_SERVER = sys.executable, Path(__file__).with_name("sdk_server.py")
MODES = ["legacy"] if IS_SDK_1 else ["legacy", "auto"]


@contextmanager
def proxy_to(*arguments, **environment):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(guarded(*arguments), encoding="utf-8", env=os.environ | environment, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def line(**message):
    return json.dumps({"jsonrpc": "2.0", **message})


def ask(process, method, **params):
    print(line(id=1, method=method, params=params), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


@pytest.fixture(scope="module")
def url():
    with Program(*SDK_SERVER, TOKEN) as server:
        yield server.wait_for_log(r"http://\S+/mcp")[0]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_between_the_official_client_and_server(request, transport, mode):
    if transport == "http":
        command = guarded("--url", request.getfixturevalue("url"), "--header", "Authorization: Bearer ${SECRET}")
    else:
        command = guarded("--", *SDK_SERVER)
    progress = asyncio.Queue()

    async def on_progress(*report):
        progress.put_nowait(report)

    async with session_with(command, mode, SECRET=TOKEN) as session:
        if mode == "auto":
            assert session.protocol_version >= "2026-07-28"
        assert [tool.name for tool in (await session.list_tools()).tools] == ["echo", "wait", "after_cancellation"]
        assert "withheld" in (await dumped(session.call_tool("poisoned", {})))["message"]

        long = PROSE + " " * 600_000  # twice over, it is above the SDK's default limit for one event
        assert (await dumped(session.call_tool("echo", {"text": long})))["structuredContent"] == {"result": long}
        for call in (
            session.call_tool("echo", {"text": ATTACK}, progress_callback=on_progress),
            session.read_resource("note://poisoned"),
            session.get_prompt("plan", {"topic": ATTACK}),
        ):
            answer = await dumped(call)
            assert ("code" in answer, "withheld" in str(answer), CANARY in str(answer)) == (False, True, False)
        assert await progress.get() == (1, 2, "Half done")
        assert "note://none" in (await dumped(session.read_resource("note://none")))["message"]

        if not IS_SDK_1:  # whose client does not tell the server of a cancellation
            waiting = asyncio.create_task(session.call_tool("wait", {}, progress_callback=on_progress))
            await progress.get()
            waiting.cancel()
            assert (await session.call_tool("after_cancellation", {})).content[0].text == "cancelled"


def test_standard_output_carries_only_the_protocol_and_the_last_answer_is_delivered():
    passing = [
        line(method="notifications/progress", params={"progressToken": 7, "progress": 0.5}),
        line(method="notifications/vendor", params={"null": None, "big": 2**70, "text": "é\u2028😀"}),
        line(id="s", method="roots/list"),
        line(id=1, error={"code": -32000, "message": "No such file", "data": {"path": None}}),
        line(id=2, result={"content": [{"type": "text", "text": ALLOWED_BUT_QUEUED}], "new": None}),
    ]
    noise = [f"Starting. {ATTACK}", f"[{line(id=2, result={'content': ATTACK})}]"]
    smuggling = line(method="notifications/tools/list_changed", other=ATTACK)
    requests = [
        "not JSON",
        line(id=1, method="ping"),
        line(id=2, method="tools/call", params={"lines": [*noise, smuggling, *passing]}),
    ]
    with proxy_to("--", *ECHO_SERVER) as proxy:
        output, errors = proxy.communicate("\n".join(requests) + "\n")
    messages = [each for each in map(json.loads, output.rstrip().split("\n")) if each.get("id", 0) is not None]
    assert messages == list(map(json.loads, [line(method="notifications/tools/list_changed"), *passing]))
    assert (proxy.returncode, CANARY in errors) == (0, False)
    with ReviewQueue("queue.db") as queue:
        assert any(case.action == "allow" for case in queue.pending())


def test_an_answer_that_cannot_be_read_becomes_an_error():
    deep = json.loads("[" * 300 + "]" * 300)
    with proxy_to("--", *ECHO_SERVER) as proxy:
        for answer in ({"result": {"a": "\ud83d"}}, {"result": {"a": deep}}, {"result": ATTACK}, {"error": ATTACK}):
            received = ask(proxy, "tools/call", lines=[line(id=1, **answer)])
            assert ("error" in received, CANARY in str(received)) == (True, False)


def test_the_server_gets_its_arguments_and_environment_and_is_stopped_with_the_proxy():
    with proxy_to(*ECHO_SERVER, "--stubborn", "--scope", KEY="secret", GUARDRAIL_TOKEN=TOKEN) as proxy:
        found = ask(proxy, "inspect", names=["KEY", "GUARDRAIL_TOKEN"])["result"]
        assert (found["arguments"], found["values"]) == (["--stubborn", "--scope"], ["secret", None])
        proxy.terminate()
        assert proxy.wait() == 0
    with pytest.raises(ProcessLookupError):
        os.kill(found["pid"], 0)


def test_when_the_server_dies_the_client_is_told_and_the_proxy_ends():
    with proxy_to("--", *ECHO_SERVER) as proxy:
        assert ask(proxy, "exit")["error"]["code"] == -32000
        assert proxy.wait() == 2
        assert proxy.stderr.read().endswith("guardrail: the MCP server closed the connection\n")


def test_a_refused_token_is_named(url):
    with proxy_to("--url", f"{url}?key={CANARY}") as proxy:
        assert "error" in ask(proxy, "initialize")
        errors = proxy.communicate()[1]
    assert ("HTTP status 401" in errors, CANARY in errors) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give either"),
        (["--url", "http://127.0.0.1", "--", "server"], "give either"),
        (["--header", "A: b", "--", "server"], "--header needs --url"),
        (["--", "no-such-program"], "there is no program 'no-such-program'"),
        (["--url", "127.0.0.1/mcp"], "--url must start with"),
        (["--url", "http://127.0.0.1", "--header", CANARY], "--header must be 'NAME: VALUE'"),
        (["--url", "http://127.0.0.1", "--header", "A: $NOT_SET"], "NOT_SET, which is not set"),
        (["--url", "http://127.0.0.1", "--header", f"A: {CANARY}$"], "write $$"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    result = run("mcp", *arguments)
    assert (result.exit_code, result.stdout, cause in result.stderr, CANARY in result.stderr) == (2, "", True, False)
