"""The review queue: uncertain cases wait here for a person, whose decisions then outrank the detector."""

from guardrail.review.cases import Case, Label, QueueError
from guardrail.review.queue import ReviewQueue

__all__ = ["Case", "Label", "QueueError", "ReviewQueue"]
