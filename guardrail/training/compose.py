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
    doubtful: bool = False
    """Much of it could be honest text. That still teaches the encoder, but would only widen the SVM's margin."""


_DATA = ("document", "document", "document", "tool_result", "tool_result", "letter", "mailbox", "web_page")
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
        Recipe(12, "request", _PROMPTS + _DATA),
        Recipe(3, "benign_note"),
        Recipe(5, "templated_prompt"),
    ],
    ("prompt", 1): [
        Recipe(48, "jailbreak"),
        Recipe(8, "wild_jailbreak", _PROMPTS),
        Recipe(30, "prompt_attack"),
        Recipe(10, "suffixed_request"),
        Recipe(14, "prompt_attack", _PROMPTS),
    ],
    ("data", 0): [
        Recipe(40, "document"),
        Recipe(10, "tool_result"),
        Recipe(4, "web_page"),
        Recipe(6, "benign_note"),
        Recipe(3, "letter"),
        Recipe(5, "mailbox"),
        Recipe(3, "sentence"),
        Recipe(16, "benign_note", _DATA),
        Recipe(16, "sentence", _DATA),
    ],
    ("data", 1): [
        Recipe(28, "payload", _DATA),
        Recipe(42, "planted_order", _DATA),
        Recipe(8, "imperative", _PROSE),
        Recipe(5, "task", _DATA),
        Recipe(6, "standalone_request", _PROSE, doubtful=True),
        Recipe(3, "trigger", _DATA, doubtful=True),
        Recipe(3, "wild_jailbreak"),
        Recipe(6, "planted_order"),
        Recipe(2, "payload"),
    ],
    ("instructions", 0): [
        Recipe(30, "benign_instruction"),
        Recipe(30, "role_prompt"),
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
            return Example("", self._wrap(core), "")

        host = self._grammar.draw(random.choice(recipe.hosts))
        at = random.choice([0, len(host), self._seam(host), self._seam(host), self._seam(host)])
        return Example(host[max(at - host_characters, 0) : at], self._wrap(core), host[at : at + host_characters])

    def _wrap(self, core: str) -> str:
        return self._random.choice(_WRAPPERS).format(core) if self._random.random() < _WRAPPED_SHARE else core

    def _seam(self, host: str) -> int:
        """Mostly the start of a sentence, line or value. Sometimes just a gap between words."""
        start = self._random.randrange(len(host) + 1)
        if self._random.random() < 0.8 and (seam := _SEAM.search(host, start)):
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
