"""`guardrail study`: the CoCoTen paper's experiments on labelled texts."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from guardrail.cli import common
from guardrail.io import read_examples


def study(
    files: common.FilesArgument,
    pictures: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="Also sweep rank and window, and draw that and t-SNE into this folder."),
    ] = None,
    draws: Annotated[int, typer.Option(min=1, help="How often the labels are drawn, in each of five folds.")] = 10,
    seed: common.SeedOption = 0,
    text_column: common.TextColumnOption = None,
    label_column: common.LabelColumnOption = None,
    encoding: common.EncodingOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Measure how CoCoTen and its baselines do with 20% down to 0.5% of the labels."""
    # Imported here, to keep the other commands' start-up short.
    from guardrail.evaluation.cocoten.study import compare, markdown_table, sweep
    from guardrail.evaluation.cocoten.trials import SHARES

    with common.spinner() as announce:
        examples = list(
            read_examples(
                files, text_column=text_column, label_column=label_column, encoding=encoding, need_labels=True
            )
        )
        if pictures:  # report a missing extra or a bad folder before the slow work
            from guardrail.evaluation.cocoten.figures import sweep_figure, tsne_figure

            pictures.mkdir(parents=True, exist_ok=True)
        results = compare(examples, draws, seed, announce)
        report: dict[str, Any] = {"shares": SHARES, "methods": results}
        if pictures:
            report["sweeps"] = sweep(examples, draws, seed, announce)
            sweep_figure(report["sweeps"]).savefig(pictures / "cocoten-sweeps.png")
            announce("t-SNE")
            tsne_figure(examples, seed).savefig(pictures / "cocoten-tsne.png")
    print(json.dumps(report, default=vars) if as_json else markdown_table(results))
