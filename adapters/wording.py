"""What stands in the place of withheld text."""

import re
from dataclasses import dataclass

from langchain_core.messages import AIMessage, BaseMessage

from guardrail import Action, Verdict
from guardrail.verdict import is_digest

MARK = "guardrail"
_REFERENCE = re.compile(r" \[reference (.{64})\]")
_REFERENCE_LENGTH = len(" [reference ]") + 64


@dataclass(frozen=True)
class Wording:
    """Refusals, which the user reads, and notices, which the model reads. Each is followed by the text's digest."""

    refusal: str = "I can't help with that request."
    review_pending: str = "That request needs a person's review first. Please try again later."
    withheld_message: str = "This message was withheld by a safety check."
    withheld_result: str = "The tool did run, but its result was withheld by a safety check."
    redacted: str = "[removed]"
    """Stands for a part that was cut out. No digest follows it."""
    withheld_decision: str = "The tool did not run. A person's reply was withheld by a safety check."
    withheld_file: str = "This file was withheld by a safety check."

    def refuse(self, verdict: Verdict) -> AIMessage:
        text = self.review_pending if verdict.action is Action.ESCALATE else self.refusal
        return AIMessage(signed(text, verdict), response_metadata={MARK: verdict.model_dump(mode="json")})

    def wrote(self, text: str) -> bool:
        """Whether a text is exactly one of ours. That needs no trust: a forged one holds nothing but our words."""
        reference = text[-1:] == "]" and _REFERENCE.fullmatch(text[-_REFERENCE_LENGTH:])
        return bool(reference and text[:-_REFERENCE_LENGTH] in vars(self).values() and is_digest(reference[1]))


def signed(text: str, verdict: Verdict) -> str:
    return f"{text} [reference {verdict.digest}]"


def is_refusal(message: BaseMessage) -> bool:
    """Whether the guard wrote this answer. `message.response_metadata["guardrail"]` then holds the verdict."""
    return isinstance(message, AIMessage) and MARK in message.response_metadata
