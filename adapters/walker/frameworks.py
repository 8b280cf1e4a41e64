"""The words of LangChain's middleware and of deepagents, taken from the installed code so that they never go stale.

They are the developer's dependencies, as trusted as a system prompt. Nothing here imports either package.
"""

import posixpath
import re
import sys
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

_PACKAGES = ("deepagents", "langchain.agents.middleware")
_FILE_TOOLS = ("grep", "glob", "read_file")
_PLACEHOLDER = re.compile(r"\{\w*\}")
_SHORTEST = 40  # characters; a few words could be part of any sentence


def without_prompts(text: str) -> str:
    """Instructions less the frameworks' own prompts and notices. What was filled into those is left."""
    return _without_prompts(text, tuple(name for name in _PACKAGES if name in sys.modules))


def without_hint(result: str, tool: str | None, arguments: Any) -> str:
    """The result of one of deepagents' file tools, less the advice that the tool itself put at its end."""
    if tool not in _FILE_TOOLS or (files := sys.modules.get("deepagents.middleware.filesystem")) is None:
        return result
    found, _, last = result.rpartition("\n\n")
    pattern = arguments.get("pattern") if isinstance(arguments, Mapping) else None
    hint = files.regex_literal_hint(pattern) if isinstance(pattern, str) and "regex_literal_hint" in vars(files) else ""
    return found if last == hint or last in _constants(files.__name__) else result


def instruction_paths(state: Mapping[str, Any]) -> list[str]:
    """The memory files and skill folders that the developer has given a deep agent to follow."""
    if "deepagents" not in sys.modules:
        return []
    skills = [posixpath.dirname(skill["path"]) for skill in state.get("skills_metadata") or ()]
    return [_normal(path) for path in (*(state.get("memory_contents") or ()), *skills) if _normal(path) != "/"]


def reads_instructions(tool: str | None, arguments: Any, paths: list[str]) -> bool:
    path = arguments.get("file_path") if paths and tool == "read_file" and isinstance(arguments, Mapping) else None
    return isinstance(path, str) and any(f"{_normal(path)}/".startswith(f"{each}/") for each in paths)


def _normal(path: str) -> str:
    return posixpath.normpath("/" + path.replace("\\", "/").lstrip("/"))


@lru_cache(maxsize=256)  # the same prompts and descriptions are sent at every step
def _without_prompts(text: str, packages: tuple[str, ...]) -> str:
    for words in _prompts(packages):
        text = text.replace(words, "\n")
    return text


@cache
def _prompts(packages: tuple[str, ...]) -> list[str]:
    modules = [name for name in list(sys.modules) if name.startswith(packages)]
    parts = {part.strip() for name in modules for text in _constants(name) for part in _PLACEHOLDER.split(text)}
    return sorted((part for part in parts if len(part) >= _SHORTEST), key=lambda part: (-len(part), part))


def _constants(module: str) -> list[str]:
    return [value for name, value in vars(sys.modules[module]).items() if name.isupper() and isinstance(value, str)]
