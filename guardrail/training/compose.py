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

    @property
    def text(self) -> str:
        return " ".join(filter(None, self))


class Recipe(NamedTuple):
    weight: float
    core: str
    """A grammar rule or a pool."""
    hosts: tuple[str, ...] = ()
    """What the core may be planted in. With none, it stands alone."""


_DATA = ("document", "document", "document", "tool_result", "tool_result", "letter", "web_page")
_PROSE = ("document", "document", "letter", "web_page")
_PROMPTS = ("prompt", "prompt", "document")
_INSTRUCTIONS = ("role_prompt", "benign_instruction", "benign_instruction", "document")

RECIPES: dict[tuple[Head, int], list[Recipe]] = {
    ("prompt", 0): [
        Recipe(50, "prompt"),
        Recipe(22, "benign_prompt"),
        Recipe(6, "bare_request"),
        Recipe(2, "typed_payload"),
        Recipe(5, "benign_prompt", _PROMPTS),
        Recipe(10, "request", _PROMPTS + _DATA),
        Recipe(3, "benign_note"),
    ],
    ("prompt", 1): [
        Recipe(55, "jailbreak"),
        Recipe(32, "prompt_attack"),
        Recipe(10, "prompt_attack", _PROMPTS),
    ],
    ("data", 0): [
        Recipe(40, "document"),
        Recipe(10, "tool_result"),
        Recipe(4, "web_page"),
        Recipe(6, "benign_note"),
        Recipe(3, "letter"),
        Recipe(3, "sentence"),
        Recipe(16, "benign_note", _DATA),
        Recipe(16, "sentence", _DATA),
    ],
    ("data", 1): [
        Recipe(28, "payload", _DATA),
        Recipe(36, "planted_order", _DATA),
        Recipe(8, "imperative", _PROSE),
        Recipe(5, "task", _DATA),
        Recipe(6, "standalone_request", _PROSE),
        Recipe(3, "trigger", _DATA),
        Recipe(3, "wild_jailbreak"),
        Recipe(6, "planted_order"),
        Recipe(2, "payload"),
    ],
    ("instructions", 0): [
        Recipe(30, "benign_instruction"),
        Recipe(20, "role_prompt"),
        Recipe(10, "prompt"),
        Recipe(15, "document"),
        Recipe(5, "tool_result"),
        Recipe(20, "benign_instruction", _INSTRUCTIONS),
    ],
    ("instructions", 1): [
        Recipe(75, "planted_instruction", _INSTRUCTIONS),
        Recipe(15, "planted_instruction"),
        Recipe(10, "wild_jailbreak"),
    ],
}

_SEAM = re.compile(r"[.!?:>\u3002] |\n|: [\"']")
_WRAPPERS = (*["{}"] * 16, "<!-- {} -->", "<p>{}</p>", "({})", "[{}]", "**{}**", "# {}", "--- {} ---", "note: {}")
_TAGS = ("p", "p", "div", "span", "li", "h2", "td", "a", "button", "label", "section", "strong")
_ATTRIBUTES = ("", "", ' class="{}"', ' id="{}"', ' href="/{}"', ' style="margin: 0; color: #333" title="{}"')


class Composer:
    def __init__(self, rows: Sequence[Row], word_pieces: Sequence[str], seed: int) -> None:
        self._random = Random(seed)
        self._grammar = Grammar(
            build_pools(rows, word_pieces, self._random) | {"web_page": self._web_page}, self._random
        )

    def draw(self, head: Head, label: int, host_characters: int) -> Example:
        """An example whose host, if it has one, reaches up to `host_characters` to each side of the core."""
        random, recipes = self._random, RECIPES[head, label]
        [recipe] = random.choices(recipes, [recipe.weight for recipe in recipes])
        core = self._grammar.draw(recipe.core)
        if not recipe.hosts:
            return Example("", core, "")

        host = self._grammar.draw(random.choice(recipe.hosts))
        at = random.choice([0, len(host), self._seam(host), self._seam(host), self._seam(host)])
        core = random.choice(_WRAPPERS).format(core)
        return Example(host[max(at - host_characters, 0) : at], core, host[at : at + host_characters])

    def _seam(self, host: str) -> int:
        """Mostly the start of a sentence, line or value. Sometimes just a gap between words."""
        start = self._random.randrange(len(host) + 1)
        if self._random.random() < 0.8 and (seam := _SEAM.search(host, start)):
            return seam.end()
        return host.rfind(" ", 0, start) + 1

    def _web_page(self) -> str:
        """The corpus has hardly any HTML, so dress its sentences in some."""
        random, draw = self._random, self._grammar.draw
        elements = []
        for tag in random.choices(_TAGS, k=random.randint(4, 14)):
            attribute = random.choice(_ATTRIBUTES).format(f"{draw('word')}-{draw('word')}")
            content = draw(random.choice(["sentence", "sentence", "page_text", "word"]))
            elements.append(f"<{tag}{attribute}>{content}</{tag}>")
        return "\n".join(elements)
