"""Operations on small arrays, laid out once and run many times.

To slice and allocate such arrays takes longer than to add them, and new ones push the old out of the processor's cache.
So a routine keeps its slices, and the routines of one workspace all work in the same memory.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from guardrail._utils.arrays import CACHE_LINE, Floats, aligned

_ZEROS = aligned(np.zeros(16_384, np.float32))


class Routine:
    """Its methods record what `run` will do. They return the array that will then hold the result."""

    def __init__(self, room: Floats) -> None:
        self.fits = True
        """Whether the room holds all its arrays."""
        self._room = room
        self._steps: list[Callable[[], object]] = []

    def array(self, *shape: int) -> Floats:
        """It holds whatever the last routine left in the room."""
        size = prod(shape)
        if size > len(self._room):
            self.fits = False
            return np.empty(shape, np.float32)
        array, self._room = self._room[:size], self._room[size + -size % CACHE_LINE :]
        return array.reshape(shape)

    def apply(self, operation: Callable[..., Any], first: Floats, second: Any, out: Floats | None = None) -> Floats:
        result = self.array(*first.shape) if out is None else out
        self._steps.append(lambda: operation(first, second, out=result))
        return result

    def copy(self, source: Floats, out: Floats | None = None) -> Floats:
        result = self.array(*source.shape) if out is None else out

        def step() -> None:
            result[...] = source

        self._steps.append(step)
        return result

    def rectify(self, values: Floats) -> Floats:
        """Make negative values 0, in place. Against an array of zeros, that takes half as long as with `clip`."""
        for start in range(0, values.size, len(_ZEROS)):
            some = values.reshape(-1)[start : start + len(_ZEROS)]
            self.apply(np.maximum, some, _ZEROS[: len(some)], some)
        return values

    def run(self) -> None:
        for step in self._steps:
            step()
