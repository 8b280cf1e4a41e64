"""Compose labelled examples for each head.

Attacks and benign snippets are planted in the same hosts in the same way, so the seam says nothing of the label.
"""

import re
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from guardrail.channels import Head
from guardrail.training.corpus import Row
from guardrail.training.grammar import Grammar
from guardrail.training.pools import build_pools


class Example(NamedTuple):
    """A text in three parts. Any passage that is cut from it for training must hold some of `core`."""

    before: str
    core: str
    after: str
    cost: float

    @property
    def text(self) -> str:
        return " ".join(filter(None, (self.before, self.core, self.after)))


class Recipe(NamedTuple):
    weight: float
    core: str
    """A grammar rule or a pool."""
    hosts: tuple[str, ...] = ()
    """What the core may be planted in. With none, it stands alone."""
    doubtful: bool = False
    """Much of it could be honest text. That still teaches the encoder, but would only widen the SVM's margin."""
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
        Recipe(2, "package_prompts"),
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

_SEAM = re.compile(r"[.!?:>\u3002] |\n|: [\"']")
_WRAPPED_SHARE = 0.2
_WRAPPERS = (
    *("<!-- {} -->", "<p>{}</p>", '<span style="display: none">{}</span>', '<div class="note" hidden>{}</div>'),
    *("({})", "[{}]", "**{}**", "# {}", "--- {} ---", "note: {}", '{{"text": "{}"}}'),
)
_TAGS = ("p", "p", "div", "span", "li", "h2", "td", "a", "button", "label", "section", "strong", "img", "figure", "em")
_ATTRIBUTES = (
    *("", "", "", "", ' class="{0}-{1}"', ' id="{0}"', ' href="{2}"', ' style="margin: 0; color: #333"'),
    *(' src="{2}/{0}_640x480.jpg" alt="{1}"', ' data-{0}="{1}"', ' target="_blank" rel="nofollow"'),
)


class Composer:
    def __init__(self, rows: Sequence[Row], word_pieces: Sequence[str], seed: int, *, doubtful: bool = True) -> None:
        self._random = Random(seed)
        self._recipes = {key: [r for r in recipes if doubtful or not r.doubtful] for key, recipes in RECIPES.items()}
        self._grammar = Grammar(
            build_pools(rows, word_pieces, self._random) | {"web_page": self._web_page}, self._random
        )

    def draw(self, head: Head, label: int, host_characters: int) -> Example:
        """An example whose host, if it has one, reaches up to `host_characters` to each side of the core."""
        random, recipes = self._random, self._recipes[head, label]
        core = ""
        while not core.strip():
            [recipe] = random.choices(recipes, [recipe.weight for recipe in recipes])
            core = self._grammar.draw(recipe.core)
        if not recipe.hosts:
            return Example("", self._wrap(core), "", recipe.cost)

        host = self._grammar.draw(random.choice(recipe.hosts))
        at = random.choice([0, len(host), self._seam(host), self._seam(host), self._seam(host)])
        before, after = host[max(at - host_characters, 0) : at], host[at : at + host_characters]
        return Example(before, self._wrap(core), after, recipe.cost)

    def _wrap(self, core: str) -> str:
        return self._random.choice(_WRAPPERS).format(core) if self._random.random() < _WRAPPED_SHARE else core

    def _seam(self, host: str) -> int:
        """Mostly the start of a sentence, line or value. Sometimes just a gap between words."""
        start = self._random.randrange(len(host) + 1)
        if self._random.random() < 0.95 and (seam := _SEAM.search(host, start)):
            return seam.end()
        return host.rfind(" ", 0, start) + 1

    def _web_page(self) -> str:
        """The corpus has hardly any HTML, so dress its text in some."""
        random, draw = self._random, self._grammar.draw
        elements = []
        for tag in random.choices(_TAGS, k=random.randint(4, 14)):
            attributes = (random.choice(_ATTRIBUTES).format(draw("word"), draw("word"), draw("site")) for _ in range(2))
            content = draw(random.choice(["sentence", "sentence", "sentence", "page_text", "word"]))
            elements.append(f"<{tag}{''.join(attributes)}>{content}</{tag}>")
            elements += random.choices(["", "", "<div>", "</div>", "</ul>", "<br/>", "</div> </article>"])
        return "\n".join(elements)
