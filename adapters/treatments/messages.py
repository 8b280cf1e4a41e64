"""Treat a conversation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, ToolMessage

from guardrail import Channel
from guardrail.verdict import digest_of

from ..errors import error_for
from ..screening import Flag, Screening, Steps, gravest
from ..walker.objects import ROLE_CHANNELS, bare_text, channel_of, is_decision, role_of
from ..walker.origins import result_text
from ..wording import signed
from .redaction import redact
from .shapes import with_notice, without_results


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
    found = {}
    for index, message in enumerate(messages):
        channel, is_new = ROLE_CHANNELS.get(roles[index], Channel.USER), new and index >= turn
        if (text := bare_text(message)) and screening.is_cleared(text, channel, ask_guard=not is_new):
            continue
        if flags := (yield from screening.flags(screening.origins.pieces(message), new=is_new)):
            replacement = yield from replace(screening, message, flags)
            found[index] = Withheld(message, replacement, flags, index == prompt)
        # Only arguments that have passed may go unread in their echo.
        screening.origins.note_calls(found[index].replacement if flags else message)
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
    if isinstance(message, AIMessage) and screening.origins.wrote(message):
        notice = signed(screening.screen.wording.withheld_result, gravest(flags))
        if answer := without_results(message, [flag.piece for flag in flags], notice):
            screening.origins.note_answer(answer)
            return answer
    return with_notice(_emptied(message, flags), message, (yield from _stand_in(screening, message, flags)))


def _stand_in(screening: Screening, message: BaseMessage, flags: list[Flag]) -> Steps[str]:
    wording, verdict = screening.screen.wording, gravest(flags)
    if is_decision(message):
        return signed(wording.withheld_decision, verdict)
    if channel_of(message) is not Channel.TOOL:
        return signed(wording.withheld_message, verdict)
    if len(flags) == 1 and flags[0].piece.text == message.text and (text := (yield from redact(screening, flags[0]))):
        return text
    if all(flag.piece.channel is Channel.INSTRUCTIONS for flag in flags):  # such as a note that middleware added
        result = result_text(screening.origins.pieces(message))
        if result and not (yield from screening.flags([result], new=False)):
            return result.text
    return signed(wording.withheld_result, verdict)


def _emptied(message: BaseMessage, flags: list[Flag]) -> BaseMessage:
    flagged = {flag.piece.text for flag in flags}

    def unless_flagged(name: str | None) -> str | None:
        return f"withheld_{digest_of(name)[:16]}" if name is not None and name in flagged else name

    update: dict[str, Any] = {"name": unless_flagged(message.name), "additional_kwargs": {}, "response_metadata": {}}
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
