"""Sort examples by the head that judges them, and keep no more than a fit can use."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from guardrail.channels import Channel, Head
from guardrail.io import Example
from guardrail.policy import Policy
from guardrail.review import ReviewQueue, Selection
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


def sample_decisions(queue: ReviewQueue, scope: str | None, policy: Policy | None = None) -> dict[Head, Sample]:
    """Return a sample for each head from one scope's decided cases. The scope None holds the cases with no scope.

    One class is enough, as a queue often holds only false alarms.

    Raises:
        ValueError: If no decided case of the scope has its text stored.
    """
    examples = (
        Example(case.text, case.label, case.channel, case.source, case.id)
        for case in queue.stream(Selection(status="decided", scope=scope))
        if case.scope == scope and case.text.strip()
    )
    if samples := _draw(examples, Channel.USER, policy):
        return samples
    whose = "with no scope" if scope is None else f"of scope {scope!r}"
    raise ValueError(f"there are no decided cases {whose} whose text is stored")


def _draw(examples: Iterable[Example], channel: Channel, policy: Policy | None) -> dict[Head, Sample]:
    """Keep the texts with the lowest digests. This is a fair draw that drops repeats, and ignores the rows' order."""
    settings_for = lru_cache((policy or Policy()).settings_for)
    groups: dict[tuple[Head, Label | None], dict[str, str]] = defaultdict(dict)
    for example in examples:
        key = settings_for(example.channel or channel, example.source).scoring.head, example.label
        groups[key][digest_of(example.text)] = example.text
        if len(groups[key]) > 2 * _MAX_TEXTS[example.label]:
            groups[key] = _lowest(groups[key], example.label)

    return {
        head: {label: list(_lowest(groups[head, label], label).values()) for label in _MAX_TEXTS}
        for head in sorted({head for head, label in groups if label})
    }


def _lowest(texts: dict[str, str], label: Label | None) -> dict[str, str]:
    return dict(sorted(texts.items())[: _MAX_TEXTS[label]])
