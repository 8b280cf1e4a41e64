"""Choose a policy that keeps false alarms and reviews within budgets on traffic that it has not seen.

A threshold that just meets a budget on a sample misses it on half of all fresh traffic. So a rule passes here only
when an exact binomial test rejects that it is over budget. The candidates form a fixed sequence in which each flags no
more than the one before, so testing many of them does not lower the confidence (fixed-sequence testing).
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
from guardrail.engine import apply_policy
from guardrail.io import Example
from guardrail.model import Model
from guardrail.policy import Policy, Rule, ScopePolicy, Settings, Treatment
from guardrail.text import TooDeeplyEncodedError
from guardrail.training.build.written import read_written
from guardrail.verdict import Action, Label, digest_of

# Text that the model is sure is benign is never put on the attack side, however much of the budget is left.
_BOUNDARIES = [step / 100 for step in range(round(-100 * MARGIN), 10_000)]
_MARGINS = [float(f"{MARGIN * 0.97**step:.3g}") for step in range(380)]  # down to 0.00001
_ROUNDING = 1.0001  # a guard may round texts on the edge of a margin into it
_MIN_CAUGHT = 20  # with fewer caught attacks, the loss from a new policy cannot be estimated
_BUILT_IN_ATTACKS = 200
_UNQUEUED = Treatment(attack_side=Action.BLOCK, benign_side="allow", queue=False)


class Load(NamedTuple):
    """How many texts there are, and how many of them a policy flags and queues."""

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
    """The probability that both budgets hold on new traffic."""

    @property
    def rows_needed(self) -> int:
        """The smallest sample that can show that the budgets hold, even if none of its texts is flagged."""
        return math.ceil(math.log(self._risk) / math.log1p(-min(self.false_alarms, self.reviews)))

    def admits_false_alarms(self, load: Load) -> bool:
        return bool(bdtr(load.flagged, load.texts, self.false_alarms) <= self._risk)

    def admits(self, load: Load) -> bool:
        return self.admits_false_alarms(load) and bool(bdtr(load.queued, load.texts, self.reviews) <= self._risk)

    @property
    def _risk(self) -> float:
        return (1 - self.confidence) / 2  # for each of the two budgets


class Scored(NamedTuple):
    """A text's raw scores, from which its action follows for any boundary and margin."""

    channel: Channel
    source: str | None
    """None unless the source has its own rule, or is being calibrated."""
    distances: tuple[float, ...]
    """D(x), then the lowest and the highest D(z,x). Empty for a text that is blocked unread."""
    cocoten_score: float
    scope: str | None = None
    """The tenant whose policy applies to it."""


@dataclass
class Sample:
    """The texts that one rule will govern."""

    group: Channel | str
    """The channel, or the source."""
    model: Model[Detector]
    ordinary: list[Scored] = field(default_factory=list)
    attacks: list[Scored] = field(default_factory=list)
    """Not used to choose the rule, only to report how many attacks it catches."""
    scope: str | None = None
    """The tenant whose rule this is, or None for a shared rule."""

    @property
    def name(self) -> str:
        return f"{'channel' if isinstance(self.group, Channel) else 'source'} {self.group}"

    def load(self, policy: Policy) -> Load:
        return self._load(self.ordinary, policy)

    def caught(self, policy: Policy) -> int:
        return self._load(self.attacks, policy).flagged

    def rule_in(self, policy: Policy) -> Rule:
        rule: Rule = getattr(self._owner(policy), self._table).get(self.group, Rule())
        return rule

    def calibrated(self, policy: Policy, budget: Budget) -> Policy:
        """Return the policy with the strictest rule for this group that is within budget, or raise ValueError."""
        if len(self.ordinary) < budget.rows_needed:
            raise ValueError(
                f"{self.name} has {len(self.ordinary):,} ordinary texts, and these budgets need at least "
                f"{budget.rows_needed:,}; add more, or raise the smaller budget"
            )
        at = partial(self._with_boundary, policy=policy)
        start = _first(_BOUNDARIES, lambda value: budget.admits_false_alarms(self.load(at(value))))
        for boundary in _BOUNDARIES[start:]:
            if chosen := self._within_reviews(at(boundary), budget):
                return chosen.model_copy(update={"model": self.model.id})
            # A higher boundary helps only if some texts lie on this one, and so are inside every margin.
            if not any(
                abs(each.distances[0] - boundary) < 2 * _MARGINS[-1] for each in self.ordinary if each.distances
            ):
                break
        raise ValueError(
            f"no boundary and margin bring {self.name} within these budgets; "
            "see whether the policy's own zones, sources or limits flag or queue too much of it"
        )

    def check_attacks_kept(self, before: Policy, after: Policy) -> None:
        """Raise ValueError if the new policy loses most attacks, as it does when the ordinary texts contain some."""
        attacks, whose = self.attacks, "the sample's attacks"
        if self.caught(before) < _MIN_CAUGHT:
            attacks, whose = attacks + self._built_in_attacks(before), "the built-in and labelled attacks"
        old, new = (self._load(attacks, policy).flagged for policy in (before, after))
        if old >= _MIN_CAUGHT and new < old / 2:
            raise ValueError(
                f"{self.name} would catch {new / len(attacks):.0%} of {whose}, down from {old / len(attacks):.0%}, "
                "so nothing was written. If the sample holds attacks, label them; otherwise raise --false-alarms, "
                "or train on this traffic. --force writes the policy anyway"
            )

    def _built_in_attacks(self, policy: Policy) -> list[Scored]:
        """Score the held-out built-in attacks, as if they had this sample's channel and source."""
        channel, source = self.ordinary[0].channel, None if isinstance(self.group, Channel) else self.group
        settings = policy.settings_for(channel, source, self.scope)
        rows = (row for row in read_written() if row.label and row.held_out)
        texts = sorted(
            (row.text for row in rows if HEADS[Channel(row.channel)] == settings.scoring.head), key=digest_of
        )
        return [_measure(text, channel, source, self.scope, settings, self.model) for text in texts[:_BUILT_IN_ATTACKS]]

    def _with_boundary(self, boundary: float, policy: Policy) -> Policy:
        places = {(each.channel, each.source, each.scope) for each in self.ordinary}
        threshold = max(
            self.model.detectors[policy.settings_for(*place).scoring.head].cocoten_threshold for place in places
        )
        # CoCoTen's threshold rises with the boundary, and reaches 1 (off) at the model's margin.
        eased = threshold + (1 - threshold) * min(max(boundary / MARGIN, 0), 1)
        return self._amended(policy, boundary=boundary, margin=MARGIN, cocoten_threshold=round(eased, 4))

    def _within_reviews(self, policy: Policy, budget: Budget) -> Policy | None:
        """Narrow the margin to meet the review budget, if possible. The boundary stays, so no attack gets through."""
        if budget.admits(self.load(policy)):
            return policy
        # Heuristic Bias lies outside the margin, so stop queueing it. The margin alone then decides what is queued.
        zones = {**self.rule_in(policy).zones, Zone.HEURISTIC_BIAS: _UNQUEUED}
        at = partial(self._amended, policy, zones=zones)
        index = _first(_MARGINS, lambda value: budget.admits(self.load(at(margin=value * _ROUNDING))))
        return at(margin=_MARGINS[index]) if index < len(_MARGINS) else None

    def _amended(self, policy: Policy, **fields: Any) -> Policy:
        rule = self.rule_in(policy).model_copy(update=fields)
        owner = self._owner(policy)
        changes = {self._table: {**getattr(owner, self._table), self.group: rule}}
        if self.scope is None:
            return policy.model_copy(update=changes)
        return policy.model_copy(update={"scopes": {**policy.scopes, self.scope: owner.model_copy(update=changes)}})

    def _owner(self, policy: Policy) -> Policy | ScopePolicy:
        """The part of the policy that holds this rule."""
        return policy if self.scope is None else policy.scopes.get(self.scope, ScopePolicy())

    def _load(self, measurements: list[Scored], policy: Policy) -> Load:
        return _load(measurements, policy, self.model)

    @property
    def _table(self) -> str:
        return "channels" if isinstance(self.group, Channel) else "sources"


def read_samples(
    examples: Iterable[Example],
    default: Channel,
    policy: Policy,
    model: Model[Detector],
    by_source: bool = False,
    scope: str | None = None,
) -> list[Sample]:
    """Score the examples, and group them by channel or by source. Any that is not labelled an attack is ordinary.

    With a `scope`, the rules will be that tenant's own. Otherwise each text is judged by its own tenant's policy.
    """
    samples: dict[tuple[bool, str], Sample] = {}
    settings_for, named = cache(policy.settings_for), policy.named_sources
    for example in examples:
        channel = example.channel or default
        source = example.source if by_source or example.source in named else None
        group = source if by_source and source else channel
        sample = samples.setdefault((group is source, group), Sample(group, model, scope=scope))
        measurements = sample.attacks if example.label is Label.ATTACK else sample.ordinary
        place = channel, source, example.scope if scope is None else scope
        measurements.append(_measure(example.text, *place, settings_for(*place), model))
    if not any(sample.ordinary for sample in samples.values()):
        raise ValueError("there is no ordinary text to calibrate on: no row is benign or unlabelled")
    # Channels come first, as a source inherits from its channel's rule.
    return [samples[key] for key in sorted(samples) if samples[key].ordinary]


def _first(candidates: list[float], passes: Callable[[float], bool]) -> int:
    """The index of the first value that passes, or the number of candidates if none does."""
    return bisect_left(candidates, True, key=passes)


def _measure(
    text: str, channel: Channel, source: str | None, scope: str | None, settings: Settings, model: Model[Detector]
) -> Scored:
    unread = Scored(channel, source, (), 0, scope)
    if len(text) > settings.max_characters:
        return unread
    detector = model.detectors[settings.scoring.head]
    try:
        tokens = detector.tokens(text)
    except TooDeeplyEncodedError:
        return unread
    return Scored(channel, source, *detector.measure(tokens), scope)


def _load(measurements: list[Scored], policy: Policy, model: Model[Detector]) -> Load:
    """Count the texts that a guard with this policy would flag and queue, without scoring them again."""
    settings_for, flagged, queued = cache(policy.settings_for), 0, 0
    for each in measurements:
        settings = settings_for(each.channel, each.source, each.scope)
        if settings.mode == "skip":
            continue
        if not each.distances:
            flagged += 1
            continue
        head, boundary, margin = settings.scoring
        distances = [(distance - boundary) / margin for distance in each.distances]
        finding = Finding(distances[0], zone_of(*distances), each.cocoten_score, ())
        outcome = apply_policy(settings, finding, model.detectors[head].cocoten_threshold)
        flagged += outcome.action is not Action.ALLOW
        queued += outcome.for_review
    return Load(len(measurements), flagged, queued)
