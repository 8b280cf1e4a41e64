"""The channel of a string in a chain's input or a template's, by its key."""

from collections.abc import Iterator, Mapping
from typing import Any

from guardrail import Channel

QUESTION_KEYS = ("question", "query", "input")
_DOCUMENT_KEYS = """
    context contexts context_str document documents doc docs retrieved retrieved_context retrieved_docs
    retrieved_documents passages chunks sources search_results page_content summaries
""".split()
# Other variables of a system message hold documents.
_SYSTEM_CHANNELS = {
    **dict.fromkeys((*QUESTION_KEYS, "history", "chat_history"), Channel.USER),
    **dict.fromkeys(("system", "system_prompt", "instructions", "format_instructions"), Channel.INSTRUCTIONS),
    **dict.fromkeys(("tools", "tool_names", "agent_scratchpad"), Channel.INSTRUCTIONS),  # of classic agents
}


def key_channels(templates: Any, named: Mapping[str, Channel]) -> dict[str, Channel]:
    """The keys that need not hold the user's words.

    Args:
        templates: Prompt templates, serialised as a callback is shown them.
        named: What the caller gave as `channels`.
    """
    system = {key: _SYSTEM_CHANNELS.get(key, Channel.DOCUMENT) for key in _system_variables(templates)}
    usual = dict.fromkeys(_DOCUMENT_KEYS, Channel.DOCUMENT)
    return {**system, **usual, **dict.fromkeys(_placeholders(templates), Channel.USER), **named}


def named_variables(template: Any, given: Any) -> Mapping[Any, Any]:
    """A template that has one variable may be given the value alone."""
    names = (template or {}).get("kwargs", {}).get("input_variables", ())
    return given if isinstance(given, Mapping) else dict.fromkeys(names[:1], given)


def _placeholders(part: Any) -> Iterator[str]:
    """The variables that hold messages."""
    if isinstance(part, list):
        for item in part:
            yield from _placeholders(item)
    elif isinstance(part, Mapping) and isinstance(fields := part.get("kwargs"), Mapping):
        yield from [fields["variable_name"]] if "variable_name" in fields else _placeholders(fields.get("messages"))


def _system_variables(part: Any, *, in_system: bool = False) -> Iterator[str]:
    if isinstance(part, list):
        for item in part:
            yield from _system_variables(item, in_system=in_system)
    elif isinstance(part, Mapping) and isinstance(fields := part.get("kwargs"), Mapping):
        in_system |= "SystemMessagePromptTemplate" in part["id"] or fields.get("role") in ("system", "developer")
        if in_system:
            yield from fields.get("input_variables", ())
        yield from _system_variables([fields.get("messages"), fields.get("prompt")], in_system=in_system)
