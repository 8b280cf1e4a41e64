"""Keep requests of different sizes apart, so that long texts neither delay short ones nor use up their room."""

import asyncio
import math
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from starlette.exceptions import HTTPException

T = TypeVar("T")


class Lane:
    """One worker's capacity for requests of up to a size.

    Args:
        max_bytes: The largest body.
        max_requests: How many requests may be read, wait or run at once.
        threads: How many run at once. With 0 they all run on the server's event loop.
    """

    def __init__(self, max_bytes: float, max_requests: int, threads: int) -> None:
        self.max_bytes = max_bytes
        self._room = max_requests
        self._pool = ThreadPoolExecutor(threads, "guardrail-lane") if threads else None

    @contextmanager
    def place(self) -> Iterator[None]:
        """Hold a place for one request. Raises HTTPException if the lane is full."""
        if not self._room:
            raise HTTPException(503, "the service is overloaded, so nothing was screened", {"Retry-After": "1"})
        self._room -= 1
        try:
            yield
        finally:
            self._room += 1

    async def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if self._pool is None:
            return await work()
        # The work gets its own event loop, and so it takes none of the threads that short requests score in.
        return await asyncio.get_running_loop().run_in_executor(self._pool, lambda: asyncio.run(work()))

    def close(self) -> None:
        """Wait for the work that has started."""
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)


def default_lanes() -> list[Lane]:
    """Return lanes for prompts, for conversations and documents, and for anything larger."""
    return [Lane(16_000, 512, threads=0), Lane(500_000, 128, threads=2), Lane(math.inf, 8, threads=1)]
