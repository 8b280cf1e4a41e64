import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from guardrail import ReviewQueue
from guardrail.serving.http.access import read_tokens
from tests.commands import run
from tests.serving.parts import TENANT_TOKEN, TOKEN, running_service
from tests.texts import ALLOWED_BUT_QUEUED, CANARY, UNCERTAIN


def test_it_starts_with_no_settings_and_on_sigterm_finishes_and_flushes():
    body = json.dumps({"text": ALLOWED_BUT_QUEUED}).encode()
    head = "POST /v1/check HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nExpect: 100-continue\r\n"
    with running_service() as service:
        assert service.url.startswith("http://127.0.0.1:")
        assert service.http.post("/v1/check", json={"text": UNCERTAIN}).json()["action"] == "escalate"
        with socket.create_connection(("127.0.0.1", service.http.base_url.port)) as connection:
            connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode())
            assert b"100 Continue" in connection.recv(1_000)
            service.process.terminate()
            service.wait_for_log("Shutting down")
            connection.sendall(body)
            answer = b"".join(iter(lambda: connection.recv(10_000), b""))
        assert service.process.wait() == 0
        assert "escalate: channel=user" in service.log
        assert CANARY not in service.log
    with ReviewQueue() as queue:
        assert queue.get(json.loads(answer.partition(b"\r\n\r\n")[2])["case_id"]).action == "allow"


@pytest.mark.parametrize(
    ("options", "environment", "cause"),
    [
        (["--host", "0.0.0.0"], {}, "not a loopback address, so it needs GUARDRAIL_TOKEN"),
        (["--host", ""], {}, "not a loopback address"),
        ([], {"GUARDRAIL_TOKEN": ""}, "GUARDRAIL_TOKEN: a token needs 16 or more"),
        ([], {"GUARDRAIL_TOKEN": CANARY}, "GUARDRAIL_TOKEN: a token needs 16 or more"),
        (["--tokens", "missing"], {}, "missing: No such file"),
        (["--policy", "missing.toml"], {}, "missing.toml: No such file"),
        (["--model", "missing"], {}, "missing"),
        (["--queue", "mysql://host/name"], {}, "mysql"),
    ],
)
def test_a_bad_setting_stops_it_with_one_line(options, environment, cause):
    result = run("serve", "--port", "0", *options, **environment)
    assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)
    assert cause in result.stderr
    assert CANARY not in result.stderr


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run("serve", "--port", str(port := taken.getsockname()[1]))
    assert f"cannot listen on 127.0.0.1 at port {port}: Address already in use" in result.stderr


def test_a_file_of_tokens():
    Path("tokens").write_text(f"# ours\n\n{TOKEN}\r\n  {TENANT_TOKEN}\tAcme Ltd \n")
    assert read_tokens(Path("tokens"), None) == {TOKEN: None, TENANT_TOKEN: "Acme Ltd"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# none\n", "holds no tokens"),
        (f"{TOKEN}\n{TOKEN} acme", "line 2: .* twice"),
        (f"acme {TOKEN}", "line 1: a token"),
    ],
)
def test_a_bad_file_of_tokens(text, cause):
    Path("tokens").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_tokens(Path("tokens"), None)


def test_the_extras_are_imported_only_when_used_and_a_missing_one_is_named():
    code = """
import sys
from guardrail.cli import app
loaded = {"fastapi", "uvicorn", "starlette", "mcp", "anyio", "prometheus_client", "opentelemetry"} & sys.modules.keys()
assert not loaded, loaded

class Missing:
    def find_spec(self, name, *_):
        if name in ("fastapi", "mcp"):
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, Missing())
for arguments in (["serve"], ["mcp", "--", "server"]):
    assert app(arguments, standalone_mode=False) == 2
"""
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr
    assert re.findall(r'pip install "\.\[(\w+)\]"', errors) == ["server", "mcp"]
