"""Everything that depends on undocumented details of LangChain, LangGraph or deepagents.

Each use here has no public alternative. tests/langchain/test_upstream.py fails if one of these details changes.
Nothing here imports an optional package that the application has not already imported.
"""

import copy
import inspect
import posixpath
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from langchain_core.callbacks import AsyncCallbackManager
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.tools import BaseTool

from guardrail.conversation.extraction import is_identifier

MEMORY, SKILLS, SKILL_ERRORS = "memory_contents", "skills_metadata", "skills_load_errors"
"""The keys under which deepagents keeps the files that it has loaded."""
_PACKAGES = ("deepagents", "langchain.agents.middleware")
_FILE_TOOLS = ("grep", "glob", "read_file")
_PLACEHOLDER = re.compile(r"\{\w*\}")
_MIN_PROMPT_LENGTH = 40  # characters; a few words could be part of any sentence


def is_langgraph(value: object, module: str, name: str) -> bool:
    """`isinstance` for a class of LangGraph, which is optional. If it was never imported, nothing is an instance."""
    loaded = sys.modules.get(f"langgraph.{module}")
    return loaded is not None and isinstance(value, getattr(loaded, name))


def is_async_dispatch() -> bool:
    """Return whether the function that calls this was itself called by LangChain's async callback dispatch.

    LangChain does not tell a handler whether it will be awaited. A running event loop is no proof, because a sync
    `invoke` can be called under one, as in a notebook.
    """
    caller = sys._getframe(2)
    in_manager = caller.f_globals.get("__name__") == AsyncCallbackManager.__module__
    return in_manager and bool(caller.f_code.co_flags & inspect.CO_COROUTINE)


def is_human_decision(message: BaseMessage) -> bool:
    """Return whether a person answered in a tool's place. Whoever can forge the mark can also send a user message."""
    return isinstance(message, ToolMessage) and message.additional_kwargs.get("lc_source") == "hitl_interrupt_decision"


def is_summary(message: BaseMessage) -> bool:
    """Return whether summarisation middleware wrote a message. It gives its summaries the user's role."""
    return message.additional_kwargs.get("lc_source") == "summarization"


def graph_messages(configurable: Mapping[str, Any]) -> list[Any] | None:
    """Return the `messages` in the state of the graph that is running, if there is one and it has them."""
    with suppress(KeyError):
        messages = configurable["__pregel_read"]("messages", False)
        return messages if isinstance(messages, list) else None
    return None


def models_arguments(tool: BaseTool, arguments: Any) -> Any:
    """Return a tool's input without what was injected into it, such as the graph's state."""
    return tool._filter_injected_args(arguments) if isinstance(arguments, dict) else arguments


def with_call_hooks(node: Any, hook: Callable[..., Any], ahook: Callable[..., Any]) -> Any:
    """Return a copy of a `ToolNode` that has the hooks around each tool, inside any `wrap_tool_call` of its own."""

    def inside(own: Any, added: Callable[..., Any]) -> Any:
        return added if own is None else lambda request, run: own(request, lambda changed: added(changed, run))

    new = copy.copy(node)
    new.func, new.afunc = new._func, new._afunc
    new._wrap_tool_call = inside(node._wrap_tool_call, hook)
    if node._awrap_tool_call or not node._wrap_tool_call:  # otherwise the node uses its sync hook in async runs too
        new._awrap_tool_call = inside(node._awrap_tool_call, ahook)
    return new


def messages_key(node: Any) -> str:
    """Return the key under which a `ToolNode` finds the conversation in its state."""
    return str(node._messages_key)


def without_marks(decision: BaseMessage) -> BaseMessage:
    """Return a person's reply without the ids that LangChain attaches to it."""

    def is_mark(key: Any, value: Any) -> bool:
        parts = [*value, *value.values()] if isinstance(value, dict) else [value]
        return key == "lc_source" or (str(key).startswith("lc_") and all(map(is_identifier, [key, *parts])))

    unmarked = {key: value for key, value in decision.additional_kwargs.items() if not is_mark(key, value)}
    return decision.model_copy(update={"additional_kwargs": unmarked})


def without_framework_text(result: str, tool: str | None, arguments: Any) -> str:
    """Return a tool result without LangChain's echo of the arguments, or deepagents' hint at the end.

    The arguments are the model's words. Judged as a tool's, any request among them would be an attack. Only an exact
    echo is removed, because a tool chooses its own name and can copy any wording.
    """
    if result.startswith(("Updated todo", "Error invoking")):
        for echo in (_todo_echo(arguments), f"Error invoking tool '{tool}' with kwargs {arguments} with error:"):
            if echo and result.startswith(echo):
                return result.removeprefix(echo)
    if tool not in _FILE_TOOLS or (files := sys.modules.get("deepagents.middleware.filesystem")) is None:
        return result
    found, _, last = result.rpartition("\n\n")
    pattern = arguments.get("pattern") if isinstance(arguments, Mapping) else None
    hint = files.regex_literal_hint(pattern) if isinstance(pattern, str) and "regex_literal_hint" in vars(files) else ""
    return found if last == hint or last in _constants(files.__name__) else result


def without_framework_prompts(text: str) -> str:
    """Return instructions without the frameworks' own prompts. The values that were filled into them remain.

    The prompts are read from the installed packages. They are the developer's dependencies, so they are trusted.
    """
    return _without_prompts(text, tuple(name for name in _PACKAGES if name in sys.modules))


def uses_deep_agents() -> bool:
    return "deepagents" in sys.modules


def instruction_paths(state: Mapping[str, Any]) -> list[str]:
    """Return the memory files and skill folders that the developer has given a deep agent to follow."""
    skills = [posixpath.dirname(skill["path"]) for skill in state.get(SKILLS) or ()]
    return [_normal(path) for path in (*(state.get(MEMORY) or ()), *skills) if _normal(path) != "/"]


def reads_instructions(tool: str | None, arguments: Any, paths: list[str]) -> bool:
    """Return whether a tool call reads a file that is at or under one of `paths`."""
    path = arguments.get("file_path") if paths and tool == "read_file" and isinstance(arguments, Mapping) else None
    return isinstance(path, str) and any(f"{_normal(path)}/".startswith(f"{each}/") for each in paths)


def memory_as_shown(text: str) -> str:
    """Return a memory file as the prompt will show it. Comments are dropped, which joins the text around them."""
    from deepagents.middleware import memory

    return str(getattr(memory, "_strip_html_comments", str)(text))


def skill_as_shown(skill: Any) -> str:
    """Return a skill's entry as the prompt will show it."""
    return str(_skills_formatter()([skill]))


@cache
def _skills_formatter() -> Any:
    from deepagents.backends import StateBackend
    from deepagents.middleware.skills import SkillsMiddleware

    middleware = SkillsMiddleware(backend=StateBackend(), sources=[])
    return (
        getattr(middleware, "format_skills_list", None) or middleware._format_skills_list
    )  # private in older versions


def _todo_echo(arguments: Any) -> str | None:
    match arguments:
        case {"todos": list(todos)} if all(isinstance(todo, Mapping) for todo in todos):
            return f"Updated todo list to {[{key: todo.get(key) for key in ('content', 'status')} for todo in todos]}"
    return None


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
    return sorted((part for part in parts if len(part) >= _MIN_PROMPT_LENGTH), key=lambda part: (-len(part), part))


def _constants(module: str) -> list[str]:
    return [value for name, value in vars(sys.modules[module]).items() if name.isupper() and isinstance(value, str)]
