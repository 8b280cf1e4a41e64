"""A bounded cache that threads and forked processes can share."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Generic, Self, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class LRUCache(Generic[Key, Value]):
    """Holds values for the `size` keys that were read or written last. A pickled copy starts empty.

    `functools.lru_cache` keeps one mutable slot for each key. It is thread-safe without a lock, whereas a `cachetools`
    cache needs one, which a forked child could inherit while it is held.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        empty: list[Value | None] = [None]
        self._slot = lru_cache(size)(lambda _: empty.copy())

    def __reduce__(self) -> tuple[type[Self], tuple[int]]:
        return type(self), (self._size,)

    def get(self, key: Key) -> Value | None:
        return self._slot(key)[0]

    def put(self, key: Key, value: Value | None) -> None:
        """Store a value. None removes the one that was stored."""
        self._slot(key)[0] = value
