"""The review loop: uncertain cases wait for a person, whose decisions outrank the detector and teach it.

guard -> excerpts -> queue -> link -> store -> page, exchange -> store -> link -> learning -> guard
"""

from guardrail.review.cases import Case, DecidingToken, Decision, QueueError, Selection, StaleError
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
    "Selection",
    "StaleError",
]
