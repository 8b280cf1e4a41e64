"""`guardrail compare`: two models or policies on the same texts."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from guardrail.cli import common, queue_input
from guardrail.scanning import Scanner
from guardrail.text.characters import printable

if TYPE_CHECKING:
    from guardrail.evaluation.comparison import Change, Comparison, Counts, Group

_EXIT_WORSE = 1
_SOURCES_SHOWN = 50
_HEADINGS = "texts", "old stops", "new stops", "newly stopped", "newly allowed", "now blocked", "now escalated"


def compare(
    paths: common.OptionalFilesArgument = None,
    old_model: Annotated[Path | None, typer.Option(help="The model in use. By default the shipped one.")] = None,
    old_policy: Annotated[Path | None, typer.Option(help="The policy in use. By default the built-in one.")] = None,
    new_model: Annotated[Path | None, typer.Option(help="The model to try. By default the old one.")] = None,
    new_policy: Annotated[Path | None, typer.Option(help="The policy to try. By default the old one.")] = None,
    extra_false_alarms: Annotated[
        float,
        typer.Option(parser=common.share, metavar="SHARE", help="The rise in ordinary texts stopped, at most."),
    ] = 0,
    extra_misses: Annotated[
        float, typer.Option(parser=common.share, metavar="SHARE", help="The rise in attacks allowed, at most.")
    ] = 0,
    by_source: Annotated[bool, typer.Option("--by-source", help="Hold each source to the budgets too.")] = False,
    from_queue: Annotated[bool, typer.Option("--from-queue", help="Read the queue's decided cases.")] = False,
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
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, help="How many changed texts to list.")] = 20,
    as_json: common.JsonOption = False,
    jobs: common.JobsOption = None,
) -> None:
    """Show what a new model or policy newly stops and allows. Exits 1 if it is worse by more than a budget."""
    from guardrail.evaluation import comparison

    if bool(paths) + from_queue + from_sample != 1:
        raise ValueError("give one of these: files, --from-queue or --from-sample")
    if not (new_model or new_policy):
        raise ValueError("the new guard would be the same as the old one; give --new-model or --new-policy")
    stored = queue_input.QueueInput(queue, scope, unscoped, all_scopes, since, channel)
    if paths:
        examples = stored.read_files(paths, text_column, label_column, encoding)
    else:
        examples = stored.decided() if from_queue else stored.sample()
    old, new = Scanner(old_model, old_policy), Scanner(new_model or old_model, new_policy or old_policy)
    result = comparison.compare(common.tracked(comparison.run_both(examples, old, new, jobs), "Comparing"))

    budget = comparison.Budget(extra_false_alarms, extra_misses)
    held = [("all", result.overall), *(_sources(result) if by_source else ())]
    regressions = [f"{name}: {overrun}" for name, group in held for overrun in budget.overruns(group)]
    if as_json:
        models = {"old_model": old.model.id, "new_model": new.model.id}
        print(json.dumps(models | result.model_dump(mode="json") | {"regressions": regressions}))
    else:
        print(f"Old model {old.model.id}, new model {new.model.id}. To stop a text is to block or escalate it.")
        _show(result, limit)
        print("", *[f"Over budget, {printable(each)}." for each in regressions] or ["Within the budgets."], sep="\n")
    if not result.overall.attacks.texts:
        common.complain("warning: no text is labelled as an attack, so missed attacks were not tested")
    if not result.overall.ordinary.texts:
        common.complain("warning: every text is labelled as an attack, so false alarms were not tested")
    if regressions:
        raise typer.Exit(_EXIT_WORSE)


def _sources(result: "Comparison") -> "list[tuple[str, Group]]":
    """Return the sources, those with the most changes first."""

    def changed(group: "Group") -> int:
        return sum(counts.newly_stopped + counts.newly_allowed for counts in (group.attacks, group.ordinary))

    return [(f"source {name}", group) for name, group in sorted(result.sources.items(), key=lambda s: -changed(s[1]))]


def _show(result: "Comparison", limit: int) -> None:
    channels = [(f"channel {name}", group) for name, group in result.channels.items()]
    groups = [("all", result.overall), *channels, *_sources(result)[:_SOURCES_SHOWN]]
    _show_counts("Ordinary texts", [(name, group.ordinary) for name, group in groups])
    _show_counts("Attacks", [(name, group.attacks) for name, group in groups])
    if len(result.sources) > _SOURCES_SHOWN:
        print(f"\nThese are the {_SOURCES_SHOWN} most changed of {len(result.sources):,} sources; --json has them all.")
    if shown := sorted(result.changes, key=lambda change: not change.is_worse)[:limit]:
        print(f"\nChanged texts, {len(shown):,} of {len(result.changes):,}, with new errors first:")
        print(*map(_line, shown), sep="\n")


def _show_counts(title: str, groups: "list[tuple[str, Counts]]") -> None:
    rows = [
        [
            name,
            f"{counts.texts:,}",
            *(f"{stopped:,} ({stopped / counts.texts:.1%})" for stopped in (counts.old_stopped, counts.new_stopped)),
            *(f"{changed:,}" for changed in (counts.newly_stopped, counts.newly_allowed)),
            *(f"{changed:,}" for changed in (counts.now_blocked, counts.now_escalated)),
        ]
        for name, counts in groups
        if counts.texts
    ]
    if rows:
        print()
        common.print_table((title, *_HEADINGS), rows)


def _line(change: "Change") -> str:
    source = f"  source={change.source}" if change.source else ""
    return printable(f"{change.old:<8} -> {change.new:<8}  {change.label or 'no label':<8}  {change.place}{source}")
