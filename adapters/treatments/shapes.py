"""Put a notice in a message in a shape that its provider still accepts."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from guardrail import Channel

from ..walker import Piece, message_pieces
from ..walker.content import content_pieces, is_handle
from ..walker.objects import BLANK_SCREENSHOT, is_screenshot

_ID_KEYS = ("id", "call_id", "tool_use_id", "tool_call_id")
# Calls that OpenAI pairs with a result of their own kind, and what stands for their arguments.
_EMPTY_CALLS: dict[str, dict[str, Any]] = {
    "custom_tool_call": {"input": ""},
    "computer_call": {"action": {"type": "screenshot"}, "pending_safety_checks": [], "status": "completed"},
}


def with_notice(emptied: BaseMessage, original: BaseMessage, notice: str) -> BaseMessage:
    blocks = _blocks(original)
    kinds = [block.get("type") for block in blocks]
    update: dict[str, Any] = {"content": notice}
    if isinstance(emptied, AIMessage):
        names = {call["id"]: call["name"] for call in emptied.tool_calls}
        if calls := [_empty_call(block, names) for block in blocks if str(block.get("type")) in _EMPTY_CALLS]:
            update["content"] = [{"type": "text", "text": notice}, *calls]
    elif is_screenshot(original) or (emptied.type == "tool" and "computer_call_output" in kinds):
        # This kind of result can hold nothing but an image.
        update = {"content": BLANK_SCREENSHOT, "additional_kwargs": {"type": "computer_call_output"}}
    elif emptied.type == "tool" and "custom_tool_call_output" in kinds:
        update["content"] = _custom_output(notice)
    return emptied.model_copy(update=update)


def failure(notice: str, tool: Any, name: str, call_id: str | None) -> ToolMessage:
    """The result of a tool that the guard stopped, so that there is no result whose shape could be kept."""
    is_custom = (getattr(tool, "metadata", None) or {}).get("type") == "custom_tool"
    return ToolMessage(_custom_output(notice) if is_custom else notice, name=name, tool_call_id=call_id, status="error")


def without_results(answer: AIMessage, flagged: list[Piece], notice: str) -> AIMessage | None:
    """An answer less what the provider's tools found. Its own parts stay. None if that is not enough."""
    channels = {piece.channel for piece in flagged}
    if isinstance(answer.content, str) or not channels <= {Channel.TOOL, Channel.DOCUMENT}:
        return None
    blocks = [(block, _holds(channels, content_pieces([block], Channel.USER, None))) for block in answer.content]
    found = [block for block, is_found in blocks if is_found and isinstance(block, dict)]
    # A provider refuses a call of its own tool that has lost its result.
    ids = {str(block[key]) for block in found for key in _ID_KEYS if block.get(key)}
    content: list[Any] = []
    for block, is_found in blocks:
        if isinstance(block, dict) and block.get("type") == "text":
            cited = ("citations", "annotations") if is_found else ()
            content.append({key: value for key, value in block.items() if key not in cited})
        elif is_found:
            content.append({"type": "text", "text": notice})
        elif isinstance(block, str) or str(block.get("id")) not in ids:
            content.append(block)
    left = answer.model_copy(update={"content": content})
    return None if _holds(channels, message_pieces(left, Channel.USER)) else left


def _custom_output(notice: str) -> list[Any]:
    return [{"type": "custom_tool_call_output", "output": notice}]


def _holds(channels: set[Channel], pieces: list[Piece]) -> bool:
    return any(piece.channel in channels for piece in pieces)


def _blocks(message: BaseMessage) -> list[Mapping[str, Any]]:
    blocks = [] if isinstance(message.content, str) else [each for each in message.content if isinstance(each, Mapping)]
    unwrapped = (block.get("value") if block.get("type") == "non_standard" else block for block in blocks)
    return [block for block in unwrapped if isinstance(block, Mapping)]


def _empty_call(block: Mapping[str, Any], names: Mapping[str | None, str]) -> dict[str, Any]:
    call = {key: block[key] for key in ("type", "id", "call_id") if key in block and is_handle(block[key])}
    name = {"name": names[call["call_id"]]} if call.get("call_id") in names else {}
    return call | name | _EMPTY_CALLS[block["type"]]
