"""A guarded tool, and a guarded `ToolNode` for graphs that are built by hand."""

from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from pydantic import InstanceOf

from ..screening import Screen, Screening
from ..treatments.tools import NodeCall, ToolCall
from .base import AnyRunnable, Wrapper


class GuardedTool(Wrapper, BaseTool):
    """Returns a notice in place of a flagged result."""

    original: InstanceOf[BaseTool]
    screen: InstanceOf[Screen]

    @classmethod
    def around(cls, tool: BaseTool, screen: Screen) -> Self:
        settings = {name: getattr(tool, name) for name in BaseTool.model_fields}
        return cls(original=tool, screen=screen, **settings)

    @property
    def args(self) -> Any:
        return self.original.args

    @property
    def tool_call_schema(self) -> Any:
        return self.original.tool_call_schema

    def run(self, *args: Any, **kwargs: Any) -> Any:
        return self._tool_call(args, kwargs).run(lambda: self.original.run(*args, **kwargs))

    async def arun(self, *args: Any, **kwargs: Any) -> Any:
        return await self._tool_call(args, kwargs).arun(lambda: self.original.arun(*args, **kwargs))

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        return self.run(args[0] if args else kwargs)

    def _tool_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall:
        return ToolCall(Screening(self.screen, kwargs.get("config")), self.name, args[0] if args else kwargs)

    def __getattr__(self, name: str) -> Any:
        """`ToolNode` reads the function's signature to learn which arguments it must inject."""
        if name in ("func", "coroutine"):
            return getattr(self.original, name)
        raise AttributeError(f"a guarded tool has no attribute {name!r}")


class GuardedToolNode(Wrapper):
    """Treats the results of a `ToolNode` before they enter the graph's state."""

    def __init__(self, original: AnyRunnable, screen: Screen) -> None:
        self.original = original
        self.screen = screen
        self.name = original.get_name()

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        call = NodeCall(Screening(self.screen, config), None, input)
        return call.run(lambda: self.original.invoke(input, config, **kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        call = NodeCall(Screening(self.screen, config), None, input)
        return await call.arun(lambda: self.original.ainvoke(input, config, **kwargs))
