"""`guardrail train`: adapt the model to the user's files, or to the decisions in the review queue."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from guardrail.channels import Channel
from guardrail.cli import common, queue_input
from guardrail.io import read_examples
from guardrail.model import Model
from guardrail.policy import Policy
from guardrail.text.characters import printable
from guardrail.verdict import Label

if TYPE_CHECKING:
    from guardrail.training.finetune import Report, Sample

_EXIT_KEPT = 1


def train(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for the new model: a new one, or --model's.")
    ],
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE|FOLDER]...", help="Two benign labels are enough; the rest can have none."),
    ] = None,
    from_queue: Annotated[
        bool, typer.Option("--from-queue", help="Learn from review decisions. Exit 1 if that gives no better model.")
    ] = False,
    benign: Annotated[bool, typer.Option("--benign", help="Take rows and files without a label as benign.")] = False,
    queue: common.QueueOption = None,
    scope: queue_input.ScopesOption = None,
    unscoped: queue_input.UnscopedOption = False,
    all_scopes: queue_input.AllScopesOption = False,
    channel: common.DefaultChannelOption = None,
    text_column: common.TextColumnOption = None,
    label_column: common.LabelColumnOption = None,
    encoding: common.EncodingOption = None,
    model: Annotated[Path | None, typer.Option(help="The model to start from. By default the shipped one.")] = None,
    policy: Annotated[Path | None, typer.Option(help="Your policy file, if it lets a source give orders.")] = None,
    unlearn_shortcuts: Annotated[
        bool, typer.Option("--unlearn-shortcuts", help="Also train on each text without a token that flips it.")
    ] = False,
) -> None:
    """Adapt the model to your labelled and unlabelled text, or to the decisions in the review queue."""
    from guardrail.training import finetune

    if bool(paths) == from_queue:
        raise ValueError("give either files to train on or --from-queue")
    if paths and (queue or scope or unscoped or all_scopes):
        raise ValueError("--queue, --scope, --unscoped and --all-scopes go with --from-queue, not with files")
    if benign and from_queue:
        raise ValueError("--benign goes with files, not with --from-queue")
    finetune.check_destination(output, model)
    common.require_writable(output)
    old, rules = Model.load(model) if model else Model.shipped(), Policy.load(policy) if policy else None
    if paths:
        examples = read_examples(
            paths,
            text_column=text_column,
            label_column=label_column,
            encoding=encoding,
            channel=channel,
            ask_for_labels=benign,
            need_labels=not benign,
        )
        if benign:
            examples = (example._replace(label=example.label or Label.BENIGN) for example in examples)
        samples = finetune.sample_by_head(common.tracked(examples, "Reading"), Channel.USER, rules)
    else:
        cases = queue_input.QueueInput(queue, scope, unscoped, all_scopes, channel=channel)
        samples = finetune.sample_decisions(cases.decided(), rules)
    new, reports = finetune.fine_tune(
        old,
        samples,
        only_if_better=from_queue,
        unlearn_shortcuts=unlearn_shortcuts,
        track=lambda texts, stage: common.tracked(texts, stage, lambda: len(texts)),
    )
    for report in reports:
        print("\n  ".join(_describe(report, samples[report.head])))
    if all(report.refusal for report in reports):
        print(f"Kept model {old.id}. Nothing was written.")
        raise typer.Exit(_EXIT_KEPT)
    finetune.save_atomically(new, output)
    print(f"Wrote model {Model.load(output).id} to {printable(str(output))}. Load it with Guard(model=...).")


def _describe(report: "Report", sample: "Sample") -> Iterator[str]:
    attacks, benign, unlabelled = (len(sample[label]) for label in (Label.ATTACK, Label.BENIGN, None))
    yield f"The {report.head} head, from {attacks:,} attack and {benign:,} benign labels:"
    if report.predicted_attacks is not None:
        yield f"unlabelled texts: {unlabelled:,}, of which {report.predicted_attacks:,} look like attacks"
    elif unlabelled:
        yield f"unlabelled texts: {unlabelled:,}, not used: they are too few, or the labels are of one class"
    if validation := report.validation:
        yield (
            f"held-out decisions: wrong {validation.old.wrong:,} -> {validation.new.wrong:,}, "
            f"right but unsure {validation.old.unsure:,} -> {validation.new.unsure:,}"
        )
    old, new = report.retention
    yield (
        f"built-in examples: missed {old.missed:.1%} -> {new.missed:.1%}, "
        f"false alarms {old.false_alarms:.1%} -> {new.false_alarms:.1%}"
    )
    if report.refusal:
        yield f"kept the old head: {report.refusal}"
    elif report.retention.forgot:
        yield "warning: it has forgotten some of what it knew. Check your labels, and measure it before you use it."
