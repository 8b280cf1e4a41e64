"""`guardrail scan`: a verdict for each file, or for each row."""

import json
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from guardrail.cli import common
from guardrail.io.corpus import Corpus, Entry
from guardrail.io.examples import text_columns
from guardrail.io.files import STANDARD_INPUT
from guardrail.review import ReviewQueue
from guardrail.scanning import Scanner, Text
from guardrail.text.characters import printable
from guardrail.verdict import Cause, Verdict


def scan(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE|FOLDER|-]...", help="Each file is one text. By default, standard input."),
    ] = None,
    channel: common.ChannelOption = None,
    as_json: common.JsonOption = False,
    rows: Annotated[bool, typer.Option("--rows", help="Screen each row of CSV, Excel, JSON and Parquet.")] = False,
    text_column: common.TextColumnOption = None,
    encoding: common.EncodingOption = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Skip files such as '*.png'. Repeat it for several."),
    ] = None,
    scope: Annotated[str | None, typer.Option(help="The tenant, for its policy and its cases.")] = None,
    model: common.ModelOption = None,
    policy: common.PolicyOption = None,
    queue: common.QueueOption = None,
    no_queue: Annotated[bool, typer.Option("--no-queue", help="Queue nothing for review.")] = False,
    jobs: common.JobsOption = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Score on this Dask cluster.")] = None,
) -> None:
    """Screen files. Exits 0 when all are allowed, 1 when one is flagged, and 2 on an error."""
    if queue and no_queue:
        raise ValueError("give either --queue or --no-queue, not both")
    files, statuses = paths or [STANDARD_INPUT], set[int]()
    columns = text_columns(text_column) if rows or text_column else None
    line_of: Callable[[Entry, Verdict], str] = _json_line if as_json else _line

    def fail(message: str) -> None:
        statuses.add(common.EXIT_ERROR)
        common.complain(f"cannot screen {printable(message)}")

    with nullcontext() if no_queue else ReviewQueue(queue) as cases:
        scanner = Scanner(model, policy, cases)
        corpus = Corpus(
            files,
            lambda path: scanner.max_characters(common.channel_of(path, channel), str(path), scope),
            fail,
            common.complain,
            columns,
            encoding,
            exclude or (),
        )
        batches = scanner.scan(
            corpus,
            lambda entry: Text(entry.text, common.channel_of(entry.path, channel), str(entry.path), scope),
            jobs=jobs,
            scheduler=scheduler,
        )
        for batch in common.tracked(batches, "Screening", corpus.count, size=len):
            print("\n".join(line_of(entry, verdict) for entry, verdict in batch), flush=True)
            for entry, verdict in batch:
                if verdict.cause is Cause.DETECTOR_ERROR:
                    fail(f"{entry.place}: {verdict.reason}")
                else:
                    statuses.add(0 if verdict.allowed else common.EXIT_FLAGGED)
    if not statuses:  # an empty or unmounted folder must not look like a clean one
        raise ValueError(f"there are no texts in {', '.join(map(str, files))}")
    raise typer.Exit(max(statuses))


def _json_line(entry: Entry, verdict: Verdict) -> str:
    row = {name: value for name, value in (("sheet", entry.sheet), ("row", entry.row)) if value is not None}
    digest = entry.digest or verdict.digest
    return json.dumps({"file": str(entry.path), **row, **verdict.model_dump(mode="json"), "digest": digest})


def _line(entry: Entry, verdict: Verdict) -> str:
    action = verdict.action if verdict.action is verdict.would_action else f"would-{verdict.would_action}"
    return f"{action:<8} {verdict.cause:<9} {verdict.zone:<20} {verdict.distance:+6.2f}  {printable(entry.place)}"
