"""What the guard needs of a detector. A detector measures; the policy decides."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from guardrail._utils.arrays import Floats
from guardrail.channels import Channel
from guardrail.detectors.cocoten.scorer import NO_EVIDENCE
from guardrail.detectors.ldt.zones import Zone
from guardrail.text import Tokens
from guardrail.verdict import Explanation, Span, Stage


class Finding(NamedTuple):
    """The scores of a text. It holds none of the text, so it is cheap to cache."""

    distance: float
    zone: Zone
    cocoten_score: float
    spans: tuple[Span, ...]
    """The passages on the attack side, else the deciding one. Safely benign text has none: offsets cost a pass."""
    deciding: tuple[tuple[int, int, float], ...] = ()
    """The start, end and A(z,x) of the tokens that move the distance most. This and `point` come with `spans`."""
    point: bytes = b""
    """The deciding passage in CoCoTen's space, as float32."""
    stage: Stage = "fast"


UNREAD = Finding(0.0, Zone.INSUFFICIENT_CONTEXT, NO_EVIDENCE, ())


class Measurement(NamedTuple):
    """All of a text that its zone and action depend on, whatever the boundary and the margin."""

    distances: tuple[float, ...]
    """D(x), then the lowest and the highest D(z,x)."""
    cocoten_score: float


class Stored(NamedTuple):
    """A detector as plain data."""

    settings: dict[str, Any]
    arrays: dict[str, np.ndarray]
    shared_arrays: dict[str, np.ndarray]
    """Those that all heads of a model have in common, as they do the `files`."""
    files: Mapping[str, bytes]


class Detector(Protocol):
    """The classifier of one head."""

    @property
    def cocoten_threshold(self) -> float:
        """The score above which CoCoTen escalates a text that LDT is unsure of."""

    def calibrated(self, boundary: float, margin: float) -> Self:
        """This detector with (D(x) - boundary) / margin in place of D(x), so that its zones move too."""

    def tokens(self, text: str, *, strict: bool = True) -> Tokens:
        """The text, decoded and deobfuscated. No encoder is given anything else."""

    def examine(self, tokens: Tokens) -> Finding: ...

    def examine_quickly(self, tokens: Tokens) -> Finding | None:
        """The finding, or None if that would hold up an event loop."""

    def examine_many(self, texts: Sequence[Tokens]) -> list[Finding]:
        """The findings of `examine`, to the last bit."""

    def explain(self, text: str, channel: Channel) -> Explanation: ...

    def measure(self, tokens: Tokens) -> Measurement: ...

    def point(self, words: Sequence[str]) -> Floats:
        """Where words lie in the space in which reviewed texts are compared."""

    def stored(self) -> Stored: ...
