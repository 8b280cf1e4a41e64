"""A guarded tool, and a guarded `ToolNode` for graphs that are built by hand."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, Tool
from pydantic import InstanceOf

from ..callbacks import Net
from ..screening import Screen, Screening
from ..treatments.tools import NodeCall, ToolCall
from .base import AnyRunnable, SettingsWrapper, Wrapper


def guard_tool(tool: BaseTool, screen: Screen) -> BaseTool:
    base, wrapper = (Tool, GuardedStringTool) if isinstance(tool, Tool) else (BaseTool, GuardedTool)
    return wrapper(original=tool, screen=screen, **{name: getattr(tool, name) for name in base.model_fields})


class GuardedTool(SettingsWrapper, BaseTool):
    """Returns a notice in place of a flagged result."""

    original: InstanceOf[BaseTool]
    screen: InstanceOf[Screen]

    @property
    def args(self) -> Any:
        return self.original.args

    @property
    def tool_call_schema(self) -> Any:
        return self.original.tool_call_schema

    def run(self, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        screening = Screening(self.screen, kwargs.get("config"))
        call, net = ToolCall(screening, self.name, tool_input), Net(screening, treating=True)
        return call.run(lambda: self.original.run(tool_input, *args, **kwargs), net)

    async def arun(self, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        screening = Screening(self.screen, kwargs.get("config"))
        call, net = ToolCall(screening, self.name, tool_input), Net(screening, treating=True)
        return await call.arun(lambda: self.original.arun(tool_input, *args, **kwargs), net)

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        return self.run(args[0] if args else kwargs)


class GuardedStringTool(GuardedTool, Tool):
    """LangChain gives a `Tool` its one-string schema by its class, so that has to be kept."""


class GuardedToolNode(Wrapper):
    """Treats the results of a `ToolNode` before they enter the graph's state."""

    def __init__(self, original: AnyRunnable, screen: Screen) -> None:
        self.original = original
        self.screen = screen
        self.name = original.get_name()

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        screening = Screening(self.screen, config)
        call, net = NodeCall(screening, None, input), Net(screening, treating=True)
        return call.run(lambda: self.original.invoke(input, config, **kwargs), net)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        screening = Screening(self.screen, config)
        call, net = NodeCall(screening, None, input), Net(screening, treating=True)
        return await call.arun(lambda: self.original.ainvoke(input, config, **kwargs), net)
