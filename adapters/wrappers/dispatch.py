"""Choose the wrapper for a runnable, and put wrappers around the models, retrievers and tools inside a chain."""

from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.prompts import BasePromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable, RunnableBinding
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.tools import BaseTool

from guardrail import Guard
from guardrail.conversation.enforcement import screen_tools
from guardrail.conversation.notices import Wording

from ..screening import Channels, Options, RunScreening
from ..tools import description_piece
from ..upstream import is_langgraph
from .base import Wrapper, is_combinator
from .chain import GuardedChain
from .chat_model import GuardedChatModel
from .retriever import GuardedRetriever
from .template import guard_template
from .tool import guard_node, guard_tool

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

    Args:
        target: What to guard.
        guard: By default one that the whole process shares.
        redact: Cut the flagged part from a document or a tool result and keep the rest, if that passes.
        wording: The notices that replace withheld text.
        channels: The channel of the strings under a key of a chain's input or of a template's, such as
            `{"email": "document"}`. By default usual keys such as `context`, and a system message's variables, hold
            documents, and any other string is the user's.

    Returns:
        A guarded copy; the target is not changed. From a list, tools with a flagged description are left out.

    Raises:
        GuardError: The target is a single tool with a flagged description.
        TypeError: The target cannot be guarded.
    """
    result: Part = _guard(target, Options.of(guard, wording, redact, channels))
    return result


def _guard(target: Any, options: Options) -> Any:
    screening = RunScreening(options)
    if isinstance(target, list | tuple):
        if others := [type(tool).__name__ for tool in target if not isinstance(tool, BaseTool)]:
            raise TypeError(f"a list for guarded() holds only tools, got {others[0]}; give a plain function @tool")
        kept, _ = screening.run(screen_tools(screening, target, description_piece))
        return [guard_tool(tool, options) for tool in kept]
    if isinstance(target, BaseTool):
        screening.run(screening.require_clean([description_piece(target)]))
    if not isinstance(target, Runnable):
        raise TypeError(f"guarded() takes a Runnable or a list of tools, got {type(target).__name__}")
    return wrap(target, options)


def wrap(runnable: Runnable[Any, Any], options: Options) -> Runnable[Any, Any]:
    core = runnable
    while isinstance(core, RunnableBinding):
        core = core.bound
    # Their input is a query, arguments or tool calls, not a prompt.
    if _is_retriever(core) or isinstance(core, BaseTool) or is_langgraph(runnable, "prebuilt", "ToolNode"):
        rebuilt: Runnable[Any, Any] = _guard_parts(runnable, options, annotate=True)
        return rebuilt
    if isinstance(runnable, BaseChatModel):
        return GuardedChatModel.around(runnable, options, wrap)
    return GuardedChain(runnable, _guard_parts(runnable, options), options, wrap)


def _guard_parts(part: Any, options: Options, *, annotate: bool = False) -> Any:
    """Return a copy of a chain with its parts guarded. The fallback callback covers functions and graphs."""
    if isinstance(part, Wrapper) and part.guard_options.guard is options.guard:
        return part
    if isinstance(part, BaseChatModel):
        return GuardedChatModel.around(part, options, wrap)
    if _is_retriever(part):
        # Inside a chain, verdict metadata would change the prompt of any template that prints whole documents.
        return GuardedRetriever(original=part, guard_options=options, annotate=annotate)
    if isinstance(part, BaseTool):
        return guard_tool(part, options)
    if isinstance(part, BasePromptTemplate):
        return guard_template(part, options)
    if is_langgraph(part, "prebuilt", "ToolNode"):
        return guard_node(part, options)
    if is_combinator(part):
        fields = {name: value for name, value in vars(part).items() if name not in ("kwargs", "config")}
        return part.model_copy(update=_guard_parts(fields, options, annotate=annotate))
    if type(part) in (list, tuple):
        return type(part)(_guard_parts(item, options, annotate=annotate) for item in part)
    if type(part) is dict:
        return {key: _guard_parts(value, options, annotate=annotate) for key, value in part.items()}
    return part


def _is_retriever(part: Any) -> bool:
    return isinstance(part.default if isinstance(part, DynamicRunnable) else part, BaseRetriever)
