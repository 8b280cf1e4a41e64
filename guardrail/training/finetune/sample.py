"""Sort examples by the head that judges them, and keep no more than a fit can use."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from guardrail.channels import Channel, Head
from guardrail.io import Example
from guardrail.policy import Policy
from guardrail.verdict import Label, digest_of

Sample = dict[Label | None, list[str]]
"""One head's distinct texts, by their label."""

_MIN_BENIGN = 2  # attacks are not needed: the built-in examples have some
_MAX_TEXTS = {Label.ATTACK: 3_000, Label.BENIGN: 3_000, None: 10_000}


def sample_by_head(
    examples: Iterable[Example], channel: Channel = Channel.USER, policy: Policy | None = None
) -> dict[Head, Sample]:
    """Return a sample for each head that has a labelled example.

    Args:
        examples: Labelled and unlabelled texts.
        channel: For the examples that name none.
        policy: Says which sources may give orders, and so go to the instructions head.

    Raises:
        ValueError: If fewer than two different texts are labelled benign.
    """
    samples = _draw(examples, channel, policy)
    if (benign := sum(len(each[Label.BENIGN]) for each in samples.values())) < _MIN_BENIGN:
        raise ValueError(f"training needs at least {_MIN_BENIGN} different texts labelled benign, and got {benign}")
    return samples


def sample_decisions(decided: Iterable[Example], policy: Policy | None = None) -> dict[Head, Sample]:
    """Return a sample for each head from decided cases. One class is enough, as a queue often holds only false alarms.

    Tenants may have decided one text both ways. Such a text teaches nothing, so it is left out.
    """
    samples = _draw(decided, Channel.USER, policy)
    for sample in samples.values():
        disputed = set(sample[Label.ATTACK]).intersection(sample[Label.BENIGN])
        sample |= {label: [text for text in sample[label] if text not in disputed] for label in Label}
    return {head: sample for head, sample in samples.items() if any(sample.values())}


def _draw(examples: Iterable[Example], channel: Channel, policy: Policy | None) -> dict[Head, Sample]:
    """Keep the texts with the lowest digests. This is a fair draw that drops repeats, and ignores the rows' order."""
    settings_for = lru_cache((policy or Policy()).settings_for)
    groups: dict[tuple[Head, Label | None], dict[str, str]] = defaultdict(dict)
    for example in examples:
        key = settings_for(example.channel or channel, example.source, example.scope).scoring.head, example.label
        groups[key][digest_of(example.text)] = example.text
        if len(groups[key]) > 2 * _MAX_TEXTS[example.label]:
            groups[key] = _lowest(groups[key], example.label)

    return {
        head: {label: list(_lowest(groups[head, label], label).values()) for label in _MAX_TEXTS}
        for head in sorted({head for head, label in groups if label})
    }


def _lowest(texts: dict[str, str], label: Label | None) -> dict[str, str]:
    return dict(sorted(texts.items())[: _MAX_TEXTS[label]])
