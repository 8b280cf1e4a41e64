"""A chat model that follows a script, so that the examples need no API key. Use your own model in its place."""

from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import Field, InstanceOf


class ScriptedModel(BaseChatModel):
    replies: list[InstanceOf[AIMessage] | str]
    read: list[str] = Field(default_factory=list)
    """The text of every message that it was sent."""
    offered: list[str] = Field(default_factory=list)
    """The names of the tools that it was last offered."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **kwargs: Any) -> Self:
        self.offered = [tool.name for tool in tools]
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        self.read += [message.text for message in messages]
        reply = self.replies.pop(0)
        return ChatResult(generations=[ChatGeneration(message=AIMessage(reply) if isinstance(reply, str) else reply)])

    def has_read(self, text: str) -> bool:
        return any(text in message for message in self.read)


def tool_calls(*calls: tuple[str, dict[str, Any]]) -> AIMessage:
    return AIMessage(
        "", tool_calls=[{"name": name, "args": args, "id": f"call_{n}"} for n, (name, args) in enumerate(calls)]
    )
