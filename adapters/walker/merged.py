"""Take texts that have passed out of a prompt that a template merged them into, so that they are not judged twice."""

import html
import json
import re
from collections.abc import Iterable

# A shorter text could be chosen to break up another's sentence, so it is taken out only where it stands alone.
_SHORTEST_ANYWHERE = 60  # characters
_STARTS_ALONE = re.compile(r"(?<!\w)")
_ENDS_ALONE = re.compile(r"(?! ?\w)|(?<=[.!?。])")


def without(prompt: str, texts: Iterable[str]) -> str:
    """The longest go first, since one text may quote another."""
    for text in sorted(texts, key=len, reverse=True):
        if len(text) <= len(prompt):
            for form in _forms(text.strip()):
                if form and form in prompt:
                    prompt = prompt.replace(form, "\n") if len(form) >= _SHORTEST_ANYWHERE else _cut_alone(prompt, form)
    return prompt


def _forms(text: str) -> Iterable[str]:
    """As written, in a Python list or dictionary, in JSON, and in a mustache template."""
    escaped = repr(text)[1:-1], json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]
    return dict.fromkeys([text, *escaped, html.escape(text, quote=False).replace('"', "&quot;")])


def _cut_alone(prompt: str, text: str) -> str:
    kept, resume, start = [], 0, prompt.find(text)
    while start >= 0:
        end = start + len(text)
        if _STARTS_ALONE.match(prompt, start) and _ENDS_ALONE.match(prompt, end):
            kept.append(prompt[resume:start])
            resume = end
        start = prompt.find(text, end)
    return "\n".join([*kept, prompt[resume:]])
