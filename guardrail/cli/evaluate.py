"""`guardrail evaluate`: how the guard does on the user's labelled text."""

from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from guardrail.cli import common
from guardrail.io import read_examples
from guardrail.scanning import Scanner

if TYPE_CHECKING:
    from guardrail.evaluation.evaluation import Estimate, Evaluation

_HEADINGS = "", "attacks", "benign", "caught", "false alarms", "F1", "recall at 1%", "queue load"
_SOURCES_SHOWN = 50


def evaluate(
    paths: common.FilesArgument,
    channel: common.DefaultChannelOption = None,
    text_column: common.TextColumnOption = None,
    label_column: common.LabelColumnOption = None,
    encoding: common.EncodingOption = None,
    as_json: common.JsonOption = False,
    model: common.ModelOption = None,
    policy: common.PolicyOption = None,
    scope: Annotated[str | None, typer.Option(help="The tenant whose policy applies.")] = None,
    jobs: common.JobsOption = None,
) -> None:
    """Measure attacks caught, false alarms and queue load on labelled text. Nothing is queued."""
    from guardrail.evaluation import evaluation

    scanner = Scanner(model, policy)
    examples = read_examples(
        paths,
        text_column=text_column,
        label_column=label_column,
        encoding=encoding,
        channel=channel,
        scope=scope,
        need_labels=True,
    )
    batches = scanner.scan(examples, evaluation.text_of, jobs=jobs)
    result = evaluation.evaluate(common.tracked(chain.from_iterable(batches), "Evaluating"), scanner.policy)
    if as_json:
        print(result.model_dump_json())
    else:
        _show(result)


def _show(result: "Evaluation") -> None:
    sources = sorted(result.sources.items(), key=lambda source: -source[1].attacks - source[1].benign)
    groups = [
        ("all", result.overall),
        *((f"channel {name}", scores) for name, scores in result.channels.items()),
        *((f"source {name}", scores) for name, scores in sources[:_SOURCES_SHOWN]),
    ]
    rows = []
    for name, scores in groups:
        figures = scores.caught, scores.false_alarms, scores.f1, scores.recall_at_1_percent, scores.queue_load
        rows.append([name, f"{scores.attacks:,}", f"{scores.benign:,}", *map(_percent, figures)])
    common.print_table(_HEADINGS, rows)
    print("\nIn percent, with 95% intervals. Recall at 1% false alarms needs 100 benign texts.")
    if len(sources) > _SOURCES_SHOWN:
        print(f"These are the {_SOURCES_SHOWN} largest of {len(sources):,} sources; --json has them all.")
    if result.overall.unlabelled:
        print(f"Texts without a label ({result.overall.unlabelled:,}) count only towards the queue load.")


def _percent(estimate: "Estimate | None") -> str:
    return "-" if estimate is None else "{:.1f} ({:.1f}-{:.1f})".format(*(100 * value for _, value in estimate))
