"""A guarded tool, and a guarded `ToolNode` for graphs that are built by hand."""

from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, Tool
from pydantic import InstanceOf

from ..callbacks import FallbackCallback, NodeCallback
from ..calls import CallGate, Proposal, gate_in_run, proposal
from ..records import fields_of
from ..screening import Options, RunScreening
from ..tools import NodeCall, ToolCall
from ..upstream import messages_key, models_arguments, with_call_hooks
from .base import AnyRunnable, SettingsWrapper, Wrapper

_ToolRun = tuple[CallGate, ToolCall, FallbackCallback]


def _begin_tool(
    options: Options, tool: BaseTool, given: Any, call_id: str | None, config: RunnableConfig | None
) -> _ToolRun:
    screening = RunScreening(options, config)
    acts = options.guard.acts(tool.name, scope=screening.caller.scope)
    arguments = models_arguments(tool, given) if acts else given
    gate = gate_in_run(screening, Proposal(tool.name, arguments, call_id, tool), config)
    return gate, ToolCall(screening, tool.name, given, call_id), FallbackCallback(screening, screens_output=True)


def guard_node(node: AnyRunnable, options: Options) -> AnyRunnable:
    """Guard a `ToolNode`. Each call is checked on its own, so a held one does not stop those beside it."""

    def gate(request: Any) -> CallGate:
        state = request.state
        messages = state if isinstance(state, list) else fields_of(state).get(messages_key(node))
        screening, call = RunScreening(options), proposal(request.tool_call, request.tool)
        return CallGate(screening, call, messages) if messages else gate_in_run(screening, call)

    def hook(request: Any, execute: Callable[[Any], Any]) -> Any:
        return gate(request).run(lambda: execute(request))

    async def ahook(request: Any, execute: Callable[[Any], Any]) -> Any:
        return await gate(request).arun(lambda: execute(request))

    return GuardedResults(with_call_hooks(node, hook, ahook) if options.guard.checks_calls else node, options)


def guard_tool(tool: BaseTool, options: Options) -> BaseTool:
    base, wrapper = (Tool, GuardedStringTool) if isinstance(tool, Tool) else (BaseTool, GuardedTool)
    return wrapper(original=tool, guard_options=options, **{name: getattr(tool, name) for name in base.model_fields})


class GuardedTool(SettingsWrapper, BaseTool):
    """Returns a notice in place of a flagged result, or of running a held call."""

    original: InstanceOf[BaseTool]
    guard_options: InstanceOf[Options]

    @property
    def args(self) -> Any:
        return self.original.args

    @property
    def tool_call_schema(self) -> Any:
        return self.original.tool_call_schema

    def run(self, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        gate, call, callback = self._begin(tool_input, kwargs)
        return gate.run(lambda: call.run(lambda: self.original.run(tool_input, *args, **kwargs), callback))

    async def arun(self, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        gate, call, callback = self._begin(tool_input, kwargs)
        return await gate.arun(lambda: call.arun(lambda: self.original.arun(tool_input, *args, **kwargs), callback))

    def _begin(self, tool_input: Any, kwargs: dict[str, Any]) -> _ToolRun:
        return _begin_tool(
            self.guard_options, self.original, tool_input, kwargs.get("tool_call_id"), kwargs.get("config")
        )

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
        gate, call, callback = self._begin(input, config)
        run = partial(call.run, lambda: self.original.invoke(input, config, **kwargs), callback)
        return gate.run(run) if gate else run()

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        gate, call, callback = self._begin(input, config)
        run = partial(call.arun, lambda: self.original.ainvoke(input, config, **kwargs), callback)
        return await (gate.arun(run) if gate else run())

    def _begin(self, input: Any, config: RunnableConfig | None) -> tuple[CallGate | None, ToolCall, FallbackCallback]:
        if self._tool is None:
            screening = RunScreening(self.guard_options, config)
            return None, NodeCall(screening, None, input), NodeCallback(screening)
        is_call = isinstance(input, dict) and input.get("type") == "tool_call"
        arguments, call_id = (input["args"], input["id"]) if is_call else (input, None)
        return _begin_tool(self.guard_options, self._tool, arguments, call_id, config)

    def _guard_derived(self, runnable: AnyRunnable) -> AnyRunnable:
        return GuardedResults(runnable, self.guard_options, self._tool)
