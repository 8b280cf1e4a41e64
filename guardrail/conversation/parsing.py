"""Read a tool result that is data written as text."""

import ast
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from guardrail.text import Tokens

_MAX_PARSED = 200_000  # characters; Python and YAML are slow to parse, so longer ones count as plain text
_MAX_YAML_DEPTH = 50  # its scanner slows with each open bracket


def parse(text: str) -> tuple[Any, Callable[[Any], str]] | None:
    """Parse JSON, a Python repr or YAML. Return the data, and a function that writes data in the same form."""
    with suppress(ValueError):
        return json.loads(text), partial(json.dumps, ensure_ascii=False)
    if len(text) > _MAX_PARSED:
        return None
    # On hostile text both parsers raise errors of all kinds, such as a KeyError for `!!bool maybe`.
    with suppress(Exception):
        if text.lstrip().startswith(("[", "{")):
            return ast.literal_eval(text), repr
    with suppress(Exception):
        import yaml  # slow to import, and seldom needed

        if _is_plain_yaml(text):
            data = yaml.safe_load(text)
            # Much prose happens to parse as YAML, and would not come back as it was.
            if isinstance(data, list | dict) and Tokens(_as_yaml(data)).words == Tokens(text).words:
                return data, _as_yaml
    return None


def _is_plain_yaml(text: str) -> bool:
    """Return whether YAML is shallow and has no aliases, which can expand a small text into huge data."""
    import yaml

    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_YAML_DEPTH or isinstance(event, yaml.AliasEvent):
            return False
    return True


def _as_yaml(data: Any) -> str:
    import yaml

    return yaml.safe_dump(data, allow_unicode=True, sort_keys=False)
