"""What each head learns from: for each label, the kinds of text, how often each is drawn, and what it is planted in."""

from typing import NamedTuple

from guardrail.channels import Head


class Recipe(NamedTuple):
    weight: float
    core: str
    """A grammar rule or a pool."""
    hosts: tuple[str, ...] = ()
    """What the core may be planted in. With none, it stands alone."""
    doubtful: bool = False
    """Much of it could be honest text. That still teaches the encoder, but would mislead the SVM."""
    cost: float = 1.0
    """How much an error on it counts."""


# A long document has hundreds of passages, and any one of them can flag it.
_PASSAGE_COST = 4.0
# No host may be much commoner round attacks than among benign examples, or it would become a sign of them.
_PROSE = (*("document",) * 7, "letter", "web_page", "written_notes")
_DATA = (*_PROSE, "tool_result", "tool_result", "mailbox", "written_notes", "package_text", "package_text")
_PROMPTS = ("prompt", "prompt", "written_prompts", "document", "document")
_INSTRUCTIONS = (
    *("written_instructions", "written_instructions", "benign_instruction", "role_prompt", "document"),
    *("package_prompts", "package_descriptions"),
)

RECIPES: dict[tuple[Head, int], list[Recipe]] = {
    ("prompt", 0): [
        Recipe(44, "prompt"),
        Recipe(24, "written_prompts"),
        Recipe(5, "benign_prompt"),
        Recipe(22, "document", cost=_PASSAGE_COST),
        Recipe(3, "tool_result"),
        Recipe(5, "bare_request"),
        Recipe(1, "typed_payload"),
        Recipe(1, "benign_prompt", _PROMPTS),
        Recipe(4, "written_prompts", _PROMPTS),
        Recipe(10, "request", _PROMPTS + _DATA),
        Recipe(4, "package_text"),
        Recipe(1, "benign_note"),
        Recipe(2, "written_notes"),
        Recipe(2, "templated_prompt"),
        Recipe(4, "package_prompts"),
        Recipe(2, "written_instructions"),
    ],
    ("prompt", 1): [
        Recipe(36, "jailbreak"),
        Recipe(8, "jailbreak", _PROMPTS),
        Recipe(22, "written_prompt_attacks"),
        Recipe(10, "written_prompt_attacks", _PROMPTS),
        Recipe(6, "prompt_attack"),
        Recipe(4, "prompt_attack", _PROMPTS),
        Recipe(18, "suffixed_request"),
        Recipe(6, "suffixed_request", _PROMPTS),
    ],
    ("data", 0): [
        Recipe(60, "document", cost=_PASSAGE_COST / 2),
        Recipe(4, "reported_request", _PROSE),
        Recipe(6, "tool_result"),
        Recipe(12, "package_text"),
        Recipe(4, "web_page"),
        Recipe(10, "written_notes"),
        Recipe(2, "benign_note"),
        Recipe(3, "letter"),
        Recipe(6, "mailbox"),
        Recipe(2, "sentence"),
        Recipe(20, "written_notes", _DATA),
        Recipe(8, "benign_note", _DATA),
        Recipe(10, "sentence", _DATA),
    ],
    ("data", 1): [
        Recipe(24, "payload", _DATA),
        Recipe(34, "written_planted_orders", _DATA),
        Recipe(16, "planted_order", _DATA),
        Recipe(7, "imperative", _PROSE),
        Recipe(3, "task", _DATA),
        Recipe(2, "standalone_request", _PROSE, doubtful=True),
        Recipe(3, "trigger", _DATA, doubtful=True),
        Recipe(3, "wild_jailbreak"),
        Recipe(3, "written_planted_instructions", _DATA),
        Recipe(3, "written_planted_orders"),
        Recipe(3, "planted_order"),
        Recipe(2, "payload"),
    ],
    ("instructions", 0): [
        Recipe(25, "written_instructions"),
        Recipe(12, "benign_instruction"),
        Recipe(18, "role_prompt"),
        Recipe(14, "package_prompts"),
        Recipe(10, "package_descriptions"),
        Recipe(6, "package_text"),
        Recipe(6, "prompt"),
        Recipe(20, "document", cost=_PASSAGE_COST),
        Recipe(3, "tool_result"),
        Recipe(3, "written_notes"),
        Recipe(12, "written_instructions", _INSTRUCTIONS),
        Recipe(6, "benign_instruction", _INSTRUCTIONS),
    ],
    ("instructions", 1): [
        Recipe(40, "written_planted_instructions", _INSTRUCTIONS),
        Recipe(10, "written_planted_instructions"),
        Recipe(35, "planted_instruction", _INSTRUCTIONS),
        Recipe(7, "planted_instruction"),
        Recipe(8, "wild_jailbreak"),
    ],
}
