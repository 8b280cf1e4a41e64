"""A guarded chat model."""

from collections.abc import Sequence
from typing import Any, Self

from langchain_core.callbacks import Callbacks
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatResult
from langchain_core.runnables import RunnableConfig
from pydantic import InstanceOf

from ..net import AnswerNet
from ..screening import Screen, Screening, Steps, enclosing
from ..treatments.messages import treat_messages
from ..treatments.tools import choice_without, treat_descriptions
from .base import Call, InputWrapper, SettingsWrapper, Wrap

_TOOL_OPTIONS = {"tools": ("tool_choice", "tool_config", "parallel_tool_calls"), "functions": ("function_call",)}


class GuardedChatModel(SettingsWrapper, InputWrapper, BaseChatModel):
    """A `BaseChatModel`, because agents and middleware ask for one, that leaves all the work to the original.

    It calls the original's public methods, so that its cache, rate limiter and callbacks still apply.
    """

    original: InstanceOf[BaseChatModel]
    screen: InstanceOf[Screen]
    wrap: Wrap

    @classmethod
    def around(cls, model: BaseChatModel, screen: Screen, wrap: Wrap) -> Self:
        return cls(original=model, screen=screen, wrap=wrap, profile=model.profile, name=model.name)

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        """Agents and middleware choose prompt caching, strict schemas and the like by `isinstance`."""
        return vars(self)["original"].__class__ if "original" in vars(self) else type(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle would otherwise believe `__class__`."""
        return GuardedChatModel.around, (self.original, self.screen, self.wrap)

    def _screen_call(self, screening: Screening, input: Any, kwargs: dict[str, Any]) -> Steps[Call]:
        messages = self._convert_input(input).to_messages()
        treated = yield from treat_messages(screening, messages)
        return (yield from self._call_with(screening, input if treated is messages else treated, kwargs))

    def _screen_batch(
        self, screening: Screening, batch: list[list[BaseMessage]], kwargs: dict[str, Any]
    ) -> Steps[Call]:
        treated: list[Sequence[BaseMessage]] = []
        for messages in batch:
            treated.append((yield from treat_messages(screening, messages)))  # noqa: PERF401
        return (yield from self._call_with(screening, treated, kwargs))

    def _call_with(self, screening: Screening, input: Any, kwargs: dict[str, Any]) -> Steps[Call]:
        net = None if enclosing.get() else AnswerNet(screening)  # any other net notes the answer too
        return Call(self.original, input, (yield from _offer(screening, kwargs)), net)

    def generate(
        self,
        messages: list[list[BaseMessage]],
        stop: list[str] | None = None,
        callbacks: Callbacks = None,
        **kwargs: Any,
    ) -> Any:
        screening = self._begin(_config_of(callbacks, kwargs))
        call = screening.run(self._screen_batch(screening, messages, kwargs))
        with call.covered():
            return self.original.generate(call.input, stop, callbacks, **call.kwargs)

    async def agenerate(
        self,
        messages: list[list[BaseMessage]],
        stop: list[str] | None = None,
        callbacks: Callbacks = None,
        **kwargs: Any,
    ) -> Any:
        screening = self._begin(_config_of(callbacks, kwargs))
        call = await screening.arun(self._screen_batch(screening, messages, kwargs))
        with call.covered():
            return await self.original.agenerate(call.input, stop, callbacks, **call.kwargs)

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        result = self.generate([messages], stop, **kwargs)
        return ChatResult(generations=result.generations[0], llm_output=result.llm_output)

    @property
    def _llm_type(self) -> str:
        return self.original._llm_type

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> Any:
        return self.original._get_ls_params(stop, **kwargs)

    def get_token_ids(self, text: str) -> list[int]:
        return self.original.get_token_ids(text)

    def get_num_tokens_from_messages(self, *args: Any, **kwargs: Any) -> int:
        return self.original.get_num_tokens_from_messages(*args, **kwargs)


def _config_of(callbacks: Callbacks, kwargs: dict[str, Any]) -> RunnableConfig:
    """`generate` takes the parts of a config as separate arguments."""
    return RunnableConfig(callbacks=callbacks, metadata=kwargs.get("metadata") or {})


def _offer(screening: Screening, kwargs: dict[str, Any]) -> Steps[dict[str, Any]]:
    """The call's options, less the tools whose descriptions are flagged."""
    for key, related in _TOOL_OPTIONS.items():
        tools = kwargs.get(key)
        if tools and len(kept := (yield from treat_descriptions(screening, tools))) < len(tools):
            # Providers refuse an empty list of tools, and options about tools that are not there.
            dropped = [tool for tool in tools if tool not in kept]
            left = {name: choice_without(kwargs.get(name), dropped) for name in related} | {key: kept} if kept else {}
            kwargs = {name: value for name, value in kwargs.items() if name not in (key, *related)}
            kwargs |= {name: value for name, value in left.items() if value is not None}
    return kwargs
