"""Read and rewrite the messages of OpenAI (Chat Completions and Responses) and Anthropic.

The formats do not conflict, so one reader serves all three. It splits each message into parts that can be withheld
separately: the message itself, each tool call, each tool result and each thinking block.

To support a new type of call or result, add it to `_TEXT_FIELDS`. A type that is not listed is still read in full. If
it is flagged, a plain notice replaces it, and also the call or result that it is paired with.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from guardrail.channels import Channel
from guardrail.conversation.enforcement import ROLE_CHANNELS, MessageFormat, Withheld
from guardrail.conversation.extraction import (
    CONTENT_BLOCKS,
    ID_KEYS,
    Piece,
    content_pieces,
    data_pieces,
    is_identifier,
    name_pieces,
    schema_piece,
    string_at,
)
from guardrail.conversation.notices import BLANK_SCREENSHOT, EMPTY_CALLS, with_reference, withheld_name
from guardrail.conversation.redaction import redact
from guardrail.conversation.screening import Flag, Screening, Steps, most_severe

Fields = Mapping[Any, Any]

_NOTICE = "<notice>"
# For each type of part, the fields that hold its text, and their values once it is withheld.
_TEXT_FIELDS: dict[str, dict[str, Any]] = {
    "message": {"content": _NOTICE},
    # Chat Completions: an entry of `tool_calls`, and the object inside it.
    "tool_call": {},
    "function": {"arguments": "{}"},
    "custom": {"input": ""},
    # Responses
    **EMPTY_CALLS,
    "function_call": {"arguments": "{}"},
    "function_call_output": {"output": _NOTICE},
    "custom_tool_call_output": {"output": _NOTICE},
    "local_shell_call_output": {"output": _NOTICE},
    "apply_patch_call_output": {"output": _NOTICE},
    "shell_call_output": {"output": [{"stdout": _NOTICE, "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]},
    "computer_call_output": {"output": {"type": "computer_screenshot", "image_url": BLANK_SCREENSHOT}},
    "reasoning": {"summary": []},
    "mcp_list_tools": {"tools": []},
    "tool_search_output": {"tools": []},
    # Anthropic
    "tool_use": {"input": {}},
    "server_tool_use": {"input": {}},
    "mcp_tool_use": {"input": {}},
    "tool_result": {"content": _NOTICE},
    "mcp_tool_result": {"content": _NOTICE},
}
_ROLES = frozenset({"user", "assistant", *ROLE_CHANNELS})
_NAME_KEYS = ("name", "role", *ID_KEYS)
_OPTIONAL_KEYS = frozenset("refusal function_call tool_calls pending_safety_checks caller phase error".split())
_MODEL_TYPE = re.compile(r".*(_call|tool_use|thinking)|reasoning|compaction|mcp_approval_request")
_RESULT_TYPE = re.compile(r".*tool_result")
_TOOL_NAME = re.compile(r"[\w.:/-]{1,128}")


class Part(NamedTuple):
    """A dictionary in a conversation that is screened and replaced as a unit."""

    path: tuple[Any, ...]
    """The index of its message, then the keys that lead to it."""
    role: str
    kind: str
    """Its type, as in `_TEXT_FIELDS`."""
    fields: Fields
    """Its fields, without the parts that are nested in it."""
    source: str | None = None
    """For a tool result, the name of the tool."""


def as_dict(message: Any, where: str) -> Fields:
    """Return a message with SDK objects converted to dictionaries. `where` names it in errors."""
    if type(message) is dict and type(message.get("content")) is str and "tool_calls" not in message:
        return message
    message = _dumped(message)
    if not isinstance(message, Mapping):
        raise TypeError(f"{where} must be a dict, got {type(message).__name__}")
    lists = (key for key in ("content", "tool_calls") if isinstance(message.get(key), list | tuple))
    return {**message, **{key: list(map(_dumped, message[key])) for key in lists}}


def tool_piece(tool: Any) -> Piece:
    """Return the text in a tool's definition, without an MCP server's credentials, which no model is shown."""
    tool = _dumped(tool)
    if not isinstance(tool, Mapping):
        raise TypeError(f"each tool must be a dict, got {type(tool).__name__}")
    secrets = ("authorization", "headers") if string_at(tool, "type") == "mcp" else ()
    return schema_piece({key: value for key, value in tool.items() if key not in secrets})


def split(messages: Iterable[Fields]) -> list[Part]:
    """Split messages into parts, and give each tool result the name of the tool that was called."""
    parts = [part for index, message in enumerate(messages) for part in _message_parts((index,), message)]
    tools: dict[str, str] = {}
    for position, part in enumerate(parts):
        if part.role == "assistant" and part.kind != "message":
            # Chat Completions puts the name in the part after the one that has the id.
            named = parts[position + 1] if part.kind == "tool_call" else part
            tools |= dict.fromkeys(_ids(part), string_at(named.fields, "name"))
        elif part.role in ("tool", "function"):
            name = next((tools[each] for each in _ids(part) if each in tools), string_at(part.fields, "name"))
            parts[position] = part._replace(source=name if _TOOL_NAME.fullmatch(name) else None)
    return parts


def system_part(system: Any) -> Part:
    """Return the part for a system prompt that is given beside the messages."""
    return Part((-1,), "system", "message", {"role": "system", "content": system})


def body_pieces(part: Part) -> list[Piece]:
    """Return what a part says, without its names and ids. All of a part of an unknown type is read."""
    channel = ROLE_CHANNELS.get(part.role, Channel.USER)
    if part.kind not in _TEXT_FIELDS:
        return _field_pieces(part.fields, channel, part.source)
    return [piece for key in _TEXT_FIELDS[part.kind] for piece in _body_pieces(part, key, channel)]


def rebuild(messages: Sequence[Fields], parts: list[Part], withheld: list[Withheld[Part]]) -> dict[int, Fields | None]:
    """Return the messages that change, by index. None means that the message must be left out."""
    edits = {each.original.path: (each.original, each.replacement) for each in withheld}
    # A provider refuses a call that has lost its result, and a result that has lost its call.
    notices = [each for each in withheld if each.original.kind not in _TEXT_FIELDS]
    unpaired = {key: _notice_text(each.replacement) for each in notices for key in _ids(each.original)}
    for part in parts if unpaired else ():
        if part.kind not in ("message", "tool_call") and (keys := [key for key in _ids(part) if key in unpaired]):
            edits[part.path] = part, _as_notice(part, unpaired[keys[0]])

    changed: dict[int, Any] = {}
    for (index, *path), (part, replacement) in sorted(edits.items(), key=lambda edit: -len(edit[0])):
        changed[index] = _replaced(changed.get(index, messages[index]), path, part, replacement)
        if replacement.kind == "notice" and path and part.role == "tool":  # citations would point at the lost result
            changed[index]["content"] = [_without_citations(block) for block in changed[index]["content"]]
    for (index, *path), (_, replacement) in edits.items():
        # OpenAI refuses a reasoning item without the item that followed it.
        while replacement.kind == "notice" and not path and index and messages[index - 1].get("type") == "reasoning":
            changed[index := index - 1] = None
    return changed


def _dumped(value: Any) -> Any:
    return value.model_dump(mode="json", exclude_unset=True, warnings=False) if isinstance(value, BaseModel) else value


def _ids(part: Part) -> list[str]:
    return [value for key in ID_KEYS if (value := string_at(part.fields, key))]


def _message_parts(path: tuple[int], message: Fields) -> Iterator[Part]:
    role, kind, content = message.get("role"), string_at(message, "type"), message.get("content")
    if role is None and (kind or list(message) == ["id"]):  # an item of the Responses API
        yield Part(path, "assistant" if _MODEL_TYPE.fullmatch(kind) else "tool", kind, message)
        return
    if not (role and isinstance(role, str)):
        raise ValueError(f'messages[{path[0]}] needs a "role" that is a string, or the "type" of a Responses item')

    nested = list(_call_parts(path, message)) if role == "assistant" else []
    own = dict(message)
    for part in nested:
        own.pop(part.path[1], None)
    if isinstance(content, list):
        own["content"] = []
        for index, block in enumerate(content):
            if block_role := _block_role(block, role):
                nested.append(Part((*path, "content", index), block_role, block["type"], block))
            else:
                own["content"].append(block)
    if not (nested and own == {"role": role, "content": []}):
        yield Part(path, role, "message", own)
    yield from nested


def _call_parts(path: tuple[int], message: Fields) -> Iterator[Part]:
    """Yield the calls in an assistant message of Chat Completions."""
    calls = message.get("tool_calls") or []
    if not isinstance(calls, list):
        raise TypeError(f'"tool_calls" in messages[{path[0]}] must be a list, got {type(calls).__name__}')
    for index, call in enumerate(calls):
        key = "custom" if isinstance(call, Mapping) and "custom" in call and "function" not in call else "function"
        if not (isinstance(call, Mapping) and isinstance(call.get(key), Mapping)):
            raise ValueError(f'each tool call in messages[{path[0]}] must be a dict with a "function" or "custom" dict')
        outer = {name: value for name, value in call.items() if name != key}
        yield Part((*path, "tool_calls", index), "assistant", "tool_call", outer)
        yield Part((*path, "tool_calls", index, key), "assistant", key, call[key])
    if isinstance(message.get("function_call"), Mapping):
        yield Part((*path, "function_call"), "assistant", "function", message["function_call"])


def _block_role(block: Any, message_role: str) -> str | None:
    """Return the role of a content block that is a part of its own, or None for any other block."""
    kind = string_at(block, "type") if isinstance(block, Mapping) else ""
    if message_role in ("user", "assistant") and _RESULT_TYPE.fullmatch(kind):
        return "tool"
    return "assistant" if message_role == "assistant" and _MODEL_TYPE.fullmatch(kind) else None


def _plain_text(part: Part) -> str | None:
    content = part.fields.get("content")
    is_plain = len(part.fields) == 2 and part.kind == "message" and part.role in _ROLES and part.source is None
    return content if is_plain and type(content) is str else None


def _screen(screening: Screening, part: Part, is_new: bool) -> Steps[tuple[Part, list[Flag]]]:
    channel, empty = ROLE_CHANNELS.get(part.role, Channel.USER), _TEXT_FIELDS.get(part.kind, {})
    names = {key: value for key in _NAME_KEYS if (value := string_at(part.fields, key))}
    others = {key: value for key, value in part.fields.items() if key not in empty and key not in names}

    body = body_pieces(part) if empty else []
    other_pieces = _field_pieces(others, channel, part.source)
    named = [names.get("name"), None if names.get("role") in _ROLES else names.get("role")]
    pieces = [*body, *other_pieces, *name_pieces(named, map(names.get, ID_KEYS))]
    if not (flags := (yield from screening.flags(pieces, new=is_new))):
        return part, flags

    wording = screening.wording
    text = wording.withheld_result if channel is Channel.TOOL else wording.withheld_message
    notice = with_reference(text, most_severe(flags))
    if part.kind not in _TEXT_FIELDS:
        return _as_notice(part, notice), flags
    if channel is Channel.TOOL and len(flags) == 1 and flags[0].piece in body and _NOTICE in empty.values():
        notice = (yield from redact(screening, flags[0])) or notice
    flagged = {flag.piece.text for flag in flags}
    if any(piece.text in flagged for piece in other_pieces):  # keep only the fields that hold no text
        others = {key: value for key, value in others.items() if not _field_pieces({key: value}, channel, None)}
    for key, name in names.items():
        if name in flagged and not (key == "role" and name in _ROLES):
            names[key] = "user" if key == "role" else withheld_name(name)
    return part._replace(fields=others | names | _filled(empty, notice)), flags


def _body_pieces(part: Part, key: str, channel: Channel) -> list[Piece]:
    value = part.fields.get(key)
    if key in ("arguments", "input"):
        return data_pieces(value, channel) if value else []
    if key not in ("content", "output", "tools"):
        return _field_pieces({key: value}, channel, part.source)
    if not isinstance(value, str | list | tuple | Mapping | None):
        where = "system" if part.path[0] < 0 else f'"{key}" in messages[{part.path[0]}]'
        raise TypeError(f"{where} must be a string or a list of blocks, got {type(value).__name__}")
    if not value or value == _TEXT_FIELDS[part.kind][key] != _NOTICE:
        return []
    if isinstance(value, str) or (key == "content" and channel is not Channel.TOOL):
        return content_pieces(value, channel, part.source)
    items = [value] if isinstance(value, Mapping) else value
    if key == "tools":
        return [schema_piece({"tool": item}) for item in items]
    # A tool chooses the keys in its data, so only a known content block may hold ids and files that are not read.
    blocks = [item for item in items if _is_content_block(item)]
    data = [item for item in items if not _is_content_block(item)]
    return content_pieces(blocks, channel, part.source) + (data_pieces(data, channel, part.source) if data else [])


def _field_pieces(fields: Fields, channel: Channel, source: str | None) -> list[Piece]:
    """Return the text in some fields. SDKs write unused fields as None or [], and those are skipped."""
    used = {key: value for key, value in fields.items() if value or key not in _OPTIONAL_KEYS}
    if all(key in ("type", "status", "is_error") and is_identifier(value) for key, value in used.items()):
        return []  # the usual case, and much quicker to tell this way
    return content_pieces(used, channel, source)


def _is_content_block(item: Any) -> bool:
    return isinstance(item, str) or (isinstance(item, Mapping) and string_at(item, "type") in CONTENT_BLOCKS)


def _filled(template: Any, notice: str) -> Any:
    """Return a deep copy of a value in `_TEXT_FIELDS`, with the notice filled in."""
    if isinstance(template, dict):
        return {key: _filled(value, notice) for key, value in template.items()}
    if isinstance(template, list):
        return [_filled(item, notice) for item in template]
    return notice if template == _NOTICE else template


def _as_notice(part: Part, notice: str) -> Part:
    """Return a text block to replace a block, or a message to replace an item."""
    role = "assistant" if part.role == "assistant" else "user"
    fields = {"type": "text", "text": notice} if len(part.path) > 1 else {"role": role, "content": notice}
    return part._replace(kind="notice", fields=fields)


def _notice_text(part: Part) -> str:
    return string_at(part.fields, "text") or string_at(part.fields, "content")


def _replaced(container: Any, path: list[Any], part: Part, replacement: Part) -> Any:
    """Return a copy of `container` in which the part at `path` is replaced. The parts nested in that one are kept."""
    if path:
        copy = list(container) if isinstance(container, list) else dict(container)
        copy[path[0]] = _replaced(container[path[0]], path[1:], part, replacement)
        return copy
    fields = {**replacement.fields, **{key: value for key, value in container.items() if key not in part.fields}}
    if replacement.kind == "message" and isinstance(blocks := container.get("content"), list):
        notice, kept = fields["content"], [block for block in blocks if _block_role(block, part.role)]
        if kept:  # the notice takes the place of the first block that it replaces
            place = next((i for i, block in enumerate(blocks) if not _block_role(block, part.role)), len(blocks))
            fields["content"] = [*kept[:place], {"type": "text", "text": notice}, *kept[place:]]
        elif part.role == "assistant" and "id" in fields and fields.get("type") == "message":
            fields["content"] = [{"type": "output_text", "text": notice, "annotations": []}]
    return fields


def _without_citations(block: Any) -> Any:
    is_text = isinstance(block, Mapping) and block.get("type") == "text"
    return {key: value for key, value in block.items() if key != "citations"} if is_text else block


PARTS = MessageFormat[Screening, Part](lambda part: part.role, _plain_text, _screen)
