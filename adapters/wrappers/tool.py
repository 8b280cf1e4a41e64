"""A guarded tool, and a guarded `ToolNode` for graphs that are built by hand."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, Tool
from pydantic import InstanceOf

from ..callbacks import FallbackCallback, NodeCallback
from ..screening import Options, RunScreening
from ..tools import NodeCall, ToolCall
from .base import AnyRunnable, SettingsWrapper, Wrapper


def guard_tool(tool: BaseTool, options: Options) -> BaseTool:
    base, wrapper = (Tool, GuardedStringTool) if isinstance(tool, Tool) else (BaseTool, GuardedTool)
    return wrapper(original=tool, guard_options=options, **{name: getattr(tool, name) for name in base.model_fields})


class GuardedTool(SettingsWrapper, BaseTool):
    """Returns a notice in place of a flagged result."""

    original: InstanceOf[BaseTool]
    guard_options: InstanceOf[Options]

    @property
    def args(self) -> Any:
        return self.original.args

    @property
    def tool_call_schema(self) -> Any:
        return self.original.tool_call_schema

    def run(self, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        call, callback = self._begin(tool_input, kwargs)
        return call.run(lambda: self.original.run(tool_input, *args, **kwargs), callback)

    async def arun(self, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        call, callback = self._begin(tool_input, kwargs)
        return await call.arun(lambda: self.original.arun(tool_input, *args, **kwargs), callback)

    def _begin(self, tool_input: Any, kwargs: dict[str, Any]) -> tuple[ToolCall, FallbackCallback]:
        screening = RunScreening(self.guard_options, kwargs.get("config"))
        call = ToolCall(screening, self.name, tool_input, kwargs.get("tool_call_id"))
        return call, FallbackCallback(screening, screens_output=True)

    def _guard_derived(self, runnable: AnyRunnable) -> AnyRunnable:
        return GuardedResults(runnable, self.guard_options, self)

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        return self.run(args[0] if args else kwargs)


class GuardedStringTool(GuardedTool, Tool):
    """LangChain gives a `Tool` its one-string schema by its class, so that has to be kept."""


class GuardedResults(Wrapper):
    """Screens the results of a `ToolNode`, or of `tool` wrapped in retries or fallbacks."""

    def __init__(self, original: AnyRunnable, options: Options, tool: BaseTool | None = None) -> None:
        self.original = original
        self.guard_options = options
        self.name = original.get_name()
        self._tool = tool

    def __getattr__(self, name: str) -> Any:
        if name in ("description", "args", "args_schema") and self._tool:
            return getattr(self._tool, name)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        call, callback = self._begin(input, config)
        return call.run(lambda: self.original.invoke(input, config, **kwargs), callback)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        call, callback = self._begin(input, config)
        return await call.arun(lambda: self.original.ainvoke(input, config, **kwargs), callback)

    def _begin(self, input: Any, config: RunnableConfig | None) -> tuple[ToolCall, FallbackCallback]:
        screening = RunScreening(self.guard_options, config)
        if self._tool is None:
            return NodeCall(screening, None, input), NodeCallback(screening)
        is_call = isinstance(input, dict) and input.get("type") == "tool_call"
        arguments, call_id = (input["args"], input["id"]) if is_call else (input, None)
        call = ToolCall(screening, self._tool.name, arguments, call_id)
        return call, FallbackCallback(screening, screens_output=True)

    def _guard_derived(self, runnable: AnyRunnable) -> AnyRunnable:
        return GuardedResults(runnable, self.guard_options, self._tool)
