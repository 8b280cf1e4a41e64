"""Soft targets for noisy labels: some passages of an attack, read alone, are honest text."""

from torch import Tensor

_SMOOTHING = 0.001  # so that no wrong label is memorised


def soft_targets(logits: Tensor, labels: Tensor, noise_rates: Tensor) -> Tensor:
    """Return the training targets. An attack's is the chance that its label is right, given the model's logit."""
    belief = logits.detach().sigmoid().clamp(min=1e-6)
    return (labels * belief / (belief + noise_rates * (1 - belief))).clamp(_SMOOTHING, 1 - _SMOOTHING)
