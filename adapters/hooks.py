"""Callback methods that are synchronous in a synchronous run, and can be awaited in an asynchronous one.

A second opinion takes seconds, and none of LangChain's three kinds of handler can wait for it safely:

- An inline one would block the event loop.
- One that is not inline is never told of a completion model's start if any other handler, such as a tracer, is inline.
- An asynchronous one has its errors swallowed in a synchronous run.

So the handler stays inline, and hands its asynchronous form only to the code that is known to await it.
"""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from types import FrameType, MethodType
from typing import Any, cast

from langchain_core.callbacks import AsyncCallbackManager

from .screening import Screening, Steps

Work = tuple[Screening, Steps[None]] | None


class _Hook:
    def __init__(self, plan: Callable[..., Work]) -> None:
        @wraps(plan)
        def run(*args: Any, **kwargs: Any) -> None:
            if work := plan(*args, **kwargs):
                work[0].run(work[1])

        async def arun(*args: Any, **kwargs: Any) -> None:
            if work := plan(*args, **kwargs):
                await work[0].arun(work[1])

        self._run, self._arun = run, arun

    def __get__(self, handler: Any, owner: type | None = None) -> Callable[..., Any]:
        if handler is None:
            return self._run
        is_awaited = handler.screen.guard.second_opinion is not None and _is_async_dispatch(sys._getframe(1))
        return MethodType(self._arun if is_awaited else self._run, handler)


def hook(plan: Callable[..., Work]) -> Callable[..., Any]:
    """Make a handler's method of one that returns the screening to do, if there is any."""
    return cast("Callable[..., Any]", _Hook(plan))


def _is_async_dispatch(caller: FrameType) -> bool:
    """A running event loop would be no proof: `invoke` can be called under one, as in a notebook."""
    in_manager = caller.f_globals.get("__name__") == AsyncCallbackManager.__module__
    return in_manager and bool(caller.f_code.co_flags & inspect.CO_COROUTINE)
