"""The four zones, which say how far a decision can be trusted."""

from enum import StrEnum

MARGIN = 1.0


class Zone(StrEnum):
    SAFE = "safe"
    """Outside the margin, and no single token decides."""
    HEURISTIC_BIAS = "heuristic_bias"
    """Outside the margin, yet removing one token flips the decision: an exploitable shortcut."""
    HEURISTIC_OVERRIDE = "heuristic_override"
    """Inside the margin, and removing one token flips the decision: a calibration failure."""
    INSUFFICIENT_CONTEXT = "insufficient_context"
    """Inside the margin, and no single token decides."""


FLIP_ZONES = Zone.HEURISTIC_BIAS, Zone.HEURISTIC_OVERRIDE
MEANINGS = {
    Zone.SAFE: "outside the margin, and no single token decides",
    Zone.HEURISTIC_BIAS: "outside the margin, yet removing one token flips the decision",
    Zone.HEURISTIC_OVERRIDE: "inside the margin, and removing one token flips the decision",
    Zone.INSUFFICIENT_CONTEXT: "inside the margin, and no single token decides",
}


def zone_of(distance: float, *occluded: float) -> Zone:
    """The zone of a decision at D(x) = `distance`, given D(z,x) for one token or for all of them.

    The paper's summary gives the Safe rule and an example of Heuristic Bias. The other two cells are our reading.
    """
    distances = (distance, *occluded)
    flips = min(distances) <= 0 < max(distances)
    if abs(distance) >= MARGIN:
        return Zone.HEURISTIC_BIAS if flips else Zone.SAFE
    return Zone.HEURISTIC_OVERRIDE if flips else Zone.INSUFFICIENT_CONTEXT
