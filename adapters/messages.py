"""LangChain's messages: extract their text by author, screen them, and build replacements that providers accept."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, FunctionMessage, SystemMessage, ToolMessage

from guardrail import Action, Channel, Verdict
from guardrail.conversation.authorship import Authorship, Call, result_piece
from guardrail.conversation.enforcement import ROLE_CHANNELS, MessageFormat, Withheld, find_withheld
from guardrail.conversation.extraction import (
    ID_KEYS,
    Piece,
    attachment_piece,
    content_pieces,
    data_pieces,
    is_identifier,
    name_pieces,
)
from guardrail.conversation.notices import BLANK_SCREENSHOT, EMPTY_CALLS, Wording, with_reference, withheld_name
from guardrail.conversation.redaction import redact
from guardrail.conversation.screening import Flag, Steps, most_severe

from .errors import error_for
from .screening import RunScreening
from .upstream import is_human_decision, reads_instructions, without_framework_text, without_marks

_VERDICT_KEY = "guardrail"
_FIELDS_BESIDE_CONTENT = ("name", "additional_kwargs", "tool_calls", "invalid_tool_calls", "tool_call_id", "role")


def is_refusal(message: BaseMessage) -> bool:
    """Return whether the guard wrote this answer. If so, `message.response_metadata["guardrail"]` is the verdict."""
    return isinstance(message, AIMessage) and _VERDICT_KEY in message.response_metadata


def refusal(wording: Wording, verdict: Verdict) -> AIMessage:
    """Return the answer that an agent gives to a flagged prompt."""
    text = wording.review_pending if verdict.action is Action.ESCALATE else wording.refusal
    return AIMessage(with_reference(text, verdict), response_metadata={_VERDICT_KEY: verdict.model_dump(mode="json")})


# Extraction


def message_pieces(message: BaseMessage, channel: Channel, source: str | None = None) -> list[Piece]:
    """Return a message's content, name and tool calls. A tool's artifact is never sent, so it is not read."""
    fields = vars(message)
    if _is_screenshot(message) and isinstance(message.content, str):
        image = attachment_piece(message.content, "", channel, is_url=True)._replace(source=source)
        pieces = [] if message.content == BLANK_SCREENSHOT else [image]
    else:
        pieces = content_pieces(message.content, channel, source)
    if message.additional_kwargs:  # each client forwards different keys, so all are read
        pieces += content_pieces(message.additional_kwargs, channel, source)
    names, ids = [message.name, fields.get("role")], [fields.get("tool_call_id")]
    for call in (*fields.get("tool_calls", ()), *fields.get("invalid_tool_calls", ())):
        names.append(call["name"])
        ids.append(call["id"])
        if call["args"]:
            pieces += data_pieces(call["args"], channel)
    return pieces + name_pieces(names, ids) if any(names) or any(ids) else pieces


def conversation_pieces(authorship: Authorship, message: BaseMessage) -> list[Piece]:
    """Return the pieces of a message in a conversation, each on its author's channel, without the model's own."""
    role = role_of(message)
    if (channel := ROLE_CHANNELS.get(role, Channel.USER)) is not Channel.TOOL:
        pieces = message_pieces(message, channel)
        if not isinstance(message, AIMessage):
            return pieces
    elif is_human_decision(message):
        return message_pieces(without_marks(message), Channel.USER)
    else:
        call_id = vars(message).get("tool_call_id")
        call = authorship.calls.get(call_id, Call())
        pieces = result_pieces(authorship, message, message.name or call.tool, call.arguments)
        pieces = authorship.split_result(call_id, pieces)
    return [piece for piece in pieces if not authorship.model_wrote(role, piece)]


def result_pieces(authorship: Authorship, result: BaseMessage, tool: str | None, arguments: Any) -> list[Piece]:
    """Return the pieces of a message that a tool returned. They are the tool's, whatever role it gave the message."""
    update: dict[str, Any] = {}
    if (
        isinstance(content := result.content, str)
        and (own := without_framework_text(content, tool, arguments)) != content
    ):
        update["content"] = own
    call_id = vars(result).get("tool_call_id")
    if not is_identifier(call_id) and authorship.model_wrote("assistant", Piece(str(call_id), Channel.INSTRUCTIONS)):
        update["tool_call_id"] = ""
    channel = (
        Channel.INSTRUCTIONS if reads_instructions(tool, arguments, authorship.instruction_paths) else Channel.TOOL
    )
    return message_pieces(result.model_copy(update=update) if update else result, channel, tool)


def record_answer(authorship: Authorship, message: BaseMessage) -> None:
    """Record a message as the model's own."""
    record_calls(authorship, message)
    authorship.record_answer(role_of(message), message_pieces(message, Channel.USER))


def record_calls(authorship: Authorship, message: BaseMessage) -> None:
    for call in vars(message).get("tool_calls", ()):
        authorship.calls[call["id"]] = Call(call["name"], call["args"], message.id)


def is_models_answer(authorship: Authorship, message: BaseMessage) -> bool:
    """Return whether the model wrote a message, apart from any results of provider-side tools in it."""
    return isinstance(message, AIMessage) and all(
        authorship.model_wrote("assistant", piece)
        for piece in message_pieces(message, Channel.USER)
        if piece.channel is Channel.USER
    )


def role_of(message: Any) -> str:
    """Return a message's role as OpenAI names it."""
    kind: type = type(message)
    return _role_of_class(kind) or str(message.role)


@cache  # `isinstance` on pydantic models would be most of the cost of a long history
def _role_of_class(kind: type) -> str | None:
    if issubclass(kind, ChatMessage):
        return None
    roles = {AIMessage: "assistant", ToolMessage: "tool", FunctionMessage: "function", SystemMessage: "system"}
    return next((role for base, role in roles.items() if issubclass(kind, base)), "user")


def _plain_text(message: BaseMessage) -> str | None:
    fields = vars(message)
    is_plain = type(fields["content"]) is str and not any(map(fields.get, _FIELDS_BESIDE_CONTENT))
    return fields["content"] if is_plain else None


def _is_screenshot(message: BaseMessage) -> bool:
    """Return whether a message is the result of OpenAI's `computer_call`, whose content is an image or its URL."""
    return message.additional_kwargs.get("type") == "computer_call_output" and isinstance(message, ToolMessage)


# Enforcement


def screen_messages(
    screening: RunScreening, messages: Sequence[BaseMessage], *, is_history: bool = False
) -> Steps[Sequence[BaseMessage]]:
    """Return the conversation as a model may see it, or the same object if it is clean.

    Raises:
        GuardError: A system message or the new prompt is flagged. With `is_history` there is no new prompt.
    """
    found = yield from find_withheld(screening, messages, MESSAGES, new=True)
    for withheld in found.values():
        if (withheld.is_prompt and not is_history) or withheld.is_instruction:
            raise error_for(most_severe(withheld.flags))
        screening.mark_withheld(flag.piece for flag in withheld.flags)
    return with_replacements(messages, found) if found else messages


def with_replacements(messages: Sequence[BaseMessage], found: dict[int, Withheld[BaseMessage]]) -> list[Any]:
    return [found[index].replacement if index in found else message for index, message in enumerate(messages)]


def replacement_for(screening: RunScreening, message: BaseMessage, flags: list[Flag]) -> Steps[BaseMessage]:
    """Return a copy of a flagged message with a notice or the redacted text as its content. It keeps its ids."""
    if is_models_answer(screening.authorship, message):
        notice = with_reference(screening.wording.withheld_result, most_severe(flags))
        if answer := _without_provider_results(message, {flag.piece.channel for flag in flags}, notice):
            record_answer(screening.authorship, answer)
            return answer
    return _with_text(message, flags, (yield from _replacement_text(screening, message, flags)))


def custom_tool_output(text: str) -> list[Any]:
    """Return content for the result of one of OpenAI's custom tools."""
    return [{"type": "custom_tool_call_output", "output": text}]


def _screen(screening: RunScreening, message: BaseMessage, is_new: bool) -> Steps[tuple[BaseMessage, list[Flag]]]:
    # A message passes several hooks on its way to the model. It is walked again only if it has changed in between.
    fields, flags = [type(message), message.content, *map(vars(message).get, _FIELDS_BESIDE_CONTENT)], []
    if screening.passed_messages.get(id(message)) != fields:
        pieces = conversation_pieces(screening.authorship, message)
        if flags := (yield from screening.flags(pieces, new=is_new)):
            message = yield from replacement_for(screening, message, flags)
        elif all(piece.readable for piece in pieces):
            screening.passed_messages[id(message)] = _snapshot(fields)
    # Only the arguments of a call that passed may be skipped where a result echoes them.
    record_calls(screening.authorship, message)
    return message, flags


def _snapshot(value: Any) -> Any:
    """Copy lists and dictionaries, but share their strings, so that a later comparison is quick."""
    if isinstance(value, dict):
        return dict(zip(value, map(_snapshot, value.values()), strict=True))
    return list(map(_snapshot, value)) if isinstance(value, list | tuple) else value


def _replacement_text(screening: RunScreening, message: BaseMessage, flags: list[Flag]) -> Steps[str]:
    wording, verdict = screening.wording, most_severe(flags)
    if is_human_decision(message):
        return with_reference(wording.withheld_decision, verdict)
    if ROLE_CHANNELS.get(role_of(message)) is not Channel.TOOL:
        return with_reference(wording.withheld_message, verdict)
    if len(flags) == 1 and flags[0].piece.text == message.text and (text := (yield from redact(screening, flags[0]))):
        return text
    if all(flag.piece.channel is Channel.INSTRUCTIONS for flag in flags):  # such as a note that middleware added
        result = result_piece(conversation_pieces(screening.authorship, message))
        if result and not (yield from screening.flags([result], new=False)):
            return result.text
    return with_reference(wording.withheld_result, verdict)


def _with_text(message: BaseMessage, flags: list[Flag], text: str) -> BaseMessage:
    """Return a copy that holds only `text`, in a shape that the provider still accepts."""
    flagged = {flag.piece.text for flag in flags}

    def safe(name: str | None) -> str | None:
        return withheld_name(name) if name is not None and name in flagged else name

    blocks = _blocks(message)
    kinds = [block.get("type") for block in blocks]
    new: dict[str, Any] = {
        "content": text,
        "name": safe(message.name),
        "additional_kwargs": {},
        "response_metadata": {},
    }
    if isinstance(message, AIMessage):
        # The calls stay, with empty arguments, because providers refuse a result whose call is missing.
        new["invalid_tool_calls"] = []
        new["tool_calls"] = [
            {"type": "tool_call", "name": safe(call["name"]), "id": safe(call["id"]), "args": {}}
            for call in (*message.tool_calls, *message.invalid_tool_calls)
        ]
        names = {call["id"]: call["name"] for call in new["tool_calls"]}
        if calls := [_empty_call(block, names) for block in blocks if str(block.get("type")) in EMPTY_CALLS]:
            new["content"] = [{"type": "text", "text": text}, *calls]
    elif isinstance(message, ToolMessage):
        new |= {"tool_call_id": safe(message.tool_call_id), "artifact": None}
        if _is_screenshot(message) or "computer_call_output" in kinds:
            new |= {"content": BLANK_SCREENSHOT, "additional_kwargs": {"type": "computer_call_output"}}
        elif "custom_tool_call_output" in kinds:
            new["content"] = custom_tool_output(text)
    elif isinstance(message, ChatMessage) and message.role in flagged:
        new["role"] = "user"
    return message.model_copy(update=new)


def _without_provider_results(answer: BaseMessage, flagged: set[Channel], notice: str) -> BaseMessage | None:
    """Return an answer without the results of provider-side tools, or None if something else in it is flagged."""
    if isinstance(answer.content, str) or not flagged <= {Channel.TOOL, Channel.DOCUMENT}:
        return None

    def is_flagged(pieces: list[Piece]) -> bool:
        return any(piece.channel in flagged for piece in pieces)

    blocks = [(block, is_flagged(content_pieces([block], Channel.USER, None))) for block in answer.content]
    results = [block for block, is_result in blocks if is_result and isinstance(block, dict)]
    # A provider refuses a call of its own tool that has lost its result.
    ids = {str(block[key]) for block in results for key in ID_KEYS if block.get(key)}
    content: list[Any] = []
    for block, is_result in blocks:
        if isinstance(block, dict) and block.get("type") == "text":
            cited = ("citations", "annotations") if is_result else ()
            content.append({key: value for key, value in block.items() if key not in cited})
        elif is_result:
            content.append({"type": "text", "text": notice})
        elif isinstance(block, str) or str(block.get("id")) not in ids:
            content.append(block)
    left = answer.model_copy(update={"content": content})
    return None if is_flagged(message_pieces(left, Channel.USER)) else left


def _blocks(message: BaseMessage) -> list[Mapping[str, Any]]:
    blocks = [] if isinstance(message.content, str) else [each for each in message.content if isinstance(each, Mapping)]
    unwrapped = (block.get("value") if block.get("type") == "non_standard" else block for block in blocks)
    return [block for block in unwrapped if isinstance(block, Mapping)]


def _empty_call(block: Mapping[str, Any], names: Mapping[str | None, str]) -> dict[str, Any]:
    call = {key: block[key] for key in ("type", "id", "call_id") if key in block and is_identifier(block[key])}
    name = {"name": names[call["call_id"]]} if call.get("call_id") in names else {}
    return call | name | EMPTY_CALLS[block["type"]]


MESSAGES = MessageFormat[RunScreening, BaseMessage](role_of, _plain_text, _screen)
