"""Adapt a model to a user's texts, without torch and without the data that it was built from.

examples -> sample -> lessons -> hyperplane (held by memory) -> guesses -> shortcuts -> trial -> points -> saving
"""

from guardrail.training.finetune.heads import Report, refit
from guardrail.training.finetune.sample import Sample, sample_by_head, sample_decisions
from guardrail.training.finetune.saving import check_destination, save_whole

__all__ = [
    "Report",
    "Sample",
    "check_destination",
    "refit",
    "sample_by_head",
    "sample_decisions",
    "save_whole",
]
