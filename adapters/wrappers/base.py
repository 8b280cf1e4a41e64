"""What all wrappers share. None starts a run of its own, so traces and event streams look as they did unguarded."""

from collections.abc import AsyncIterator, Callable, Container, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig, RunnableSerializable
from langchain_core.runnables.config import ensure_config, merge_configs
from langchain_core.runnables.configurable import DynamicRunnable
from pydantic import BaseModel

from guardrail.conversation.screening import Steps

from ..callbacks import FallbackCallback
from ..screening import EVENT_NAME, Options, RunScreening

AnyRunnable = Runnable[Any, Any]
Wrap = Callable[[AnyRunnable, Options], AnyRunnable]
_END = object()


def is_combinator(part: Any) -> bool:
    """Return whether `part` is one of LangChain's combinators, which keep their parts in fields and only run them."""
    # A configurable runnable builds its default anew from that default's class and fields.
    is_core = type(part).__module__.startswith("langchain_core.runnables.") and not isinstance(part, DynamicRunnable)
    return isinstance(part, RunnableBinding) or (is_core and isinstance(part, RunnableSerializable))


def _guarded_again(method: str) -> Callable[..., Any]:
    """Apply a method to the original and guard the result, so the guard stays outside retries and fallbacks."""

    def derive(self: "Wrapper", *args: Any, **kwargs: Any) -> AnyRunnable:
        return self._guard_derived(getattr(self.original, method)(*args, **kwargs))

    derive.__name__ = method
    return derive


class Wrapper(AnyRunnable):
    """Has the name, types, schemas and configuration of the runnable that it guards."""

    if TYPE_CHECKING:  # subclasses that are pydantic models declare these as fields
        original: Any
        guard_options: Options

    @property
    def InputType(self) -> Any:  # noqa: N802
        return self.original.InputType

    @property
    def OutputType(self) -> Any:  # noqa: N802
        return self.original.OutputType

    @property
    def config_specs(self) -> Any:
        return self.original.config_specs

    def get_name(self, suffix: str | None = None, *, name: str | None = None) -> Any:
        return self.original.get_name(suffix, name=name)

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        return self.original.get_input_schema(config)

    def get_output_schema(self, config: RunnableConfig | None = None) -> Any:
        return self.original.get_output_schema(config)

    def get_graph(self, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self.original.get_graph(config, **kwargs)

    def _guard_derived(self, runnable: AnyRunnable) -> AnyRunnable:
        raise NotImplementedError

    configurable_alternatives = _guarded_again("configurable_alternatives")
    with_fallbacks = _guarded_again("with_fallbacks")
    with_retry = _guarded_again("with_retry")


class SettingsWrapper(Wrapper):
    """A wrapper that is a pydantic model. Its settings are the original's, and changing one changes a copy of that."""

    def __getattr__(self, name: str) -> Any:
        """Forward fields such as `model_name`, but no methods, which would bypass the guard."""
        if name in self._settings():
            return getattr(self.original, name)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self).update(self._changes({name: value}))

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Any:
        return BaseModel.model_copy(cast(BaseModel, self), update=self._changes(update or {}), deep=deep)

    def _settings(self) -> Container[str]:
        return getattr(type(vars(self).get("original")), "model_fields", ())

    def _changes(self, update: Mapping[str, Any]) -> dict[str, Any]:
        settings = {k: v for k, v in update.items() if k in self._settings() and v is not getattr(self.original, k)}
        return {**update, "original": self.original.model_copy(update=settings)} if settings else dict(update)


class Call(NamedTuple):
    """A call that has been screened."""

    runnable: Any
    input: Any
    kwargs: dict[str, Any]
    callback: FallbackCallback | None = None

    def covered(self) -> AbstractContextManager[None]:
        return self.callback or nullcontext()


class InputWrapper(Wrapper):
    """Screens the input, then hands the call on. Batches and piped streams come through these methods too."""

    if TYPE_CHECKING:
        wrap: Wrap

    def _guard_derived(self, runnable: AnyRunnable) -> AnyRunnable:
        return self.wrap(runnable, self.guard_options)

    def _begin(self, config: RunnableConfig | None) -> RunScreening:
        return RunScreening(self.guard_options, config)

    def _screen_call(self, screening: RunScreening, input: Any, kwargs: dict[str, Any]) -> Steps[Call]:
        raise NotImplementedError

    def _call(self, input: Any, config: RunnableConfig | None, kwargs: dict[str, Any]) -> Call:
        screening = self._begin(config)
        return screening.run(self._screen_call(screening, input, kwargs))

    async def _acall(self, input: Any, config: RunnableConfig | None, kwargs: dict[str, Any]) -> Call:
        screening = self._begin(config)
        return await screening.arun(self._screen_call(screening, input, kwargs))

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        call = self._call(input, config, kwargs)
        with call.covered():
            return call.runnable.invoke(call.input, config, **call.kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        call = await self._acall(input, config, kwargs)
        with call.covered():
            return await call.runnable.ainvoke(call.input, config, **call.kwargs)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        call = self._call(input, config, kwargs)
        chunks = call.runnable.stream(call.input, config, **call.kwargs)
        while True:
            with call.covered():  # only while the chain runs: between chunks, the context is the caller's
                chunk = next(chunks, _END)
            if chunk is _END:
                return
            yield chunk

    async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        call = await self._acall(input, config, kwargs)
        chunks = call.runnable.astream(call.input, config, **call.kwargs)
        try:
            while True:
                with call.covered():
                    chunk = await anext(chunks, _END)
                if chunk is _END:
                    return
                yield chunk
        finally:
            await chunks.aclose()

    def stream_events(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        call = self._call(input, config, kwargs)
        return call.runnable.stream_events(call.input, _with_callback(config, call), **call.kwargs)

    def astream_events(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if kwargs.get("version") != "v3":
            return _move_input_to_start(Runnable.astream_events(self, input, config, **kwargs))  # built on astream

        async def start() -> Any:
            call = await self._acall(input, config, kwargs)
            return await call.runnable.astream_events(call.input, _with_callback(config, call), **call.kwargs)

        return start()

    bind = _guarded_again("bind")
    bind_tools = _guarded_again("bind_tools")
    configurable_fields = _guarded_again("configurable_fields")
    with_alisteners = _guarded_again("with_alisteners")
    with_config = _guarded_again("with_config")
    with_listeners = _guarded_again("with_listeners")
    with_structured_output = _guarded_again("with_structured_output")
    with_types = _guarded_again("with_types")


async def _move_input_to_start(events: AsyncIterator[Any]) -> AsyncIterator[Any]:
    """Move the call's input to the run's start event. LangChain puts it on the first event, which may be a verdict."""
    displaced: dict[str, Any] = {}
    async for event in events:
        if event["name"] != EVENT_NAME:
            if displaced:
                event["data"]["input"] = displaced.pop("input")
        elif "input" in event["data"]:
            displaced["input"] = event["data"].pop("input")
        yield event


def _with_callback(config: RunnableConfig | None, call: Call) -> RunnableConfig | None:
    """Put the fallback callback in the config, because a v3 stream runs outside any context that is set here."""
    return merge_configs(ensure_config(config), {"callbacks": [call.callback]}) if call.callback else config
