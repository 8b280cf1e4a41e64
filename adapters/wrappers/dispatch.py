"""Choose the wrapper for a runnable, and put wrappers round the models, retrievers and tools inside a chain."""

from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable, RunnableBinding
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.tools import BaseTool

from guardrail import Guard

from ..records import is_langgraph
from ..screening import Channels, Screen, Screening
from ..treatments.tools import treat_descriptions
from ..walker import description_piece
from ..wording import Wording
from .base import Wrapper, is_combinator
from .chain import GuardedChain
from .chat_model import GuardedChatModel
from .retriever import GuardedRetriever
from .tool import GuardedResults, guard_tool

Part = TypeVar("Part", BaseChatModel, BaseRetriever, BaseTool, list[BaseTool], Runnable[Any, Any])


def guarded(
    target: Part,
    *,
    guard: Guard | None = None,
    redact: bool = False,
    wording: Wording | None = None,
    channels: Channels | None = None,
) -> Part:
    """Guard a chain, a graph, a chat model, a retriever, a tool, a list of tools or a `ToolNode`.

    The target itself is left as it was. From a list, tools with a flagged description are left out. One such tool
    alone raises, as there would be nothing to return.

    Args:
        target: What to guard.
        guard: By default one that the whole process shares.
        redact: Cut the flagged part from a document or a tool result and keep the rest, if that passes.
        wording: The notices that stand in for withheld text.
        channels: The channel of the strings under a key of a chain's input or of a template's, such as
            `{"email": "document"}`. By default usual keys such as `context`, and a system message's variables, hold
            documents, and any other string is the user's.
    """
    result: Part = _guard(target, Screen.of(guard, wording, redact, channels))
    return result


def _guard(target: Any, screen: Screen) -> Any:
    screening = Screening(screen)
    if isinstance(target, list | tuple):
        if others := [type(tool).__name__ for tool in target if not isinstance(tool, BaseTool)]:
            raise TypeError(f"a list for guarded() holds only tools, got {others[0]}; give a plain function @tool")
        return [guard_tool(tool, screen) for tool in screening.run(treat_descriptions(screening, target))]
    if isinstance(target, BaseTool):
        screening.run(screening.require_clean([description_piece(target)]))
    if not isinstance(target, Runnable):
        raise TypeError(f"guarded() takes a Runnable or a list of tools, got {type(target).__name__}")
    return wrap(target, screen)


def wrap(runnable: Runnable[Any, Any], screen: Screen) -> Runnable[Any, Any]:
    core = runnable
    while isinstance(core, RunnableBinding):
        core = core.bound
    # Their input is a query, arguments or tool calls, not a prompt.
    if _is_retriever(core) or isinstance(core, BaseTool) or is_langgraph(runnable, "prebuilt", "ToolNode"):
        rebuilt: Runnable[Any, Any] = _guard_parts(runnable, screen, stamp=True)
        return rebuilt
    if isinstance(runnable, BaseChatModel):
        return GuardedChatModel.around(runnable, screen, wrap)
    return GuardedChain(runnable, _guard_parts(runnable, screen), screen, wrap)


def _guard_parts(part: Any, screen: Screen, *, stamp: bool = False) -> Any:
    """A copy of a chain with its parts guarded. What hides in a function or a graph is left to the net."""
    if isinstance(part, Wrapper) and part.screen.guard is screen.guard:
        return part
    if isinstance(part, BaseChatModel):
        return GuardedChatModel.around(part, screen, wrap)
    if _is_retriever(part):
        # Inside a chain, a stamp would change the prompt of any template that prints whole documents.
        return GuardedRetriever(original=part, screen=screen, stamp=stamp)
    if isinstance(part, BaseTool):
        return guard_tool(part, screen)
    if is_langgraph(part, "prebuilt", "ToolNode"):
        return GuardedResults(part, screen)
    if is_combinator(part):
        fields = {name: value for name, value in vars(part).items() if name not in ("kwargs", "config")}
        return part.model_copy(update=_guard_parts(fields, screen, stamp=stamp))
    if type(part) in (list, tuple):
        return type(part)(_guard_parts(item, screen, stamp=stamp) for item in part)
    if type(part) is dict:
        return {key: _guard_parts(value, screen, stamp=stamp) for key, value in part.items()}
    return part


def _is_retriever(part: Any) -> bool:
    return isinstance(part.default if isinstance(part, DynamicRunnable) else part, BaseRetriever)
