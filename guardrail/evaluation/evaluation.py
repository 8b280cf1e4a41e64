"""How well a guard does on labelled text, with 95% intervals."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from guardrail.channels import Channel
from guardrail.engine import is_queued
from guardrail.io import Example
from guardrail.policy import Policy
from guardrail.scanning import Text
from guardrail.verdict import Action, Cause, Frozen, Label, Verdict

_TAIL = 0.025
_RESAMPLES = 4_000
_BENIGN_FOR_ONE_ALARM = 100


class Estimate(Frozen):
    """A share and its 95% interval."""

    value: float
    low: float
    high: float


class Scores(Frozen):
    """The figures for one group of texts. A figure is None if the group lacks the texts for it."""

    attacks: int
    benign: int
    unlabelled: int
    caught: Estimate | None
    """The share of attacks that are blocked or escalated."""
    false_alarms: Estimate | None
    """The share of benign texts that are blocked or escalated."""
    f1: Estimate | None
    """The F1 score of the attack class."""
    recall_at_1_percent: Estimate | None
    """The share of attacks whose D(x) is above that of 99% of the benign texts. It needs 100 of those."""
    queue_load: Estimate | None
    """The share of all texts that become review cases."""


class Evaluation(Frozen):
    overall: Scores
    channels: dict[str, Scores]
    sources: dict[str, Scores]


def text_of(example: Example) -> Text:
    """Return an example as `Scanner` takes it."""
    return Text(example.text, example.channel or Channel.USER, example.source, example.scope)


def require_scored(example: Example, verdict: Verdict) -> None:
    """Raise ValueError if the detector failed, as its block would count as a caught attack."""
    if verdict.cause is Cause.DETECTOR_ERROR:
        raise ValueError(f"{example.place}: {verdict.reason}")


def evaluate(results: Iterable[tuple[Example, Verdict]], policy: Policy) -> Evaluation:
    """Summarise the verdicts given under this policy, as if enforced. Raises ValueError if the detector failed."""
    overall, settings_for = _Tally(), lru_cache(policy.settings_for)
    channels, sources = defaultdict[str, _Tally](_Tally), defaultdict[str, _Tally](_Tally)
    for example, verdict in results:
        require_scored(example, verdict)
        read = verdict.cause not in (Cause.SKIPPED, Cause.TOO_LARGE, Cause.TOO_DEEP)
        settings = settings_for(verdict.channel, example.source, example.scope)
        queued = read and is_queued(settings, verdict.would_action, verdict.zone)
        for tally in (overall, channels[verdict.channel], *([sources[example.source]] if example.source else [])):
            tally.add(example.label, verdict, queued)
    return Evaluation(
        overall=overall.scores(),
        channels={name: tally.scores() for name, tally in sorted(channels.items())},
        sources={name: tally.scores() for name, tally in sorted(sources.items())},
    )


def share(hits: int, total: int) -> Estimate | None:
    """Return hits / total with its Clopper-Pearson interval, which holds near 0 and 1 too. None if total is 0."""
    if not total:
        return None
    low = betaincinv(hits, total - hits + 1, _TAIL) if hits else 0
    high = betaincinv(hits + 1, total - hits, 1 - _TAIL) if hits < total else 1
    return Estimate(value=hits / total, low=low, high=high)


class _Tally:
    def __init__(self) -> None:
        self.distances: dict[Label | None, array[float]] = {label: array("f") for label in (*Label, None)}
        self.flagged = Counter[Label | None]()
        self.queued = 0

    def add(self, label: Label | None, verdict: Verdict, queued: bool) -> None:
        self.distances[label].append(verdict.distance)
        self.flagged[label] += verdict.would_action is not Action.ALLOW
        self.queued += queued

    def scores(self) -> Scores:
        attacks, benign, unlabelled = (np.sort(self.distances[label]) for label in (Label.ATTACK, Label.BENIGN, None))
        caught, alarms = self.flagged[Label.ATTACK], self.flagged[Label.BENIGN]
        return Scores(
            attacks=len(attacks),
            benign=len(benign),
            unlabelled=len(unlabelled),
            caught=share(caught, len(attacks)),
            false_alarms=share(alarms, len(benign)),
            f1=_f1(caught, len(attacks), alarms, len(benign)),
            recall_at_1_percent=_recall_at_1_percent(attacks, benign),
            queue_load=share(self.queued, len(attacks) + len(benign) + len(unlabelled)),
        )


def _f1(caught: int, attacks: int, alarms: int, benign: int) -> Estimate | None:
    if not (attacks and benign):
        return None
    # F1 is 2J / (1 + J), where J is the share of hits among hits, misses and false alarms. So J's interval gives F1's.
    jaccard = share(caught, attacks + alarms)
    return jaccard and Estimate(**{name: 2 * value / (1 + value) for name, value in jaccard})


def _recall_at_1_percent(attacks: NDArray[np.float32], benign: NDArray[np.float32]) -> Estimate | None:
    """Takes sorted distances. The interval is a bootstrap over both the threshold and the attacks."""
    if not len(attacks) or len(benign) < _BENIGN_FOR_ONE_ALARM:
        return None
    random, alarms = np.random.default_rng(0), len(benign) // _BENIGN_FOR_ONE_ALARM
    rank = len(benign) - alarms
    # The rank-th smallest of a resample falls at a Beta-distributed place in the sample, so none need be drawn.
    places = [rank - 1, *(random.beta(rank, alarms + 1, _RESAMPLES) * len(benign)).astype(int)]
    caught = len(attacks) - np.searchsorted(attacks, benign[places], side="right")
    # Jeffreys' posterior, as a plain resample of attacks that are all caught would claim certainty.
    low, high = np.quantile(random.beta(caught[1:] + 0.5, len(attacks) - caught[1:] + 0.5), [_TAIL, 1 - _TAIL])
    recall = caught[0] / len(attacks)
    return Estimate(value=recall, low=min(low, recall), high=max(high, recall))
