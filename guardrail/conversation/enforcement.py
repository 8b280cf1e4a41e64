"""Decide which messages and tools to withhold from a model. This is the same for every message format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic import BaseModel

from guardrail.channels import Channel
from guardrail.conversation.extraction import Piece
from guardrail.conversation.screening import Flag, Screening, Steps

M = TypeVar("M")
S = TypeVar("S", bound=Screening)

ROLE_CHANNELS = {
    "system": Channel.INSTRUCTIONS,
    "developer": Channel.INSTRUCTIONS,
    "tool": Channel.TOOL,
    "function": Channel.TOOL,
}
"""Any other role is on the `user` channel."""


class MessageFormat(NamedTuple, Generic[S, M]):
    """The functions that `find_withheld` needs for one kind of message."""

    role: Callable[[M], str]
    plain_text: Callable[[M], str | None]
    """Return the content if the message holds one string and nothing else. It is the fast path for long histories."""
    screen: Callable[[S, M, bool], Steps[tuple[M, list[Flag]]]]
    """Given a message and whether it is new: yield each text to check, and return what to send, with its flags."""


class Withheld(NamedTuple, Generic[M]):
    """A message that may not pass."""

    original: M
    replacement: M
    flags: list[Flag]
    is_prompt: bool = False
    """Whether it is the user's new prompt. Without that there is nothing to answer, so the call should stop."""
    is_instruction: bool = False
    """Whether it is a system message. The developer's instructions are never silently changed, so the call stops."""


def find_withheld(
    screening: S, messages: Sequence[M], message_format: MessageFormat[S, M], *, new: bool
) -> Steps[dict[int, Withheld[M]]]:
    """Screen every message, and return those that may not pass, by position.

    With `new`, the messages after the model's last answer are recorded as new traffic.
    """
    role_of, plain_text, screen = message_format
    roles = list(map(role_of, messages))
    turn = len(roles) - roles[::-1].index("assistant") if "assistant" in roles else 0
    prompt = next((index for index in reversed(range(turn, len(roles))) if roles[index] not in ROLE_CHANNELS), None)
    found = {}
    for index, message in enumerate(messages):
        channel, is_new = ROLE_CHANNELS.get(roles[index], Channel.USER), new and index >= turn
        if (text := plain_text(message)) and screening.is_cleared(text, channel, ask_guard=not is_new):
            continue
        replacement, flags = yield from screen(screening, message, is_new)
        if flags:
            found[index] = Withheld(message, replacement, flags, index == prompt, channel is Channel.INSTRUCTIONS)
    return found


def screen_tools(
    screening: Screening, tools: Iterable[Any], describe: Callable[[Any], Piece]
) -> Steps[tuple[list[Any], set[str | None]]]:
    """Return the tools whose descriptions pass, and the names of the others."""
    kept, dropped = [], set()
    for tool in tools:
        description = describe(tool)
        if (yield from screening.flags([description], new=False)):
            dropped.add(description.source)
        else:
            kept.append(tool)
    return kept, dropped


def choice_without(choice: Any, names: set[str | None]) -> Any:
    """Remove the named tools from an option such as `tool_choice`, in any provider's form.

    Returns None if the option chose only those tools.
    """
    if isinstance(choice, BaseModel):
        choice = choice.model_dump(exclude_none=True)
    if isinstance(choice, list) and choice:
        return [left for item in choice if (left := choice_without(item, names)) is not None] or None
    if isinstance(choice, Mapping):
        # "type" and "mode" are kept, because a tool may be named "function" or "auto".
        left = {key: item if key in ("type", "mode") else choice_without(item, names) for key, item in choice.items()}
        return None if any(left[key] is None and choice[key] is not None for key in left) else left
    return None if isinstance(choice, str) and choice in names else choice
