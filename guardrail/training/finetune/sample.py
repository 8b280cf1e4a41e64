"""Sort examples by the head that judges them, and keep no more of them than a fit can use."""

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

_FEWEST_BENIGN = 2  # attacks are not needed: the built-in examples have some
_MOST_TEXTS = {Label.ATTACK: 3_000, Label.BENIGN: 3_000, None: 10_000}


def sample_by_head(
    examples: Iterable[Example], channel: Channel = Channel.USER, policy: Policy | None = None
) -> dict[Head, Sample]:
    """The sample of each head that has a label. `channel` is that of the examples that name none."""
    samples = _draw(examples, channel, policy)
    if (benign := sum(len(each[Label.BENIGN]) for each in samples.values())) < _FEWEST_BENIGN:
        raise ValueError(f"training needs at least {_FEWEST_BENIGN} different texts labelled benign, and got {benign}")
    return samples


def sample_decisions(queue: ReviewQueue, scope: str | None, policy: Policy | None = None) -> dict[Head, Sample]:
    """The same, from one scope's standing decisions on stored text. None is the scope of the cases that have none.

    One class is enough, as a queue often holds only false alarms. The refit is then tried on held-out decisions.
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
    """The texts with the lowest digests are kept: a fair draw that drops repeats, whatever the order of the rows."""
    terms = lru_cache((policy or Policy()).terms)
    groups: dict[tuple[Head, Label | None], dict[str, str]] = defaultdict(dict)
    for example in examples:
        key = terms(example.channel or channel, example.source).reading.head, example.label
        groups[key][digest_of(example.text)] = example.text
        if len(groups[key]) > 2 * _MOST_TEXTS[example.label]:
            groups[key] = _lowest(groups[key], example.label)

    return {
        head: {label: list(_lowest(groups[head, label], label).values()) for label in _MOST_TEXTS}
        for head in sorted({head for head, label in groups if label})
    }


def _lowest(texts: dict[str, str], label: Label | None) -> dict[str, str]:
    return dict(sorted(texts.items())[: _MOST_TEXTS[label]])
