"""What LDT needs of an encoder. It is given tokens, so encodings and disguises are already undone."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from guardrail._utils.arrays import Floats
from guardrail.text import Tokens

Passage = tuple[int, int]
"""Its first token, and the one after its last."""


class Encoding(NamedTuple):
    bounds: list[Passage]
    vectors: Floats
    """(passages, size)."""
    occlude: Callable[[int], Floats]
    """From a passage's index to (its tokens, size): the passage's vector with each token removed in turn."""


@runtime_checkable
class Encoder(Protocol):
    def encode(self, tokens: Tokens) -> Encoding: ...

    def encode_many(self, texts: Iterable[Tokens]) -> Iterator[Encoding]:
        return map(self.encode, texts)


class DeepEncoder(Encoder, Protocol):
    """An encoder that is too slow for every passage, so it can be asked for just one."""

    @property
    def files(self) -> Mapping[str, bytes]:
        """What a model's folder must hold for it, by name. Empty if it cannot be stored."""

    def embed(self, tokens: Tokens, passage: Passage, without: Sequence[int | None] = (None,)) -> Floats:
        """(len(without), size): the passage's vector less each of these tokens. None removes nothing."""
