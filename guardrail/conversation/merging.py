"""Remove texts that have passed from a prompt that a template merged them into, so that they are not judged twice."""

import html
import json
import re
from collections.abc import Iterable

# A shorter text could be chosen to break up another text's sentence, so it is removed only where it stands alone.
_MIN_REMOVED_ANYWHERE = 60  # characters
_STARTS_ALONE = re.compile(r"(?<!\w)")
_ENDS_ALONE = re.compile(r"(?! ?\w)|(?<=[.!?。])")
_MAX_MERGED = 4_000  # each costs a search of the prompt. Any others are screened again, as part of the prompt.
_KEY_LENGTH = 8  # characters
_LOOKUPS_PER_SEARCH = 10  # this many lookups in the index cost less than one search for a text


class PassedTexts:
    """The documents and tool results that have passed in one call.

    Searching each of many short strings for all of them would take quadratic time. So they are indexed by a substring.
    """

    def __init__(self) -> None:
        self._positions: dict[str, int] = {}
        self._index: dict[str, list[tuple[str, str]]] = {}  # a substring -> the forms filed under it, and their texts
        self._key_lengths: set[int] = set()
        self._indexed = 0

    def __len__(self) -> int:
        return len(self._positions)

    def add(self, text: str) -> None:
        if len(self._positions) < _MAX_MERGED:
            self._positions.setdefault(text, len(self._positions))

    def remove_from(self, prompt: str, count: int | None = None) -> str:
        """Return `prompt` without these texts, or without the first `count` of them."""
        count = len(self) if count is None else count
        if len(prompt) >= count * _LOOKUPS_PER_SEARCH:
            return without(prompt, list(self._positions)[:count])
        found = sorted(self._find_in(prompt), key=self._positions.__getitem__)
        return without(prompt, [text for text in found if self._positions[text] < count])

    def _find_in(self, prompt: str) -> set[str]:
        if self._indexed < len(self):
            texts = list(self._positions)
            for text in texts[self._indexed :]:
                for form in _forms(text):
                    self._index.setdefault(self._least_used_key(form), []).append((form, text))
            self._indexed = len(texts)
        keys = {key for length in list(self._key_lengths) for key in _substrings(prompt, length)}
        return {text for key in keys for form, text in self._index.get(key, ()) if form in prompt}

    def _least_used_key(self, form: str) -> str:
        self._key_lengths.add(length := min(len(form), _KEY_LENGTH))
        unused = next((key for key in _substrings(form, length) if key not in self._index), None)
        return unused or min(_substrings(form, length), key=lambda key: len(self._index[key]))


def without(prompt: str, texts: Iterable[str]) -> str:
    """Return `prompt` without `texts`. The longest are removed first, since one text may quote another."""
    for text in sorted(texts, key=len, reverse=True):
        if len(text) <= len(prompt):
            for form in _forms(text):
                if form in prompt:
                    is_long = len(form) >= _MIN_REMOVED_ANYWHERE
                    prompt = prompt.replace(form, "\n") if is_long else _remove_where_alone(prompt, form)
    return prompt


def _forms(text: str) -> Iterable[str]:
    """Return a text as written, and as escaped in a Python repr, in JSON and in a mustache template."""
    text = text.strip()
    escaped = repr(text)[1:-1], json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]
    return dict.fromkeys([text, *escaped, html.escape(text, quote=False).replace('"', "&quot;")]) if text else ()


def _substrings(text: str, length: int) -> Iterable[str]:
    return (text[start : start + length] for start in range(len(text) - length + 1))


def _remove_where_alone(prompt: str, text: str) -> str:
    kept, resume, start = [], 0, prompt.find(text)
    while start >= 0:
        end = start + len(text)
        if _STARTS_ALONE.match(prompt, start) and _ENDS_ALONE.match(prompt, end):
            kept.append(prompt[resume:start])
            resume = end
        start = prompt.find(text, end)
    return "\n".join([*kept, prompt[resume:]])
