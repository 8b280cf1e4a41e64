"""A guarded chat model."""

from collections.abc import Sequence
from typing import Any, Self

from langchain_core.callbacks import Callbacks
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatResult
from langchain_core.runnables import RunnableConfig
from pydantic import InstanceOf

from guardrail.conversation.enforcement import choice_without, screen_tools
from guardrail.conversation.screening import Steps

from ..callbacks import AnswerCallback
from ..messages import screen_messages
from ..screening import Options, RunScreening, enclosing
from ..tools import description_piece
from .base import Call, InputWrapper, SettingsWrapper, Wrap

_TOOL_OPTIONS = {"tools": ("tool_choice", "tool_config", "parallel_tool_calls"), "functions": ("function_call",)}


class GuardedChatModel(SettingsWrapper, InputWrapper, BaseChatModel):
    """A `BaseChatModel`, because agents and middleware ask for one, that leaves all the work to the original.

    It calls the original's public methods, so that its cache, rate limiter and callbacks still apply.
    """

    original: InstanceOf[BaseChatModel]
    guard_options: InstanceOf[Options]
    wrap: Wrap

    @classmethod
    def around(cls, model: BaseChatModel, options: Options, wrap: Wrap) -> Self:
        return cls(original=model, guard_options=options, wrap=wrap, profile=model.profile, name=model.name)

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        """Pass as the original's class, because agents choose prompt caching and the like by `isinstance`."""
        return vars(self)["original"].__class__ if "original" in vars(self) else type(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a guarded model. By default pickle would use `__class__`, and lose the guard."""
        return GuardedChatModel.around, (self.original, self.guard_options, self.wrap)

    def _screen_call(self, screening: RunScreening, input: Any, kwargs: dict[str, Any]) -> Steps[Call]:
        messages = self._convert_input(input).to_messages()
        screened = yield from screen_messages(screening, messages)
        return (yield from self._call_with(screening, input if screened is messages else screened, kwargs))

    def _screen_batch(
        self, screening: RunScreening, batch: list[list[BaseMessage]], kwargs: dict[str, Any]
    ) -> Steps[Call]:
        screened: list[Sequence[BaseMessage]] = []
        for messages in batch:
            screened.append((yield from screen_messages(screening, messages)))  # noqa: PERF401
        return (yield from self._call_with(screening, screened, kwargs))

    def _call_with(self, screening: RunScreening, input: Any, kwargs: dict[str, Any]) -> Steps[Call]:
        callback = (
            None if enclosing.get() else AnswerCallback(screening)
        )  # an enclosing callback records the answer too
        return Call(self.original, input, (yield from _without_flagged_tools(screening, kwargs)), callback)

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
    """Build a config from its parts, which `generate` takes as separate arguments."""
    return RunnableConfig(callbacks=callbacks, metadata=kwargs.get("metadata") or {})


def _without_flagged_tools(screening: RunScreening, kwargs: dict[str, Any]) -> Steps[dict[str, Any]]:
    """Return the call's options without the tools whose descriptions are flagged."""
    for key, related in _TOOL_OPTIONS.items():
        kept, dropped = yield from screen_tools(screening, kwargs.get(key) or (), description_piece)
        if dropped:
            # Providers refuse an empty list of tools, and options about tools that are not there.
            left = {name: choice_without(kwargs.get(name), dropped) for name in related} | {key: kept} if kept else {}
            kwargs = {name: value for name, value in kwargs.items() if name not in (key, *related)}
            kwargs |= {name: value for name, value in left.items() if value is not None}
    return kwargs
