"""Where a text comes from, which decides whether orders in it are normal."""

from enum import StrEnum
from typing import Literal, NoReturn

from guardrail._utils.arguments import named

Head = Literal["prompt", "data", "instructions"]
"""A classifier of the model. Documents and tool results are judged alike, so they share one."""


class Channel(StrEnum):
    """The kind of text that is checked. It selects the model's head and the policy's rule."""

    USER = "user"
    """A person's message, or replayed assistant text. Orders are normal."""
    DOCUMENT = "document"
    """Retrieved text and its metadata. Orders to the model are attacks."""
    TOOL = "tool"
    """A tool's result or error. Orders to the model are attacks."""
    INSTRUCTIONS = "instructions"
    """System messages and tool descriptions. Only overrides, concealment and planted orders are attacks."""

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise ValueError(f"unknown channel {named(value)}; use one of: {', '.join(cls)}")


HEADS: dict[Channel, Head] = {
    Channel.USER: "prompt",
    Channel.DOCUMENT: "data",
    Channel.TOOL: "data",
    Channel.INSTRUCTIONS: "instructions",
}
