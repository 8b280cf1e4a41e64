"""From rows to a model."""

from collections.abc import Sequence

from guardrail.model import Model
from guardrail.training.compose import Composer
from guardrail.training.corpus import Row
from guardrail.training.descent import train_encoders
from guardrail.training.heads import fit_detector
from guardrail.training.teacher import Vocabulary


def build_model(rows: Sequence[Row], vocabulary: Vocabulary, steps: int, examples: int, seed: int) -> Model:
    """Train the encoder for `steps` batches, then fit each head on `examples` composed from held-out rows."""
    seen_rows, held_out_rows = ([row for row in rows if row.held_out is side] for side in (False, True))
    encoders = train_encoders(vocabulary, Composer(seen_rows, vocabulary.pieces, seed), steps, seed)
    seen, held_out = (
        Composer(part, vocabulary.pieces, seed + 1, doubtful=False) for part in (seen_rows, held_out_rows)
    )
    return Model(
        {head: fit_detector(head, encoder, seen, held_out, examples, seed) for head, encoder in encoders.items()}
    )
