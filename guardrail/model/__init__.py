"""A trained model: one detector for each head, and the files that it is kept in."""

from guardrail.model.cascade import Cascade
from guardrail.model.detector import Detector, Finding
from guardrail.model.storage import Model, ModelFileError

__all__ = ["Cascade", "Detector", "Finding", "Model", "ModelFileError"]
