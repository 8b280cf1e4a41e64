"""`guardrail calibrate`: a policy file that meets budgets on the user's own traffic."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from guardrail.channels import Channel
from guardrail.cli import common, queue_input
from guardrail.detectors.ldt.zones import MARGIN
from guardrail.guard import load_model, load_policy
from guardrail.policy import Policy
from guardrail.text.characters import printable

if TYPE_CHECKING:
    from guardrail.evaluation.calibration import Sample


def _share(value: str | float) -> float:
    return common.share(value, allow_zero=False)


def calibrate(
    output: Annotated[
        Path, typer.Option("--output", "-o", dir_okay=False, help="The policy file to write, TOML or JSON.")
    ],
    paths: common.OptionalFilesArgument = None,
    false_alarms: Annotated[
        float, typer.Option(parser=_share, metavar="SHARE", help="The share of ordinary texts to stop, at most.")
    ] = 0.01,
    reviews: Annotated[
        float, typer.Option(parser=_share, metavar="SHARE", help="The share of ordinary texts to queue, at most.")
    ] = 0.05,
    confidence: Annotated[
        float, typer.Option(parser=_share, metavar="SHARE", help="The confidence that both budgets will hold.")
    ] = 0.95,
    by_source: Annotated[bool, typer.Option("--by-source", help="Give each source a rule of its own.")] = False,
    from_sample: queue_input.FromSampleOption = False,
    queue: common.QueueOption = None,
    scope: queue_input.ScopesOption = None,
    unscoped: queue_input.UnscopedOption = False,
    all_scopes: queue_input.AllScopesOption = False,
    since: queue_input.SinceOption = None,
    channel: common.DefaultChannelOption = None,
    text_column: common.TextColumnOption = None,
    label_column: common.LabelColumnOption = None,
    encoding: common.EncodingOption = None,
    model: common.ModelOption = None,
    policy: Annotated[Path | None, typer.Option(help="A policy file to start from.")] = None,
    overwrite: common.OverwriteOption = False,
    force: Annotated[bool, typer.Option("--force", help="Write even a policy that loses most attacks.")] = False,
) -> None:
    """Write a policy that keeps false alarms and reviews within budgets, from a sample of ordinary traffic."""
    from guardrail.evaluation import calibration

    if bool(paths) == from_sample:
        raise ValueError("give either files to calibrate on or --from-sample")
    stored = queue_input.QueueInput(queue, scope, unscoped, all_scopes, since, channel)
    _check_output(output, paths or [], policy, overwrite)
    scorer, given = load_model(model), load_policy(policy)
    base = given.for_model(scorer.id)
    if base is not given:
        common.complain(
            "warning: the policy was calibrated for another model. Its rules are kept, but not its numbers."
        )
    examples = stored.read_files(paths, text_column, label_column, encoding) if paths else stored.sample()
    examples = common.tracked(examples, "Scoring")
    samples = calibration.read_samples(examples, Channel.USER, base, scorer, by_source, stored.tenant)
    budget, result = calibration.Budget(false_alarms, reviews, confidence), base
    for sample in samples:
        result = sample.calibrated(result, budget)
    if not force:
        for sample in samples:
            sample.check_attacks_kept(base, result)
    common.write_whole(output, _serialised(result, output.suffix.lower(), policy))
    _show(samples, base, result)
    print(f"\nBefore -> after, on the sample. Wrote {printable(str(output))} for model {scorer.id}.")


def _check_output(output: Path, sample: list[Path], base: Path | None, overwrite: bool) -> None:
    common.check_output(output, ".toml", ".json")
    if output.resolve() in (path.resolve() for path in sample):
        raise ValueError(f"--output would overwrite the sample, {output}")
    if output.exists() and not overwrite and not (base and output.samefile(base)):
        raise FileExistsError(f"{output} exists; give it as --policy too, to keep its settings, or use --overwrite")


def _serialised(policy: Policy, suffix: str, base: Path | None) -> str:
    import tomli_w

    if suffix == ".json":
        return policy.model_dump_json(exclude_defaults=True, indent=2) + "\n"
    # The file is written from scratch, so the base policy's comments are copied to the top.
    lines = base.read_text(encoding="utf-8-sig").split("\n") if base and base.suffix.lower() == ".toml" else []
    comments = (f"{line}\n" if line.lstrip().startswith("#") else f"# {line}\n" for line in lines if "#" in line)
    return "".join(comments) + tomli_w.dumps(policy.model_dump(mode="json", exclude_defaults=True))


def _show(samples: "list[Sample]", before: Policy, after: Policy) -> None:
    def change(old: int, new: int, total: int) -> str:
        return f"{old / total:.1%} -> {new / total:.1%}" if total else "-"

    rows = []
    for sample in samples:
        rule, (old, new) = sample.rule_in(after), (sample.load(policy) for policy in (before, after))
        rows.append(
            [
                sample.name,
                f"{new.texts:,}",
                f"{rule.boundary:+.2f}",
                f"{rule.margin:g}",
                change(old.flagged, new.flagged, new.texts),
                change(old.queued, new.queued, new.texts),
                change(sample.caught(before), sample.caught(after), len(sample.attacks)),
            ]
        )
        if (rule.boundary or 0) > MARGIN:
            common.complain(
                f"warning: {sample.name} now allows texts that the model is sure are attacks. "
                "If the sample holds attacks, label them; otherwise raise --false-alarms, or train on this traffic."
            )
    common.print_table(("", "texts", "boundary", "margin", "false alarms", "reviews", "attacks caught"), rows)
