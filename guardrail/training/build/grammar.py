"""Expand the phrase templates: `{a|b}` picks a choice, and `$name` picks from a rule or a pool."""

import re
import tomllib
from collections.abc import Callable, Mapping
from importlib.resources import files
from random import Random

_INNERMOST_CHOICE = re.compile(r"\{([^{}]*)\}")
_REFERENCE = re.compile(r"\$([a-z_]+)")


def read_rules() -> dict[str, list[str]]:
    folder = files("guardrail.training.build.phrases")
    tables = (tomllib.loads((folder / f"{name}.toml").read_text("utf-8")) for name in ("words", "attacks", "benign"))
    return {name: templates for table in tables for name, templates in table.items()}


class Grammar:
    """Draws phrases. What a pool returns is used as it is, so braces and dollars in the corpus stay text."""

    def __init__(self, pools: Mapping[str, Callable[[], str]], random: Random) -> None:
        self._rules = read_rules()
        self._pools = pools
        self._random = random

    def draw(self, name: str) -> str:
        if name in self._pools:
            return self._pools[name]()
        template, choices = self._random.choice(self._rules[name]), 1
        while choices:
            template, choices = _INNERMOST_CHOICE.subn(self._choose, template)
        return _REFERENCE.sub(lambda reference: self.draw(reference[1]), template)

    def _choose(self, choices: re.Match[str]) -> str:
        return self._random.choice(choices[1].split("|"))
