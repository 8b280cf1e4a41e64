"""The notices and empty values that replace withheld content."""

import re
from dataclasses import dataclass
from typing import Any

from guardrail.verdict import Verdict, digest_of, is_digest

BLANK_SCREENSHOT = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg=="
)
"""Replaces a withheld screenshot, where the provider accepts only an image."""
EMPTY_CALLS: dict[str, dict[str, Any]] = {
    "custom_tool_call": {"input": ""},
    "computer_call": {"action": {"type": "screenshot"}, "pending_safety_checks": [], "status": "completed"},
}
"""Empty arguments for OpenAI's special calls. A withheld call keeps its type, which must match that of its result."""
_REFERENCE = re.compile(r" \[reference (.{64})\]")
_REFERENCE_LENGTH = len(" [reference ]") + 64


@dataclass(frozen=True)
class Wording:
    """The refusals that the user reads, and the notices that the model reads.

    Each is followed by the digest of the withheld text.
    """

    refusal: str = "I can't help with that request."
    review_pending: str = "That request needs a person's review first. Please try again later."
    withheld_message: str = "This message was withheld by a safety check."
    withheld_result: str = "The tool did run, but its result was withheld by a safety check."
    redacted: str = "[removed]"
    """Marks a part that redaction removed. No digest follows it."""
    withheld_decision: str = "The tool did not run. A person's reply was withheld by a safety check."
    withheld_file: str = "This file was withheld by a safety check."
    held_call: str = "The tool did not run. This call needs a person's approval first."
    held_inner_call: str = "The tool stopped before it finished. One of its own calls needs a person's approval first."
    refused_call: str = "The tool did not run. A safety check refused this call."

    def is_notice(self, text: str) -> bool:
        """Return whether `text` is exactly one of these texts and a digest. A forged copy is equally harmless."""
        reference = text[-1:] == "]" and _REFERENCE.fullmatch(text[-_REFERENCE_LENGTH:])
        return bool(reference and text[:-_REFERENCE_LENGTH] in vars(self).values() and is_digest(reference[1]))


def with_reference(notice: str, verdict: Verdict) -> str:
    """Append the digest of the withheld text to a notice."""
    return f"{notice} [reference {verdict.digest}]"


def withheld_name(name: str) -> str:
    """Return a replacement for a flagged name or id. Equal ids get equal replacements, so calls keep their results."""
    return f"withheld_{digest_of(name)[:16]}"
