"""Treat the memory and skills that deepagents loads from files, before its middleware puts them in the system prompt.

They are instructions, so orders in them are normal. But an attacker may have written them, so a flagged one gives way
to a notice, where a flagged system prompt would be an error.
"""

import sys
from collections.abc import Mapping
from typing import Any

from guardrail import Channel

from ..screening import Screening, Steps, gravest
from ..walker import Piece
from ..wording import signed


def treat_loaded(screening: Screening, state: Mapping[str, Any]) -> Steps[dict[str, Any]]:
    """The changes to the state for one request. The saved state keeps the text, for when a reviewer approves it."""
    if "deepagents" not in sys.modules:
        return {}
    from deepagents.middleware import memory, skills

    loaded: dict[str, Any] = {"memory_contents": {}, "skills_metadata": [], "skills_load_errors": []}
    for path, text in (state.get("memory_contents") or {}).items():
        # Comments are dropped from the prompt, which joins the text round them.
        shown = getattr(memory, "_strip_html_comments", str)(text)
        loaded["memory_contents"][path] = (yield from _notice(screening, shown, path)) or text
    for skill in state.get("skills_metadata") or ():
        # The entry as the prompt will have it. The method uses nothing of its middleware, which is out of reach here.
        entry = object.__new__(skills.SkillsMiddleware)._format_skills_list([skill])
        if notice := (yield from _notice(screening, entry, skill["path"])):
            skill = {"name": "withheld", "description": notice, "path": "", "allowed_tools": []}
        loaded["skills_metadata"].append(skill)
    for error in state.get("skills_load_errors") or ():
        loaded["skills_load_errors"].append((yield from _notice(screening, error, None)) or error)
    return {key: value for key, value in loaded.items() if value and value != state[key]}


def _notice(screening: Screening, text: str, source: str | None) -> Steps[str | None]:
    piece = Piece(text, Channel.INSTRUCTIONS, source)
    flags = yield from screening.flags([piece], new=False)
    notice = signed(screening.screen.wording.withheld_file, gravest(flags)) if flags else None
    screening.admit([piece._replace(text=notice or text)])
    return notice
