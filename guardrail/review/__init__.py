"""The review queue. Uncertain texts wait here for a person, whose decisions outrank the detector.

A case goes: guard -> excerpts (masking) -> queue -> client -> store -> views, page, exchange.
A decision comes back: store -> client -> decision_cache -> learning (similarity) -> engine.
"""

from guardrail.review.cases import Case, DecidingToken, Decision, QueueError, Reviewer, Selection, StaleError
from guardrail.review.limits import Limits, QueueHealth
from guardrail.review.queue import ReviewQueue
from guardrail.verdict import Label

__all__ = [
    "Case",
    "DecidingToken",
    "Decision",
    "Label",
    "Limits",
    "QueueError",
    "QueueHealth",
    "ReviewQueue",
    "Reviewer",
    "Selection",
    "StaleError",
]
