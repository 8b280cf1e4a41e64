"""What the real OpenAI and Anthropic SDKs send, to a mock transport. Nothing opens a socket."""

import json
import sys
from collections.abc import Iterator
from functools import cache

import anthropic
import openai
import pytest
from anthropic.types import MessageParam
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam
from pydantic import TypeAdapter

from guardrail.conversation import check_messages
from tests.conversation.samples import FORMATS, SLOTS, assistant, chat, claude, responses, tool, user
from tests.texts import ATTACK, CANARY, ORDER

pytestmark = pytest.mark.parametrize("kind", FORMATS)


class Provider:
    """Sends requests through the SDK for one format, and keeps their bodies."""

    def __init__(self, kind, said="Let me look."):
        self.kind, self.bodies = kind, []
        self.reply = {
            "chat": {"choices": [{"index": 0, "finish_reason": "stop", "message": chat(said=said)[2]}]},
            "responses": {"output": responses(said=said)[3:6]},
            "claude": claude(said=said)[1],
        }[kind]
        sdk, client = (anthropic, anthropic.Anthropic) if kind == "claude" else (openai, openai.OpenAI)
        self.http = sys.modules[sdk.DefaultHttpxClient.__base__.__module__.partition(".")[0]]
        http_client = self.http.Client(transport=self.http.MockTransport(self._answer), trust_env=False)
        self.client = client(api_key="none", base_url="http://127.0.0.1", http_client=http_client)

    def _answer(self, request):
        self.bodies.append(request.content)
        return self.http.Response(200, json=self.reply)

    def send(self, messages, tools=()):
        """Return the reply as an application appends it to its history: as the SDK's own objects."""
        if self.kind == "chat":
            return [
                self.client.chat.completions.create(model="mock", messages=messages, tools=tools).choices[0].message
            ]
        if self.kind == "responses":
            return self.client.responses.create(model="mock", input=messages, tools=tools).output
        return [
            assistant(self.client.messages.create(model="mock", max_tokens=9, messages=messages, tools=tools).content)
        ]

    def last_messages(self):
        return json.loads(self.bodies[-1])["input" if self.kind == "responses" else "messages"]


@cache
def adapter(kind):
    types = {"chat": ChatCompletionMessageParam, "responses": ResponseInputItemParam, "claude": MessageParam}
    return TypeAdapter(types[kind])


def exhaust(value):
    """The SDKs declare their lists as iterables, which pydantic validates only when they are read."""
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list | Iterator) else ():
        exhaust(item)


def assert_valid(kind, messages):
    """Each message fits the SDK's own types, and each call has its result."""
    calls, results = [], []
    for message in messages:
        exhaust(adapter(kind).validate_python(message))
        blocks = message["content"] if isinstance(message.get("content"), list) else []
        calls += [call["id"] for call in message.get("tool_calls", ())]
        calls += [block["id"] for block in blocks if block["type"].endswith("tool_use")]
        results += [block["tool_use_id"] for block in blocks if "tool_use_id" in block]
        results += [message["tool_call_id"]] if "tool_call_id" in message else []
        if "call_id" in message:
            (results if message["type"].endswith("_output") else calls).append(message["call_id"])
    assert calls == results != []


def test_clean_input_sends_the_same_bytes(guard, kind):
    provider, tools = Provider(kind), [tool(kind)]
    messages = [*FORMATS[kind](), user()]
    messages += [*provider.send(messages), user(ORDER)]
    result = check_messages(guard, messages, tools)
    provider.send(messages, tools)
    provider.send(result.messages, result.tools)
    assert provider.bodies[1] == provider.bodies[2]


@pytest.mark.parametrize("slots", [[slot] for slot in SLOTS] + [SLOTS], ids=[*SLOTS, "all"])
def test_a_poisoned_request_is_sent_clean_and_valid(guard, kind, slots):
    provider, tools = Provider(kind), [tool(kind), tool(kind, "poisoned", ATTACK)]
    result = check_messages(guard, [*FORMATS[kind](**dict.fromkeys(slots, ATTACK)), user(ATTACK)], tools)
    provider.send(result.messages, result.tools)
    assert CANARY.encode() not in provider.bodies[0]
    assert_valid(kind, provider.last_messages())


def test_the_sdks_own_objects_are_screened(guard, kind):
    provider = Provider(kind, said=ATTACK)
    answer = provider.send([user()])
    provider.send(check_messages(guard, [user(), *answer]).messages)
    assert (CANARY.encode() in provider.bodies[1], b"read_mail" in provider.bodies[1]) == (False, True)
    assert CANARY in repr(answer)
