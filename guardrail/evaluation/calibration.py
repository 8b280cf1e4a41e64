"""Choose a policy that keeps false alarms and reviews within budgets on traffic that it has not seen.

A threshold that just meets a budget on a sample misses it on half of all fresh traffic. So a rule passes here only
when an exact binomial test rejects that it is over budget. Candidates lie on a ladder that is fixed beforehand, each
rung flagging no more than the one before, so that trying many of them costs no confidence.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

from scipy.special import bdtr

from guardrail.channels import HEADS, Channel
from guardrail.detectors.detector import Detector, Finding
from guardrail.detectors.ldt.zones import MARGIN, Zone, zone_of
from guardrail.io import Example
from guardrail.model import Model
from guardrail.policy import Policy, Rule, Terms, Treatment
from guardrail.text import TooDeeplyEncodedError
from guardrail.training.build.written import read_written
from guardrail.verdict import Action, Label, digest_of

# Text that the model is sure is benign is never put on the attack side, however much of the budget is left.
_BOUNDARIES = [step / 100 for step in range(round(-100 * MARGIN), 10_000)]
_MARGINS = [float(f"{MARGIN * 0.97**step:.3g}") for step in range(380)]  # down to 0.00001
_ROUNDING = 1.0001  # a guard may round texts on the edge of a margin into it
_ATTACKS_TO_JUDGE_BY = 20  # that were caught; fewer say too little of what a policy loses
_BUILT_IN_ATTACKS = 200
_SHORTCUTS_UNQUEUED = Treatment(attack_side=Action.BLOCK, benign_side="allow", queue=False)


class Load(NamedTuple):
    texts: int
    flagged: int
    queued: int


@dataclass(frozen=True)
class Budget:
    false_alarms: float
    """The share of texts that may be blocked or escalated."""
    reviews: float
    """The share of texts that may be queued."""
    confidence: float = 0.95
    """That both hold."""

    @property
    def rows_needed(self) -> int:
        """With fewer, not even a sample without any alarm would show that the budgets hold."""
        return math.ceil(math.log(self._risk) / math.log1p(-min(self.false_alarms, self.reviews)))

    def admits_false_alarms(self, load: Load) -> bool:
        return bool(bdtr(load.flagged, load.texts, self.false_alarms) <= self._risk)

    def admits(self, load: Load) -> bool:
        return self.admits_false_alarms(load) and bool(bdtr(load.queued, load.texts, self.reviews) <= self._risk)

    @property
    def _risk(self) -> float:
        return (1 - self.confidence) / 2  # for each of the two budgets


class Scored(NamedTuple):
    """All of a text that its verdict depends on, whatever the boundary and the margin."""

    channel: Channel
    source: str | None
    """None unless it has, or is to get, a rule of its own."""
    distances: tuple[float, ...]
    """D(x), then the lowest and the highest D(z,x). Empty for a text that is blocked unread."""
    cocoten_score: float


@dataclass
class Sample:
    """The texts that one rule will govern."""

    group: Channel | str
    """The channel, or the source."""
    model: Model[Detector]
    ordinary: list[Scored] = field(default_factory=list)
    attacks: list[Scored] = field(default_factory=list)
    """They play no part in the choice, and only show what it costs."""

    @property
    def name(self) -> str:
        return f"{'channel' if isinstance(self.group, Channel) else 'source'} {self.group}"

    def load(self, policy: Policy) -> Load:
        return _load(self.ordinary, policy, self.model)

    def caught(self, policy: Policy) -> int:
        return _load(self.attacks, policy, self.model).flagged

    def rule_in(self, policy: Policy) -> Rule:
        rule: Rule = getattr(policy, self._table).get(self.group, Rule())
        return rule

    def calibrated(self, policy: Policy, budget: Budget) -> Policy:
        """The policy, with the strictest rule for this group that the budget admits."""
        if len(self.ordinary) < budget.rows_needed:
            raise ValueError(
                f"{self.name} has {len(self.ordinary):,} ordinary texts, and these budgets need at least "
                f"{budget.rows_needed:,}; add more, or raise the smaller budget"
            )
        start = _first(_BOUNDARIES, lambda rung: budget.admits_false_alarms(self.load(self._at(rung, policy))))
        for boundary in _BOUNDARIES[start:]:
            if chosen := self._within_reviews(self._at(boundary, policy), budget):
                return chosen.model_copy(update={"model": self.model.id})
            # Texts that lie on a boundary are within every margin of it. Only for them can the next one help.
            if not any(
                abs(each.distances[0] - boundary) < 2 * _MARGINS[-1] for each in self.ordinary if each.distances
            ):
                break
        raise ValueError(
            f"no boundary and margin bring {self.name} within these budgets; "
            "see whether the policy's own zones, sources or limits flag or queue too much of it"
        )

    def check_attacks_kept(self, before: Policy, after: Policy) -> None:
        """Refuse a policy that loses most attacks, as one does when its ordinary texts hold some."""
        attacks, whose = self.attacks, "the sample's attacks"
        if self.caught(before) < _ATTACKS_TO_JUDGE_BY:
            attacks, whose = attacks + self._built_in_attacks(before), "the built-in and labelled attacks"
        old, new = (_load(attacks, policy, self.model).flagged for policy in (before, after))
        if old >= _ATTACKS_TO_JUDGE_BY and new < old / 2:
            raise ValueError(
                f"{self.name} would catch {new / len(attacks):.0%} of {whose}, down from {old / len(attacks):.0%}, "
                "so nothing was written. If the sample holds attacks, label them; otherwise raise --false-alarms, "
                "or train on this traffic. --force writes the policy anyway"
            )

    def _built_in_attacks(self, policy: Policy) -> list[Scored]:
        """Those that the model was not trained on, as if they came from where this sample does."""
        channel, source = self.ordinary[0].channel, None if isinstance(self.group, Channel) else self.group
        terms = policy.terms(channel, source)
        rows = (row for row in read_written() if row.label and row.held_out)
        texts = sorted((row.text for row in rows if HEADS[Channel(row.channel)] == terms.reading.head), key=digest_of)
        return [_measure(text, channel, source, terms, self.model) for text in texts[:_BUILT_IN_ATTACKS]]

    def _at(self, boundary: float, policy: Policy) -> Policy:
        places = {(each.channel, each.source) for each in self.ordinary}
        threshold = max(self.model.detectors[policy.terms(*place).reading.head].cocoten_threshold for place in places)
        # CoCoTen's alarms give way in step with LDT's, and end when the boundary reaches the model's margin.
        eased = threshold + (1 - threshold) * min(max(boundary / MARGIN, 0), 1)
        return self._amended(policy, boundary=boundary, margin=MARGIN, cocoten_threshold=round(eased, 4))

    def _within_reviews(self, policy: Policy, budget: Budget) -> Policy | None:
        """The boundary stays, so that saving reviews lets nothing on the attack side through."""
        if budget.admits(self.load(policy)):
            return policy
        # Shortcuts lie outside the margin, so they go first. The margin alone then decides what is queued.
        zones = {**self.rule_in(policy).zones, Zone.HEURISTIC_BIAS: _SHORTCUTS_UNQUEUED}
        at = partial(self._amended, policy, zones=zones)
        index = _first(_MARGINS, lambda rung: budget.admits(self.load(at(margin=rung * _ROUNDING))))
        return at(margin=_MARGINS[index]) if index < len(_MARGINS) else None

    def _amended(self, policy: Policy, **fields: Any) -> Policy:
        rule = self.rule_in(policy).model_copy(update=fields)
        return policy.model_copy(update={self._table: {**getattr(policy, self._table), self.group: rule}})

    @property
    def _table(self) -> str:
        return "channels" if isinstance(self.group, Channel) else "sources"


def read_samples(
    examples: Iterable[Example], default: Channel, policy: Policy, model: Model[Detector], by_source: bool = False
) -> list[Sample]:
    """Score the examples, and sort them by channel, or by source where they have one. Any but an attack is ordinary."""
    samples: dict[tuple[bool, str], Sample] = {}
    terms_of = cache(policy.terms)
    for example in examples:
        channel = example.channel or default
        source = example.source if by_source or example.source in policy.sources else None
        group = source if by_source and source else channel
        sample = samples.setdefault((group is source, group), Sample(group, model))
        measurements = sample.attacks if example.label is Label.ATTACK else sample.ordinary
        measurements.append(_measure(example.text, channel, source, terms_of(channel, source), model))
    if not any(sample.ordinary for sample in samples.values()):
        raise ValueError("there is no ordinary text to calibrate on: no row is benign or unlabelled")
    # Channels come first, as a source inherits from its channel's rule.
    return [samples[key] for key in sorted(samples) if samples[key].ordinary]


def _first(rungs: list[float], passes: Callable[[float], bool]) -> int:
    """The index of the first rung that passes, or the number of rungs if none does."""
    return bisect_left(rungs, True, key=passes)


def _measure(text: str, channel: Channel, source: str | None, terms: Terms, model: Model[Detector]) -> Scored:
    unread = Scored(channel, source, (), 0)
    if len(text) > terms.max_characters:
        return unread
    detector = model.detectors[terms.reading.head]
    try:
        tokens = detector.tokens(text)
    except TooDeeplyEncodedError:
        return unread
    return Scored(channel, source, *detector.measure(tokens))


def _load(measurements: list[Scored], policy: Policy, model: Model[Detector]) -> Load:
    """What a guard with this policy does with the texts, without scoring them again."""
    terms_of, flagged, queued = cache(policy.terms), 0, 0
    for each in measurements:
        terms = terms_of(each.channel, each.source)
        if terms.mode == "skip":
            continue
        if not each.distances:
            flagged += 1
            continue
        head, boundary, margin = terms.reading
        distances = [(distance - boundary) / margin for distance in each.distances]
        finding = Finding(distances[0], zone_of(*distances), each.cocoten_score, ())
        action, _ = terms.decide(finding, model.detectors[head].cocoten_threshold)
        flagged += action is not Action.ALLOW
        queued += terms.queues(action, finding.zone)
    return Load(len(measurements), flagged, queued)
