"""Refit the heads of a model on their samples."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from guardrail.channels import Head
from guardrail.detectors.cascade import Cascade
from guardrail.model import Model
from guardrail.training.finetune.guesses import guess_sides
from guardrail.training.finetune.hyperplane import AnchoredHyperplane
from guardrail.training.finetune.lessons import ATTACK, BENIGN, NO_SIDE, Lesson, read_lesson, weighted
from guardrail.training.finetune.memory import Memory, Retention
from guardrail.training.finetune.points import with_points
from guardrail.training.finetune.sample import Sample
from guardrail.training.finetune.shortcuts import without_shortcuts
from guardrail.training.finetune.stages import Stages
from guardrail.training.finetune.trial import FOLDS, Trial, cross_validate
from guardrail.training.finetune.widening import narrow, widen
from guardrail.verdict import Label

Track = Callable[[Sequence[tuple[str, int]], str], Iterable[tuple[str, int]]]
_SIDES = {Label.ATTACK: ATTACK, Label.BENIGN: BENIGN}


class Report(NamedTuple):
    """What happened to one head."""

    head: Head
    guessed_attacks: int | None
    """Among the unlabelled texts. None when they were not used."""
    retention: Retention
    trial: Trial | None
    refusal: str | None
    """Why the old head was kept, or None when it was replaced."""


def refit(
    model: Model[Cascade],
    samples: Mapping[Head, Sample],
    *,
    only_if_better: bool = False,
    unlearn_shortcuts: bool = False,
    track: Track = lambda examples, _: examples,
) -> tuple[Model[Cascade], list[Report]]:
    """The model with each sampled head refitted. The others stay as they are.

    Args:
        model: The model to start from.
        samples: From `sample_by_head`.
        only_if_better: Keep an old head, unless the new one is better on held-out labels and has not forgotten.
        unlearn_shortcuts: Apply the remedy for Heuristic Bias.
        track: Is given the texts of each stage and its name, and gives the texts back, as a progress bar does.
    """
    detectors, reports = dict(model.detectors), []
    for head, sample in samples.items():
        pupil = _Pupil(head, detectors[head], unlearn_shortcuts, track)
        detector, report = pupil.learn(sample, only_if_better)
        reports.append(report)
        if not report.refusal:
            detectors[head] = detector
    return Model(detectors), reports


class _Pupil:
    """One head, ready to be fitted many times."""

    def __init__(self, head: Head, old: Cascade, unlearn_shortcuts: bool, track: Track) -> None:
        self._head = head
        self._old = replace(old, fast=widen(old.fast))
        self._old_stages = Stages(self._old.fast, old.deep)
        self._unlearn_shortcuts = unlearn_shortcuts
        self._track = track
        self._memory = Memory(head, self._old_stages, self._read)
        self._hyperplane = AnchoredHyperplane(self._old.fast, self._memory.for_fast)

    def learn(self, sample: Sample, only_if_better: bool) -> tuple[Cascade, Report]:
        examples = [(text, side) for label, side in _SIDES.items() for text in sample[label]]
        labelled = weighted(self._read(examples, "labelled texts"))
        unlabelled = self._read([(text, NO_SIDE) for text in sample[None]], "unlabelled texts")
        stages = self._fit(labelled)
        if guessed := guess_sides(stages, labelled, unlabelled):
            stages = self._fit(labelled + guessed)
        guessed_attacks = sum(lesson.side == ATTACK for lesson in guessed) if guessed else None
        retention = self._memory.examine(stages)
        trial = cross_validate(self._old_stages, self._fit, labelled) if only_if_better else None
        refusal = _refusal(trial, retention) if only_if_better else None
        detector = with_points(replace(self._old, fast=narrow(stages.fast), deep=stages.deep), labelled)
        return detector, Report(self._head, guessed_attacks, retention, trial, refusal)

    def _read(self, examples: Sequence[tuple[str, int]], what: str) -> list[Lesson]:
        tracked = self._track(examples, f"{self._head} head: {what}")
        return [read_lesson(self._old, text, side) for text, side in tracked]

    def _fit(self, lessons: Sequence[Lesson]) -> Stages:
        fast, old_deep = self._hyperplane.fit(lessons), self._old.deep
        if self._unlearn_shortcuts:
            lessons = [*lessons, *without_shortcuts(replace(self._old, fast=fast), lessons)]
            fast = self._hyperplane.fit(lessons)
        stages = Stages(fast, old_deep)
        if old_deep is None or not (remembered := stages.past_gate(self._memory.for_deep)):
            return stages
        passed = stages.past_gate([lesson for lesson in lessons if lesson.weight])
        return Stages(fast, AnchoredHyperplane(old_deep, list(remembered.values())).fit(list(passed.values())))


def _refusal(trial: Trial | None, retention: Retention) -> str | None:
    if trial is None:
        return f"fewer than {FOLDS} of its decisions are unlike each other, too few to hold any out"
    if not trial.is_better:
        return "the new one is not clearly better on held-out decisions"
    return "the new one forgets too much of what the old one knew" if retention.forgot else None
