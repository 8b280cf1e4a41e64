"""`check_messages`: screen a request to OpenAI or Anthropic, given as plain dictionaries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

from guardrail._utils.arguments import require_strings
from guardrail.conversation.enforcement import Withheld, choice_without, find_withheld, screen_tools
from guardrail.conversation.formats import PARTS, Part, as_dict, rebuild, split, system_part, tool_piece
from guardrail.conversation.notices import Wording
from guardrail.conversation.screening import Caller, Checker, Flag, Screening, Steps
from guardrail.judge import is_giving_opinion
from guardrail.verdict import Verdict


class RequestOptions(TypedDict, total=False):
    """The keyword arguments of `check_messages`."""

    system: Any
    """Anthropic's `system`, or the `instructions` of the Responses API."""
    tool_choice: Any
    """The request's `tool_choice`, so that dropped tools can be removed from it."""
    scope: str | None
    subject: str | None
    thread: str | None
    redact: bool
    """Remove the flagged part of a tool result and keep the rest, if the rest passes."""
    wording: Wording | None


@dataclass(frozen=True)
class CheckedMessages:
    """A request with its flagged text withheld. Whatever was not flagged is the same object that was given."""

    messages: list[Any]
    """The messages, with a notice in place of each flagged part."""
    tools: list[Any] | None
    """The tools whose descriptions passed, or None if none were given."""
    system: Any
    """The `system` argument, or a notice if it was flagged."""
    tool_choice: Any
    """The `tool_choice` argument without the dropped tools, or None if it chose only those."""
    verdicts: tuple[Verdict, ...]
    """The verdicts of this call. An earlier text that is known to pass gets none."""
    allowed: bool
    """False if the new prompt or a system message was flagged. The request should then be refused."""


def check_messages(
    guard: Checker, messages: Sequence[Any], tools: Sequence[Any] | None = None, **options: Unpack[RequestOptions]
) -> CheckedMessages:
    """See `Guard.check_messages`."""
    screening, steps = _prepare(guard, messages, tools, options)
    return screening.run(steps)[0]


async def acheck_messages(
    guard: Checker, messages: Sequence[Any], tools: Sequence[Any] | None = None, **options: Unpack[RequestOptions]
) -> CheckedMessages:
    """The async version of `check_messages`. Long texts are scored off the event loop."""
    screening, steps = _prepare(guard, messages, tools, options)
    return (await screening.arun(steps))[0]


def _prepare(
    guard: Checker, messages: Sequence[Any], tools: Sequence[Any] | None, options: RequestOptions
) -> tuple[Screening, Steps[tuple[CheckedMessages, list[Flag]]]]:
    if unknown := options.keys() - RequestOptions.__annotations__:
        raise TypeError(f"check_messages got an unexpected keyword argument {min(unknown)!r}")
    if not isinstance(messages, list | tuple):
        raise TypeError(f"messages must be a list of dicts, got {type(messages).__name__}; for one text, use check")
    if not isinstance(tools, list | tuple | None):
        raise TypeError(f"tools must be a list of dicts or None, got {type(tools).__name__}")
    if not isinstance(wording := options.get("wording"), Wording | None):
        raise TypeError(f"wording must be a Wording, got {type(wording).__name__}")
    caller = Caller(options.get("scope"), options.get("subject"), options.get("thread"))
    require_strings(**caller._asdict())
    screening = Screening(guard, wording or Wording(), options.get("redact", False), caller)
    steps = screen_request(screening, list(messages), tools, options.get("system"), options.get("tool_choice"))
    return screening, steps


def screen_request(
    screening: Screening, messages: list[Any], tools: Sequence[Any] | None, system: Any = None, tool_choice: Any = None
) -> Steps[tuple[CheckedMessages, list[Flag]]]:
    """Return the checked request, and the flags that refuse it: those of the new prompt and of system messages."""
    if is_giving_opinion():  # a judge must read the flagged text; shown a notice, it would find nothing wrong
        return CheckedMessages(messages, None if tools is None else list(tools), system, tool_choice, (), True), []
    dicts = [as_dict(message, f"messages[{index}]") for index, message in enumerate(messages)]
    parts = split(dicts)
    # Assistant text at the very end is a prefill, so the user's message before it is still the new prompt.
    end = next((index + 1 for index in reversed(range(len(parts))) if parts[index].role != "assistant"), 0)

    if found := (yield from find_withheld(screening, [system_part(system)], PARTS, new=False)):
        system = found[0].replacement.fields["content"]
    withheld: list[Withheld[Part]] = []
    for section in (parts[:end], parts[end:]):
        withheld += (yield from find_withheld(screening, section, PARTS, new=True)).values()
    refusing = [
        flag for each in (*found.values(), *withheld) if each.is_prompt or each.is_instruction for flag in each.flags
    ]
    if withheld:
        changed = rebuild(dicts, parts, withheld)
        messages = [new for index, old in enumerate(messages) if (new := changed.get(index, old)) is not None]

    kept, dropped = yield from screen_tools(screening, tools or (), tool_piece)
    if dropped:
        tool_choice = choice_without(tool_choice, dropped) if kept else None
    verdicts, allowed = tuple(screening.verdicts), not refusing
    return CheckedMessages(messages, None if tools is None else kept, system, tool_choice, verdicts, allowed), refusing
