"""What LDT needs of an encoder. It is given tokens, so encodings and disguises are already undone."""

from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from guardrail._utils.arrays import Floats
from guardrail.text import Paragraph, Tokens

Passage = tuple[int, int]
"""Its first token, and the one after its last."""


class Encoding(NamedTuple):
    bounds: list[Passage]
    """The overlapping passages that cover the text, and then any paragraphs."""
    vectors: Floats
    """(passages, size)."""
    occlude: Callable[[int], Floats]
    """From a passage's index to (its tokens, size): the passage's vector with each token removed in turn."""


def first_paragraph(bounds: list[Passage]) -> int:
    """Return the index at which the paragraphs begin, which is the number of overlapping passages."""
    return bisect(bounds, False, key=lambda passage: isinstance(passage, Paragraph))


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
