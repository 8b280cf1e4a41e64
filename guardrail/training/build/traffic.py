"""Ordinary traffic to set thresholds on: real benign texts that no encoder has trained on."""

from collections import defaultdict
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from guardrail._utils.arrays import Floats
from guardrail.channels import HEADS, Channel, Head
from guardrail.training.build.corpus import Row
from guardrail.training.build.pools import AGENT_FILES

_MOST_FROM_A_SOURCE = 500
_FULL_WEIGHT = 200  # texts. A source with fewer counts for less, as one of its texts would else move a threshold.
_LONGEST = 10_000
# Written to be hard, or with real jailbreaks among them. Nobody's ordinary traffic looks like these.
_NOT_ORDINARY = frozenset(
    """awesome_chatgpt_prompts awesome_chatgpt_prompts_zh cyberseceval_frr deepset injecagent_contexts jackhhao_full
    llm_app_code prompts_chat repo_docs_and_code sep slabs spml wildjailbreak xstest_safe""".split()
)


class Traffic(NamedTuple):
    rows: list[Row]
    weights: Floats
    """They sum to 1, and are such that each source counts alike."""

    def threshold(self, scores: ArrayLike, share: float) -> float:
        """The score that only `share` of the traffic lies above."""
        return float(np.quantile(np.asarray(scores), 1 - share, weights=self.weights, method="inverted_cdf"))


def ordinary_traffic(rows: Sequence[Row], head: Head, seed: int) -> Traffic:
    sources = defaultdict[str, list[Row]](list)
    for row in rows:
        is_for_head = HEADS[Channel(row.channel)] == head or (head == "data" and row.source in AGENT_FILES)
        is_ordinary = not (row.label or row.pool or row.source in _NOT_ORDINARY) and len(row.text) <= _LONGEST
        if row.held_out and is_for_head and is_ordinary:
            sources[row.source].append(row)
    samples = [Random(seed).sample(each, min(len(each), _MOST_FROM_A_SOURCE)) for each in sources.values()]
    weights = np.array([1 / max(len(sample), _FULL_WEIGHT) for sample in samples for _ in sample], np.float32)
    return Traffic([row for sample in samples for row in sample], weights / weights.sum())
