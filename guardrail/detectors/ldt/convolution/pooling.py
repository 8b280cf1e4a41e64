"""Pool a passage's windows into one number for each filter.

A filter's strongest response finds a telling phrase. The sum of its responses adds up weak evidence, as for a run of
gibberish.
"""

from dataclasses import dataclass

import numpy as np

from guardrail._utils.arrays import Floats, rectify

WIDTH = 5
REACH = WIDTH // 2


@dataclass(frozen=True)
class Pooling:
    """Negative responses count as 0."""

    summed: int
    """How many of the filters, from the first, are summed. The others take their maximum."""

    def pool(self, responses: Floats) -> Floats:
        """Over the first axis. The filters are the last."""
        pooled = rectify(np.maximum.reduce(responses))
        np.add.reduce(rectify(responses[..., : self.summed].copy()), out=pooled[..., : self.summed])
        return pooled
