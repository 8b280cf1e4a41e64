"""What LDT needs of an encoder."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

from guardrail.arrays import Floats
from guardrail.text import Tokens


class Encoding(NamedTuple):
    bounds: list[tuple[int, int]]
    """Each passage's first token and the one after its last."""
    vectors: Floats
    """(passages, size)."""
    occlude: Callable[[int], Floats]
    """From a passage's index to (its tokens, size): the passage's vector with each token removed in turn."""


@runtime_checkable
class Encoder(Protocol):
    def encode(self, tokens: Tokens) -> Encoding: ...
