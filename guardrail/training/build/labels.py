"""Learn from labels of which some are wrong."""

from torch import Tensor

_SMOOTHING = 0.005  # so that no wrong label is learned by heart


def soft_targets(logits: Tensor, labels: Tensor, doubts: Tensor) -> Tensor:
    """What to train towards: for an attack, the chance that its label is right, given its doubt and its logit."""
    belief = logits.detach().sigmoid().clamp(min=1e-6)
    return (labels * belief / (belief + doubts * (1 - belief))).clamp(_SMOOTHING, 1 - _SMOOTHING)
