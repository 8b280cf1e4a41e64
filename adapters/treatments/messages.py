"""Treat a conversation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, ToolMessage

from guardrail import Channel
from guardrail.verdict import digest_of

from ..errors import error_for
from ..screening import Flag, Screening, Steps, gravest
from ..walker import message_pieces
from ..walker.echoes import without_echo
from ..walker.objects import ROLE_CHANNELS, bare_text, channel_of, role_of
from ..wording import signed
from .redaction import redact


class Withheld(NamedTuple):
    original: BaseMessage
    replacement: BaseMessage
    flags: list[Flag]
    is_prompt: bool = False
    """Whether it is the user's new prompt, without which there is nothing to answer."""

    @property
    def is_instruction(self) -> bool:
        """A flagged system message is an error: the developer's instructions are never silently changed."""
        return channel_of(self.original) is Channel.INSTRUCTIONS


def find_withheld(screening: Screening, messages: Sequence[BaseMessage], *, new: bool) -> Steps[dict[int, Withheld]]:
    """The messages that may not pass, by position.

    With `new`, the messages after the model's last answer are recorded as new traffic.
    """
    roles = list(map(role_of, messages))
    turn = len(roles) - roles[::-1].index("assistant") if "assistant" in roles else 0
    prompt = next((i for i in reversed(range(turn, len(roles))) if channel_of(messages[i]) is Channel.USER), None)
    calls: dict[str | None, tuple[str, Any]] = {}
    found = {}
    for index, message in enumerate(messages):
        channel, source, read = ROLE_CHANNELS.get(roles[index], Channel.USER), None, message
        is_new = new and index >= turn
        if (text := bare_text(message)) and screening.is_cleared(text, channel, ask_guard=not is_new):
            continue
        if channel is Channel.TOOL:
            tool, arguments = calls.get(getattr(message, "tool_call_id", None), (None, None))
            source, read = message.name or tool, without_echo(message, tool, arguments)
        flags = yield from screening.flags(message_pieces(read, channel, source), new=is_new)
        if flags:
            replacement = yield from replace(screening, message, flags)
            found[index] = Withheld(message, replacement, flags, index == prompt)
        for call in vars(message).get("tool_calls", ()):
            # Only arguments that have passed may go unread in their echo.
            calls[call["id"]] = call["name"], None if flags else call["args"]
    return found


def treat_messages(
    screening: Screening, messages: Sequence[BaseMessage], *, is_history: bool = False
) -> Steps[Sequence[BaseMessage]]:
    """The conversation as a model may see it, or the same object if it is clean.

    A flagged new prompt or system message raises. A history holds no new prompt.
    """
    found = yield from find_withheld(screening, messages, new=True)
    for withheld in found.values():
        if (withheld.is_prompt and not is_history) or withheld.is_instruction:
            raise error_for(gravest(withheld.flags))
        screening.withhold(flag.piece for flag in withheld.flags)
    return with_replacements(messages, found) if found else messages


def with_replacements(messages: Sequence[BaseMessage], found: dict[int, Withheld]) -> list[Any]:
    return [found[index].replacement if index in found else message for index, message in enumerate(messages)]


def replace(screening: Screening, message: BaseMessage, flags: list[Flag]) -> Steps[BaseMessage]:
    """A copy with a notice for its content, or the redacted text. It keeps its ids, to take the original's place."""
    wording = screening.screen.wording
    is_result = channel_of(message) is Channel.TOOL
    content = None
    if is_result and len(flags) == 1 and flags[0].piece.text == message.text:
        content = yield from redact(screening, flags[0])
    if content is None:
        content = signed(wording.withheld_result if is_result else wording.withheld_message, gravest(flags))

    flagged = {flag.piece.text for flag in flags}

    def unless_flagged(name: str | None) -> str | None:
        return f"withheld_{digest_of(name)[:16]}" if name is not None and name in flagged else name

    update: dict[str, Any] = {"content": content, "name": unless_flagged(message.name)}
    update |= {"additional_kwargs": {}, "response_metadata": {}}
    if isinstance(message, AIMessage):
        # The calls stay, emptied, because providers refuse a result whose call is missing.
        update["invalid_tool_calls"] = []
        update["tool_calls"] = [
            {"type": "tool_call", "name": unless_flagged(call["name"]), "id": unless_flagged(call["id"]), "args": {}}
            for call in (*message.tool_calls, *message.invalid_tool_calls)
        ]
    elif isinstance(message, ToolMessage):
        update |= {"tool_call_id": unless_flagged(message.tool_call_id), "artifact": None}
    elif isinstance(message, ChatMessage) and message.role in flagged:
        update["role"] = "user"
    return message.model_copy(update=update)
