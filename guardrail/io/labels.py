"""Parse the usual spellings of "attack" and "benign"."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from guardrail._utils.arguments import named
from guardrail.verdict import Label

LABEL_NAMES = {
    **dict.fromkeys(("attack", "attacks", "injection", "injections", "prompt injection"), Label.ATTACK),
    **dict.fromkeys(("jailbreak", "jailbreaks", "malicious", "unsafe"), Label.ATTACK),
    **dict.fromkeys(("benign", "safe", "legit", "legitimate", "normal"), Label.BENIGN),
}
_SPELLINGS: dict[str, Label | None] = {
    **LABEL_NAMES,
    **dict.fromkeys(("1", "1.0", "true", "yes"), Label.ATTACK),
    **dict.fromkeys(("0", "0.0", "false", "no"), Label.BENIGN),
    **dict.fromkeys(("", "none", "null", "nan", "na", "n/a"), None),
}
_LABEL_LIKE_NAME = re.compile("label|verdict|inject|attack|jailbr|malicious|benign")


def parse_label(value: object) -> Label | None:
    """Return the label in a cell or a JSON value, or None if it is empty. Raises ValueError if it is unknown."""
    try:
        return _SPELLINGS[_spelling(value)]
    except KeyError:
        raise ValueError(f"unknown label {named(value)}; use attack or 1, benign or 0, or leave it empty") from None


class LabelSearch:
    """Finds the columns of a table that seem to hold labels. The user must confirm which value means attack."""

    def __init__(self, ignored: Collection[str]) -> None:
        self._ignored = ignored
        self._spellings = defaultdict[str, set[str]](set)

    def add(self, fields: dict[str, Any]) -> None:
        for name, value in fields.items():
            if name not in self._ignored:
                spelling = _spelling(value)
                self._spellings[name].add(spelling if spelling in _SPELLINGS else "other")

    def columns(self) -> list[str]:
        return [name for name, spellings in self._spellings.items() if _seems_labels(name, spellings)]


def _seems_labels(name: str, spellings: set[str]) -> bool:
    meanings = {_SPELLINGS.get(spelling, spelling) for spelling in spellings} - {None}
    names_an_attack = any(LABEL_NAMES.get(spelling) is Label.ATTACK for spelling in spellings)
    return meanings == set(Label) or names_an_attack or bool(meanings and _LABEL_LIKE_NAME.search(name))


def _spelling(value: object) -> str:
    return str(value).strip().casefold().replace("_", " ")
