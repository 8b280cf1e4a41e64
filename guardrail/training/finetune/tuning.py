"""Fine-tune the heads of a model."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from guardrail.channels import Head
from guardrail.detectors.cascade import Cascade
from guardrail.detectors.ldt.zones import MARGIN
from guardrail.model import Model
from guardrail.training.finetune.encoding import (
    ATTACK,
    BENIGN,
    NO_SIDE,
    EncodedText,
    Stages,
    deep_vectors,
    encode,
    weighted,
    with_attack_targets,
)
from guardrail.training.finetune.hyperplane import AnchoredHyperplane, fold_pooled_features, with_pooled_features
from guardrail.training.finetune.pseudo_labels import pseudo_label
from guardrail.training.finetune.rehearsal import Rehearsal, Retention
from guardrail.training.finetune.sample import Sample
from guardrail.training.finetune.validation import FOLDS, CrossValidation, cross_validate
from guardrail.verdict import Label

Track = Callable[[Sequence[tuple[str, int]], str], Iterable[tuple[str, int]]]
_SIDES = {Label.ATTACK: ATTACK, Label.BENIGN: BENIGN}


class Report(NamedTuple):
    """What happened to one head."""

    head: Head
    predicted_attacks: int | None
    """How many unlabelled texts were pseudo-labelled as attacks. None if they were not used."""
    retention: Retention
    validation: CrossValidation | None
    refusal: str | None
    """Why the old head was kept, or None when it was replaced."""


def fine_tune(
    model: Model[Cascade],
    samples: Mapping[Head, Sample],
    *,
    only_if_better: bool = False,
    unlearn_shortcuts: bool = False,
    track: Track = lambda examples, _: examples,
) -> tuple[Model[Cascade], list[Report]]:
    """Fine-tune each head that has a sample. The others stay as they are.

    Args:
        model: The model to start from.
        samples: From `sample_by_head`.
        only_if_better: Keep an old head, unless the new one is better on held-out labels and has not forgotten.
        unlearn_shortcuts: Apply the remedy for Heuristic Bias.
        track: Wraps each list of texts that is encoded, to show progress. It is also given a description.

    Returns:
        The new model, and a report for each sampled head.
    """
    detectors, reports = dict(model.detectors), []
    for head, sample in samples.items():
        tuner = _HeadTuner(head, detectors[head], unlearn_shortcuts, track)
        detector, report = tuner.tune(sample, only_if_better)
        reports.append(report)
        if not report.refusal:
            detectors[head] = detector
    return Model(detectors), reports


class _HeadTuner:
    """Fits one head, as often as validation needs, against one rehearsal set."""

    def __init__(self, head: Head, old: Cascade, unlearn_shortcuts: bool, track: Track) -> None:
        self._head = head
        self._old = replace(old, fast=with_pooled_features(old.fast))
        self._old_stages = Stages(self._old.fast, old.deep)
        self._unlearn_shortcuts = unlearn_shortcuts
        self._track = track
        self._rehearsal = Rehearsal(head, self._old_stages, self._encode)
        self._hyperplane = AnchoredHyperplane(self._old.fast, self._rehearsal.for_fast)

    def tune(self, sample: Sample, only_if_better: bool) -> tuple[Cascade, Report]:
        texts = [(text, side) for label, side in _SIDES.items() for text in sample[label]]
        labelled = weighted(self._encode(texts, "labelled texts"))
        unlabelled = self._encode([(text, NO_SIDE) for text in sample[None]], "unlabelled texts")
        stages = self._fit(labelled)
        if predicted := pseudo_label(stages, labelled, unlabelled):
            stages = self._fit(labelled + predicted)
        predicted_attacks = sum(example.side == ATTACK for example in predicted) if predicted else None
        retention = self._rehearsal.retention(stages)
        validation = cross_validate(self._old_stages, self._fit, labelled) if only_if_better else None
        refusal = _refusal(validation, retention) if only_if_better else None
        detector = replace(self._old, fast=fold_pooled_features(stages.fast), deep=stages.deep)
        return detector, Report(self._head, predicted_attacks, retention, validation, refusal)

    def _encode(self, examples: Sequence[tuple[str, int]], what: str) -> list[EncodedText]:
        tracked = self._track(examples, f"{self._head} head: {what}")
        return [encode(self._old, text, side) for text, side in tracked]

    def _fit(self, examples: Sequence[EncodedText]) -> Stages:
        examples = with_attack_targets(examples)
        fast, old_deep = self._hyperplane.fit(examples), self._old.deep
        if self._unlearn_shortcuts:
            examples = [*examples, *shortcut_examples(replace(self._old, fast=fast), examples)]
            fast = self._hyperplane.fit(examples)
        stages = Stages(fast, old_deep)
        if old_deep is None or not (rehearsed := stages.past_gate(self._rehearsal.for_deep)):
            return stages
        passed = stages.past_gate([example for example in examples if example.weight])
        return Stages(fast, AnchoredHyperplane(old_deep, list(rehearsed.values())).fit(list(passed.values())))


def _refusal(validation: CrossValidation | None, retention: Retention) -> str | None:
    if validation is None:
        return f"fewer than {FOLDS} of its decisions are unlike each other, too few to hold any out"
    if not validation.is_better:
        return "the new one is not clearly better on held-out decisions"
    return "the new one forgets too much of what the old one knew" if retention.forgot else None


def shortcut_examples(detector: Cascade, examples: Iterable[EncodedText]) -> Iterator[EncodedText]:
    """Yield the paper's remedy for Heuristic Bias.

    For each text that is classified correctly but flips on one token, this is its deciding passage without that token.
    """
    ldt = detector.fast
    for example in examples:
        if example.words and example.side * ldt.distances(example.vectors).max() >= MARGIN:
            bounds, vectors, occlude = ldt.encoder.encode(detector.tokens(example.text, strict=False))
            occluded = occlude(highest := int(ldt.distances(vectors).argmax()))
            margins = example.side * ldt.distances(occluded)
            if margins.min() <= 0:
                token = int(np.argmin(margins))
                deep_vector = deep_vectors(detector, example.text, [bounds[highest]], token)
                yield example._replace(vectors=occluded[token, None], target=MARGIN, deep_vector=deep_vector)
