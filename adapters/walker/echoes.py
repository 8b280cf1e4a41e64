"""LangChain's own results and errors that hand the model its arguments back.

Those are the model's words, which are screened in its call. Read as a tool's, any request among them would be an
attack. Only an exact echo is left out, because a tool chooses its own name and can copy any wording.
"""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import ValidationError

from .frameworks import without_hint


def without_echo(result: BaseMessage, tool: str | None, arguments: Any) -> BaseMessage:
    if isinstance(result.content, str) and result.content.startswith(("Updated todo", "Error invoking")):
        for echo in (_todo_list(arguments), f"Error invoking tool '{tool}' with kwargs {arguments} with error:"):
            if echo and result.content.startswith(echo):
                return result.model_copy(update={"content": result.content.removeprefix(echo)})
    if isinstance(result.content, str) and (found := without_hint(result.content, tool, arguments)) != result.content:
        return result.model_copy(update={"content": found})
    return result


def error_text(error: Exception, tool: str | None, arguments: Any) -> str:
    if isinstance(error, ValidationError):
        given, problems = repr(arguments), error.errors()
        # A tool's own schema has its name, and also sees the injected arguments, which a callback is not shown.
        if error.title == tool or all(repr(problem["input"]) in given for problem in problems):
            return "\n".join([error.title, *(f"{problem['loc']}: {problem['msg']}" for problem in problems)])
    # Handlers show the model either form, and some errors leave their message out of one.
    return repr(error) if str(error) in repr(error) else f"{error!r}\n{error}"


def _todo_list(arguments: Any) -> str | None:
    match arguments:
        case {"todos": list(todos)} if all(isinstance(todo, Mapping) for todo in todos):
            return f"Updated todo list to {[{key: todo.get(key) for key in ('content', 'status')} for todo in todos]}"
    return None
