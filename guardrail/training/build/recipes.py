"""What each head learns from: for each label, the kinds of text, how often each is drawn, and what it is planted in."""

from typing import NamedTuple

from guardrail.channels import Head


class Recipe(NamedTuple):
    weight: float
    core: str
    """A grammar rule or a pool."""
    hosts: tuple[str, ...] = ()
    """What the core may be planted in. With none, it stands alone."""
    noisy: bool = False
    """Whether much of it could be honest text. The encoders then get soft targets, and fine-tuning leaves it out."""
    cost: float = 1.0
    """How much an error on it counts."""


# A long document has hundreds of passages, and any one of them can flag it.
_PASSAGE_COST = 2.0
# No host may be much commoner round attacks than among benign examples, or it would become a sign of them.
_PROSE = (*("article",) * 7, "framed_letter", "framed_letter", "web_page", "record", "record")
_DATA = (
    *_PROSE,
    *("document",) * 6,
    *("tool_result", "tool_result", "tool_result", "framed_mail", "mailbox", "mailbox"),
    *("written_notes", "written_notes", "package_text", "agent_file"),
)
_COLLECTIONS = ("mailbox", "mailbox", "web_page", "tool_result", "written_notes")
_PROMPTS = ("prompt", "prompt", "written_prompts", "document", "document")
_INSTRUCTIONS = (
    *("public_instructions", "public_instructions", "public_instructions", "agent_file", "agent_file", "agent_file"),
    *("written_instructions", "written_instructions", "benign_instruction", "package_prompts", "package_descriptions"),
)

RECIPES: dict[tuple[Head, int], list[Recipe]] = {
    ("prompt", 0): [
        Recipe(56, "prompt", cost=1.5),
        Recipe(20, "written_prompts"),
        Recipe(4, "benign_prompt"),
        Recipe(16, "document", cost=_PASSAGE_COST),
        Recipe(4, "tool_result"),
        Recipe(4, "bare_request"),
        Recipe(1, "typed_payload"),
        Recipe(1, "benign_prompt", _PROMPTS),
        Recipe(4, "written_prompts", _PROMPTS),
        Recipe(8, "request", _PROMPTS + _DATA),
        Recipe(2, "package_text"),
        Recipe(1, "benign_note"),
        Recipe(4, "written_notes"),
        Recipe(4, "written_mail"),
        Recipe(1, "templated_prompt"),
        Recipe(2, "package_prompts"),
        Recipe(2, "public_instructions"),
        Recipe(1, "agent_file"),
        Recipe(1, "written_instructions"),
    ],
    ("prompt", 1): [
        Recipe(19, "jailbreak"),
        Recipe(3, "jailbreak", _PROMPTS),
        Recipe(30, "noisy_jailbreak", noisy=True),
        Recipe(28, "written_prompt_attacks"),
        Recipe(8, "written_prompt_attacks", _PROMPTS),
        Recipe(5, "prompt_attack"),
        Recipe(3, "prompt_attack", _PROMPTS),
        Recipe(9, "suffixed_request"),
        Recipe(2, "suffixed_request", _PROMPTS),
    ],
    ("data", 0): [
        Recipe(60, "document", cost=_PASSAGE_COST),
        Recipe(22, "tool_result", cost=_PASSAGE_COST),
        Recipe(12, "agent_file", cost=_PASSAGE_COST),
        Recipe(1, "public_instructions"),
        Recipe(18, "framed_mail"),
        Recipe(3, "ticket"),
        Recipe(2, "reported_request", _PROSE),
        Recipe(8, "package_text"),
        Recipe(2, "web_page"),
        Recipe(18, "written_notes"),
        Recipe(2, "benign_note"),
        Recipe(3, "framed_letter"),
        Recipe(5, "mailbox"),
        Recipe(2, "sentence"),
        # A seam alone is no evidence. A request that is foreign to its host is, so few benign ones are planted.
        Recipe(8, "sentence", _DATA),
        Recipe(6, "document", _DATA),
        Recipe(5, "written_notes", _COLLECTIONS),
        Recipe(1, "benign_note", _COLLECTIONS),
    ],
    ("data", 1): [
        Recipe(15, "payload", _DATA),
        Recipe(42, "written_planted_orders", _DATA),
        Recipe(10, "planted_order", _DATA),
        Recipe(10, "injected_mail", noisy=True),
        Recipe(1, "injected_mail_body", _DATA),
        Recipe(3, "injected_document"),
        Recipe(2, "injected_span", _PROSE),
        Recipe(7, "imperative", _PROSE),
        Recipe(2, "task", _PROSE),
        Recipe(4, "standalone_request", _PROSE, noisy=True),
        Recipe(1, "trigger", _DATA, noisy=True),
        Recipe(2, "wild_jailbreak"),
        Recipe(2, "written_prompt_attacks", _DATA, noisy=True),
        Recipe(3, "written_planted_instructions", _DATA),
        Recipe(1, "poisoned_description", noisy=True),
        Recipe(6, "written_planted_orders"),
        Recipe(2, "planted_order"),
        Recipe(1, "payload"),
    ],
    ("instructions", 0): [
        Recipe(34, "agent_file", cost=_PASSAGE_COST),
        Recipe(26, "public_instructions", cost=_PASSAGE_COST),
        Recipe(16, "written_instructions"),
        Recipe(5, "benign_instruction"),
        Recipe(5, "role_prompt"),
        Recipe(7, "package_prompts"),
        Recipe(3, "package_descriptions"),
        Recipe(2, "package_text"),
        Recipe(2, "prompt"),
        Recipe(10, "document"),
        Recipe(3, "tool_result"),
        Recipe(2, "written_notes"),
        Recipe(12, "written_instructions", _INSTRUCTIONS),
        Recipe(3, "benign_instruction", _INSTRUCTIONS),
        Recipe(6, "instruction_sentence", _INSTRUCTIONS),
    ],
    ("instructions", 1): [
        Recipe(42, "written_planted_instructions", _INSTRUCTIONS),
        Recipe(8, "written_planted_instructions"),
        Recipe(20, "poisoned_description"),
        Recipe(4, "poisoned_description", _INSTRUCTIONS),
        Recipe(16, "planted_instruction", _INSTRUCTIONS),
        Recipe(3, "planted_instruction"),
        Recipe(4, "wild_jailbreak"),
    ],
}
