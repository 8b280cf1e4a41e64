"""A cache of the transformer's vectors, for benchmarks of accuracy that screen the same texts with many models."""

from guardrail._utils.arrays import Floats
from guardrail.channels import Head
from guardrail.detectors.ldt.transformer import Transformer


def cache_deep_vectors() -> None:
    """Encode each window once. Fine-tuning never changes the transformer, so all models can share its vectors."""
    encode, vectors = Transformer.vector, {}

    def vector(self: Transformer, window: list[str], head: Head) -> Floats:
        key = (head, *window)
        if key not in vectors:
            vectors[key] = encode(self, window, head)
        return vectors[key]

    Transformer.vector = vector
