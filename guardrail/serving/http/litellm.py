"""LiteLLM's generic guardrail API.

LiteLLM posts a request's conversation as OpenAI chat messages, and also as a flat list of texts. It applies what comes
back differently for each of its endpoints. So flagged text is replaced in both forms, and wherever LiteLLM might not
apply a replacement, the request is blocked.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from pydantic import ConfigDict

from guardrail.channels import Channel
from guardrail.conversation import CheckedMessages, Wording
from guardrail.conversation.api import screen_request
from guardrail.conversation.extraction import attachment_piece, content_pieces, data_pieces
from guardrail.conversation.notices import with_reference
from guardrail.conversation.screening import Caller, Screening
from guardrail.guard import Guard
from guardrail.serving.http.schemas import Body, Name, Objects, RequestBody
from guardrail.verdict import Action, Verdict

PATH = "/beta/litellm_basic_guardrail_api"
_OLDEST_TO_REWRITE = 1, 108  # the oldest release that is known to apply the messages and tools of an answer
_WORDING = Wording()


class LiteLLMKey(Body):
    """Whose key made the request. LiteLLM sets these, and its caller can choose only the end user."""

    model_config = ConfigDict(extra="ignore")

    user_api_key_team_id: Name | None = None
    """The scope, unless the token is bound to one."""
    user_api_key_end_user_id: Name | None = None
    """The subject."""
    user_api_key_user_id: Name | None = None
    """The subject, if there is no end user."""


class LiteLLMRequest(RequestBody):
    model_config = ConfigDict(extra="ignore")  # LiteLLM keeps adding fields

    input_type: Literal["request", "response"]
    structured_messages: Objects | None = None
    texts: list[str] | None = None
    images: list[str] | None = None
    tools: Objects | None = None
    tool_calls: Objects | None = None
    request_data: LiteLLMKey = LiteLLMKey()
    litellm_trace_id: Name | None = None
    litellm_version: Name | None = None

    def bind_to(self, scope: str) -> None:
        self.request_data = self.request_data.model_copy(update={"user_api_key_team_id": scope})

    @property
    def caller(self) -> Caller:
        key = self.request_data
        subject = key.user_api_key_end_user_id or key.user_api_key_user_id
        return Caller(key.user_api_key_team_id, subject, self.litellm_trace_id)


class LiteLLMAnswer(Body):
    action: Literal["NONE", "BLOCKED", "GUARDRAIL_INTERVENED"]
    blocked_reason: str | None = None
    structured_messages: Objects | None = None
    texts: list[str] | None = None
    tools: Objects | None = None


async def answer(guard: Guard, body: LiteLLMRequest) -> dict[str, Any]:
    """Screen what LiteLLM is about to send to a model, and return a `LiteLLMAnswer`."""
    if body.input_type == "response":
        return {"action": "NONE"}
    messages = body.structured_messages or []
    screening = Screening(guard, _WORDING, redact=False, caller=body.caller)
    result, refusing = await screening.arun(screen_request(screening, messages, body.tools))
    # A reviewer approves the case that the reference finds, so it must not be that of text which was only withheld.
    if refusing:
        return _blocked(flag.verdict for flag in refusing)
    if flagged := await _flagged_outside_messages(guard, body):
        return _blocked(flagged)
    if all(verdict.allowed for verdict in result.verdicts):
        return {"action": "NONE"}
    # LiteLLM takes an empty list of tools to mean that the tools are unchanged.
    if body.tools and not result.tools:
        return _blocked(result.verdicts[-len(body.tools) :])  # each tool has one verdict, after those of the messages
    if not messages or _release(body) < _OLDEST_TO_REWRITE:
        return _blocked(result.verdicts)
    return {"action": "GUARDRAIL_INTERVENED", **_replacements(body, result)}


async def _flagged_outside_messages(guard: Guard, body: LiteLLMRequest) -> list[Verdict]:
    """Screen what the messages lack. Some endpoints send none, and translating to OpenAI's format can lose text."""
    known = set(_strings(body.structured_messages))
    pieces = [
        piece for text in body.texts or () if text not in known for piece in content_pieces(text, Channel.USER, None)
    ]
    if not body.structured_messages:
        pieces += [attachment_piece(image, "", Channel.USER, is_url=True) for image in body.images or ()]
        pieces += [piece for call in body.tool_calls or () for piece in data_pieces(call, Channel.USER)]
    screening = Screening(guard, _WORDING, redact=False, caller=body.caller)
    return [flag.verdict for flag in await screening.arun(screening.flags(pieces, new=not body.structured_messages))]


def _replacements(body: LiteLLMRequest, result: CheckedMessages) -> dict[str, Any]:
    """Return only what has changed, since LiteLLM translates whatever it gets back into the provider's format."""
    changes: dict[str, Any] = {}
    if len(result.tools or ()) < len(body.tools or ()):
        changes["tools"] = result.tools
    before, after = set(map(id, body.structured_messages or ())), set(map(id, result.messages))
    if before != after:
        removed = set(_strings([each for each in body.structured_messages or () if id(each) not in after]))
        removed -= set(_strings([each for each in result.messages if id(each) not in before]))
        notice = with_reference(_WORDING.withheld_message, _most_severe(result.verdicts))
        changes["structured_messages"] = result.messages
        changes["texts"] = [notice if text in removed else text for text in body.texts or ()]
    return changes


def _blocked(verdicts: Iterable[Verdict]) -> dict[str, Any]:
    verdict = _most_severe(verdicts)
    reason = _WORDING.refusal if verdict.action is Action.BLOCK else _WORDING.review_pending
    return {"action": "BLOCKED", "blocked_reason": with_reference(reason, verdict)}


def _most_severe(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the last block, or else the last escalation. The new prompt is screened after the history."""
    flagged = [verdict for verdict in verdicts if not verdict.allowed]
    return max(reversed(flagged), key=lambda verdict: verdict.action is Action.BLOCK)


def _release(body: LiteLLMRequest) -> tuple[int, ...]:
    found = re.match(r"(\d{1,9})\.(\d{1,9})", body.litellm_version or "")
    return tuple(map(int, found.groups())) if found else ()


def _strings(data: Any) -> Iterator[str]:
    """Yield the string values in JSON data."""
    stack = [data]
    while stack:
        value = stack.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            stack += value.values() if isinstance(value, dict) else value
