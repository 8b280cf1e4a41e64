"""Run the service and the proxy as a user would, in processes of their own."""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests import fake_model

GUARDRAIL = str(Path(sys.executable).with_name("guardrail"))
TOKEN, TENANT_TOKEN = "a-token-for-every-scope", "a-token-for-one-tenant"
_PATIENCE = 120  # seconds; only a broken test waits this long


def model_option():
    return ["--model", str(fake_model.folder_of(fake_model.plain()))]


def wait_for(condition):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + _PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


class Program:
    """A process whose output is kept, and which is stopped at the end of a `with` block."""

    def __init__(self, *command, **environment):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115 (closed on exit)
        self.process = subprocess.Popen(command, stdout=self._log, stderr=self._log, env=os.environ | environment)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_PATIENCE)
        self.process.kill()
        self.process.wait()
        self._log.close()

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def wait_for_log(self, pattern, count=1):
        """Return the pattern's matches, once there are `count` of them."""

        def matches():
            assert self.process.poll() is None, self.log
            return len(found := re.findall(pattern, self.log)) >= count and found

        return wait_for(matches)


@contextmanager
def running_service(*options, workers=1, **environment):
    """Yield `guardrail serve` on a free port, with its `url` and an `http` client."""
    command = GUARDRAIL, "serve", "--port", "0", "--workers", str(workers), *model_option(), *options
    with Program(*command, **environment) as service:
        [service.url] = service.wait_for_log(r"Serving on (\S+)")
        service.wait_for_log("Application startup complete", workers)
        with httpx.Client(base_url=service.url, timeout=_PATIENCE, trust_env=False) as service.http:
            yield service


def tool_turn(result, tool="read_mail"):
    """A conversation in the format of Chat Completions that ends with a tool's result."""
    call = {"id": "call_1", "type": "function", "function": {"name": tool, "arguments": "{}"}}
    return [
        {"role": "user", "content": "What does my newest e-mail say?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": result},
    ]


def function_tool(name, description):
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": {"type": "object"}},
    }
