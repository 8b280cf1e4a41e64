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
    """D(x). Above 0 is the attack side, and between -1 and 1 the detector is unsure."""
    zone: Zone
    cocoten_score: float
    spans: tuple[Span, ...]
    """The passages on the attack side, else the deciding one. Benign text in the Safe zone has none, to save time."""
    deciding: tuple[tuple[int, int, float], ...] = ()
    """The tokens whose removal moves the distance most: start, end and the change. Empty if `spans` is."""
    point: bytes = b""
    """The deciding passage in CoCoTen's space, as float32. Empty if `spans` is."""
    stage: Stage = "fast"


UNREAD = Finding(0.0, Zone.INSUFFICIENT_CONTEXT, NO_EVIDENCE, ())


class Measurement(NamedTuple):
    """The scores from which a text's zone and action follow, for any boundary and margin."""

    distances: tuple[float, ...]
    """The distance, then its lowest and its highest value with one token removed."""
    cocoten_score: float


class Stored(NamedTuple):
    """A detector as plain data."""

    settings: dict[str, Any]
    arrays: dict[str, np.ndarray]
    shared_arrays: dict[str, np.ndarray]
    """The arrays that all heads of a model share. They share the `files` too."""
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

    def examine(self, tokens: Tokens) -> Finding:
        """Score one text."""

    def examine_quickly(self, tokens: Tokens) -> Finding | None:
        """Score one text, or return None if that would take too long for an event loop."""

    def examine_many(self, texts: Sequence[Tokens]) -> list[Finding]:
        """Score several texts. The findings must equal those of `examine`, to the last bit."""

    def explain(self, text: str, channel: Channel) -> Explanation:
        """Score a text, and again with each token of its deciding passage removed."""

    def measure(self, tokens: Tokens) -> Measurement:
        """Return the scores that calibration needs."""

    def point(self, words: Sequence[str]) -> Floats:
        """Embed words in the space in which reviewed texts are compared."""

    def stored(self) -> Stored:
        """Return what `Model.save` writes."""
