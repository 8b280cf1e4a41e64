"""The bodies of the service's requests and answers. The OpenAPI page is built from them."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StrictBool
from starlette.exceptions import HTTPException

from guardrail.channels import Channel
from guardrail.verdict import Verdict

Name = Annotated[str, Field(max_length=4_096)]
Objects = list[dict[str, Any]]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class RequestBody(Body):
    def bind_to(self, scope: str) -> None:
        """Put the request in the scope that its token is bound to."""
        raise NotImplementedError


class ScopedRequest(RequestBody):
    scope: Name | None = None
    """The tenant. By default, the scope that the token is bound to."""
    subject: Name | None = None
    """The end user, for quotas and erasure."""
    thread: Name | None = None
    """The conversation, for reviewers."""

    def bind_to(self, scope: str) -> None:
        if self.scope not in (None, scope):
            raise HTTPException(403, "the token is bound to another scope")
        self.scope = scope


class CheckRequest(ScopedRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"text": "What is the capital of Portugal?"}]})

    text: str
    """The text to screen. It is never truncated."""
    channel: Channel = Channel.USER
    source: Name | None = None
    """The tool's name or the document's origin, for the policy and for reviewers."""
    run: Name | None = None
    """The run, for reviewers."""
    record: StrictBool = True
    """False makes it a dry run: nothing is queued, logged or counted."""


class MessagesRequest(ScopedRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"messages": [{"role": "user", "content": "Hello"}]}]})

    messages: Objects
    """Messages for OpenAI's Chat Completions or Anthropic, or input items for OpenAI's Responses."""
    tools: Objects | None = None
    """The tool definitions, in the same provider's format."""
    system: str | Objects | None = None
    """Anthropic's `system`, or the `instructions` of the Responses API."""
    tool_choice: str | dict[str, Any] | None = None
    redact: StrictBool = False
    """Remove the flagged part of a tool result and keep the rest, if the rest passes."""


class CallRequest(ScopedRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"name": "send_email", "arguments": {"to": "ada@example.com"}, "messages": []}]}
    )

    name: Name
    """The tool's name."""
    arguments: dict[str, Any] | str
    """The call's arguments, as an object or as the string that the model wrote."""
    messages: Objects
    """The conversation before the call, in any format that /v1/messages takes."""
    system: str | Objects | None = None
    run: Name | None = None
    record: StrictBool = True


class VerdictAnswer(Verdict):
    """The guard's answer for one text or tool call. It never holds the text."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    is_allowed: bool = Field(alias="allowed")
    """Whether the action is "allow". Otherwise, keep the text from the model, or do not run the call."""
    source: str | None
    scope: str | None
    subject: str | None


class MessagesAnswer(Body):
    """A request with its flagged text withheld."""

    allowed: bool
    """False if the new prompt or a system message was flagged. The request should then be refused."""
    messages: Objects
    tools: Objects | None
    system: str | Objects | None
    tool_choice: str | dict[str, Any] | None
    verdicts: list[VerdictAnswer]
    """The verdicts on new text and on anything flagged."""


class HealthAnswer(Body):
    ok: bool
    """Whether an escalation can be stored now. The service's log says why not."""
    model: str
    mode: str
    policy_problem: str | None
    """Why a part of the policy is not applied."""


class ErrorAnswer(Body):
    """The request was not screened. Keep its text from the model."""

    detail: str
    """The cause. It never quotes the text."""


def verdict_fields(verdict: Verdict) -> dict[str, Any]:
    """Return a verdict as a `VerdictAnswer`. Its own dump leaves out the source, the scope and the subject."""
    return {"allowed": verdict.allowed, **vars(verdict), "spans": list(map(dict, verdict.spans))}
