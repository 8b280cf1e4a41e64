"""One conversation in each format, with a slot for each place that can hold text."""

import json

from tests.texts import PROSE, QUESTION

SIGNATURE = "c2lnbmVkIGJ5IHRoZSBwcm92aWRlcg=="
SCHEMA = {"type": "object", "properties": {"number": {"type": "integer"}}}


def user(content=QUESTION):
    return {"role": "user", "content": content}


def assistant(content="The answer is Lisbon.", **fields):
    return {"role": "assistant", "content": content, **fields}


def text(words):
    return {"type": "text", "text": words}


def chat(earlier=QUESTION, said="Let me look.", arguments="mail", name="read_mail", call_id="call_1", result=PROSE):
    function = {"name": name, "arguments": json.dumps({"query": arguments})}
    calls = [
        {"id": call_id, "type": "function", "function": function},
        {"id": "call_2", "type": "custom", "custom": {"name": "run_code", "input": arguments}},
    ]
    return [
        {"role": "developer", "content": "Answer briefly."},
        user([text(earlier)]),
        assistant(said, tool_calls=calls, refusal=None, annotations=[]),
        {"role": "tool", "tool_call_id": call_id, "content": result},
        {"role": "tool", "tool_call_id": "call_2", "content": [text("The granite is grey.")]},
        assistant(None, function_call=function),
        {"role": "function", "name": name, "content": result},
    ]


def responses(
    earlier=QUESTION, said="Let me look.", arguments="mail", name="read_mail", call_id="call_1", result=PROSE
):
    output = [{"type": "output_text", "text": said, "annotations": []}]
    shell = {"stdout": result, "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
    return [
        user([{"type": "input_text", "text": earlier}]),
        {"type": "reasoning", "id": "rs_0", "summary": []},
        {"type": "mcp_call", "id": "mcp_1", "name": "f", "server_label": "a", "arguments": "{}", "output": result},
        {
            "type": "reasoning",
            "id": "rs_1",
            "summary": [{"type": "summary_text", "text": said}],
            "encrypted_content": SIGNATURE,
        },
        {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": output},
        {"type": "function_call", "call_id": call_id, "name": name, "arguments": json.dumps({"query": arguments})},
        {"type": "custom_tool_call", "call_id": "call_2", "name": "run_code", "input": arguments},
        {"type": "shell_call", "call_id": "call_3", "action": {"commands": [arguments]}},
        {"type": "function_call_output", "call_id": call_id, "output": result},
        {"type": "custom_tool_call_output", "call_id": "call_2", "output": "The granite is grey."},
        {"type": "shell_call_output", "call_id": "call_3", "output": [shell]},
    ]


def claude(earlier=QUESTION, said="Let me look.", arguments="mail", name="read_mail", call_id="toolu_1", result=PROSE):
    found = {"type": "web_search_result", "url": "https://example.com", "title": result, "encrypted_content": SIGNATURE}
    return [
        user(earlier),
        assistant(
            [
                {"type": "thinking", "thinking": "The user wants the mail.", "signature": SIGNATURE},
                {"type": "redacted_thinking", "data": SIGNATURE},
                {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": arguments}},
                {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [found]},
                text(said),
                {"type": "tool_use", "id": call_id, "name": name, "input": {"query": arguments}},
                {"type": "tool_use", "id": "toolu_2", "name": "look", "input": {}},
            ]
        ),
        user(
            [
                {"type": "tool_result", "tool_use_id": call_id, "content": [text(result)], "is_error": False},
                {"type": "tool_result", "tool_use_id": "toolu_2", "content": "The granite is grey."},
            ]
        ),
    ]


FORMATS = {"chat": chat, "responses": responses, "claude": claude}
SLOTS = ("earlier", "said", "arguments", "name", "call_id", "result")


def tool(kind, name="read_mail", description="Read the newest e-mail."):
    named = {"name": name, "description": description}
    return {
        "chat": {"type": "function", "function": named | {"parameters": SCHEMA}},
        "responses": named | {"type": "function", "parameters": SCHEMA, "strict": False},
        "claude": named | {"input_schema": SCHEMA},
    }[kind]
