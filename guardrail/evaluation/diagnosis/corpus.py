"""Pick the rows that one classifier can be fitted to."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from guardrail.channels import HEADS, Channel
from guardrail.io import Example


class Corpus(NamedTuple):
    examples: list[Example]
    channel: Channel
    left_out: Counter[str]
    """How many rows were not used, by reason."""


def select_corpus(examples: Iterable[Example], channel: Channel | None = None) -> Corpus:
    """Return the distinct labelled rows of one channel. Raises ValueError if that channel has none.

    A row that names no channel belongs to any. The channel defaults to the commonest.
    Channels are not mixed: a request is benign in one, an attack in another.
    """
    rows = list(examples)
    channels = Counter(row.channel or Channel.USER for row in rows if row.label)
    channel = channel or channels.most_common(1)[0][0]
    kept: dict[object, Example] = {}
    left_out = Counter[str]()
    for row in rows:
        if row.label is None:
            left_out["unlabelled"] += 1
        elif HEADS[row.channel or channel] != HEADS[channel]:
            left_out["of another channel"] += 1
        elif kept.setdefault((row.text, row.label), row) is not row:
            left_out["repeated"] += 1  # a copy in another fold would flatter the cross-validation
    if not kept:
        raise ValueError(f"no labelled text is of the {channel} channel; they are of: {', '.join(channels)}")
    return Corpus(list(kept.values()), channel, left_out)
