"""Fine-tune a model on a user's texts, without torch and without the data that it was built from.

Start at `tuning`. It takes a `sample`, encodes it (`encoding`), and moves each `hyperplane` while a `rehearsal` set
holds it in place. `pseudo_labels` adds the unlabelled texts, `validation` decides whether to keep the result, and
`saving` writes it.
"""

from guardrail.training.finetune.sample import Sample, sample_by_head, sample_decisions
from guardrail.training.finetune.saving import check_destination, save_atomically
from guardrail.training.finetune.tuning import Report, fine_tune

__all__ = [
    "Report",
    "Sample",
    "check_destination",
    "fine_tune",
    "sample_by_head",
    "sample_decisions",
    "save_atomically",
]
