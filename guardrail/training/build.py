"""From rows to a model."""

from collections.abc import Sequence

from guardrail.model import Model
from guardrail.training.compose import Composer
from guardrail.training.corpus import Row
from guardrail.training.heads import fit_detector
from guardrail.training.network import train_encoders
from guardrail.training.teacher import Vocabulary


def build_model(rows: Sequence[Row], vocabulary: Vocabulary, steps: int, examples: int, seed: int) -> Model:
    """Train the encoder for `steps` batches, then fit each head on `examples` composed from held-out rows."""
    seen = Composer([row for row in rows if not row.held_out], vocabulary.pieces, seed)
    held_out = Composer([row for row in rows if row.held_out], vocabulary.pieces, seed + 1, doubtful=False)
    encoders = train_encoders(vocabulary, seen, steps, seed)
    return Model({head: fit_detector(head, encoder, held_out, examples, seed) for head, encoder in encoders.items()})
