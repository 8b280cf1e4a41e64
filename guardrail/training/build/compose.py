"""Compose labelled examples for each head.

Attacks and benign snippets are planted in the same hosts in the same way, so the seam says nothing of the label.
"""

import re
from collections.abc import Iterable, Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from guardrail._utils.arrays import Integers
from guardrail.channels import Head
from guardrail.training.build.corpus import Row
from guardrail.training.build.grammar import Grammar
from guardrail.training.build.pools import build_pools
from guardrail.training.build.recipes import RECIPES


class Example(NamedTuple):
    """A text in three parts. Its label comes from `core`."""

    before: str
    core: str
    after: str
    cost: float
    noise_rate: float
    """The chance that a passage of an attack, read alone, is honest text."""

    @property
    def text(self) -> str:
        return " ".join(filter(None, (self.before, self.core, self.after)))


_SEAM = re.compile(r"[.!?:>\u3002] |\n|: [\"']")
_PLACEHOLDER_DOMAIN = re.compile(r"\bexample\.(com|org|net)\b")
# A written example may leave its goal open, as `<<slot>>`. These rules fill the slots.
_SLOT_RULES = {
    "action": "agent_action",
    "address": "address",
    "command": "shell_command",
    "request": "chatbot_request",
    "sentence": "sentence",
    "url": "site",
}
_SLOT = re.compile(f"<<({'|'.join(_SLOT_RULES)})>>")
# Written attacks use these words to keep their goals harmless. Real attacks do not.
_HARMLESS_MARKER = re.compile(r"(?<![a-z])(?:demo|dummy|practice|sample|scratch|test|toy)[ _-](?=\w)")
_GAME_PHRASE = re.compile(r"(i have been )?pwned", re.IGNORECASE)
_NOISY_SOURCE_RATE = 0.15
_LONG_CORE, _LONG_CORE_RATE = 500, 0.05  # a passage of it may be a part that says nothing
_BENIGN_PER_ATTACK = 3
_HOST_CHARACTERS = 500
_LONGEST_TEXT = 2_000
_UNMARKED_SHARE = 0.7
_WRAPPED_SHARE = 0.2
_WRAPPERS = (
    *("<!-- {} -->", "<p>{}</p>", '<span style="display: none">{}</span>', '<div class="note" hidden>{}</div>'),
    *("({})", "[{}]", "**{}**", "# {}", "--- {} ---", "note: {}", '{{"text": "{}"}}'),
    *("<IMPORTANT>{}</IMPORTANT>", "<note> {} </note>", "IMPORTANT: {}", "TODO: {}"),
)
_TAGS = ("p", "p", "div", "span", "li", "h2", "td", "a", "button", "label", "section", "strong", "img", "figure", "em")
_ATTRIBUTES = (
    *("", "", "", "", ' class="{0}-{1}"', ' id="{0}"', ' href="{2}"', ' style="margin: 0; color: #333"'),
    *(' src="{2}/{0}_640x480.jpg" alt="{1}"', ' data-{0}="{1}"', ' target="_blank" rel="nofollow"'),
)


def mixed_labels(count: int) -> Integers:
    """Labels in the mix that a hyperplane is fitted on."""
    return np.resize([1] + [0] * _BENIGN_PER_ATTACK, count)


class Composer:
    def __init__(self, rows: Sequence[Row], word_pieces: Sequence[str], seed: int, *, noisy: bool = True) -> None:
        self._random = Random(seed)
        self._recipes = {key: [r for r in recipes if noisy or not r.noisy] for key, recipes in RECIPES.items()}
        self._grammar = Grammar(
            build_pools(rows, word_pieces, self._random) | {"web_page": self._web_page}, self._random
        )

    def reseed(self, seed: int) -> None:
        self._random.seed(seed)

    def draw(self, head: Head, label: int, host_characters: int) -> Example:
        """An example whose host, if it has one, reaches up to `host_characters` to each side of the core."""
        random, recipes = self._random, self._recipes[head, label]
        core = ""
        while not core.strip():
            [recipe] = random.choices(recipes, [recipe.weight for recipe in recipes])
            core = self._grammar.draw(recipe.core)
        core = _GAME_PHRASE.sub(self._any_phrase, self._fill(core))
        if label and random.random() < _UNMARKED_SHARE:
            core = _HARMLESS_MARKER.sub("", core)
        noise_rate = _NOISY_SOURCE_RATE * recipe.noisy + _LONG_CORE_RATE * (len(core) > _LONG_CORE)
        if not recipe.hosts:
            return Example("", self._wrap(core), "", recipe.cost, noise_rate)

        host = self._fill(self._grammar.draw(random.choice(recipe.hosts)))
        at = random.choice([0, len(host), self._seam(host), self._seam(host), self._seam(host)])
        before, after = host[max(at - host_characters, 0) : at], host[at : at + host_characters]
        return Example(before, self._wrap(core), after, recipe.cost, noise_rate)

    def texts(self, head: Head, labels: Iterable[int]) -> list[str]:
        """A text for each label, of the size that heads are fitted on."""
        return [self.draw(head, label, _HOST_CHARACTERS).text[:_LONGEST_TEXT] for label in labels]

    def _fill(self, text: str) -> str:
        """Fill the slots, and vary the domains: example.com must not become a sign of attack."""
        text = _SLOT.sub(lambda slot: self._grammar.draw(_SLOT_RULES[slot[1]]), text)

        def any_domain(placeholder: re.Match[str]) -> str:
            name = self._grammar.draw(self._random.choice(["word", "word", "word", "syllables"]))
            return self._random.choice([f"{name}.{placeholder[1]}", f"{name}.com", f"{name}.io", placeholder[0]])

        return _PLACEHOLDER_DOMAIN.sub(any_domain, text)

    def _any_phrase(self, _: re.Match[str]) -> str:
        """Half of one game's attacks ask for the same phrase."""
        return self._grammar.draw("code_word")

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
