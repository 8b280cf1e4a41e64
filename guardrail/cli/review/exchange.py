"""`guardrail review export` and `import`."""

from pathlib import Path
from typing import Annotated

import typer

from guardrail.cli import common
from guardrail.cli.review import options
from guardrail.review import Selection, exchange
from guardrail.text.characters import printable


@options.with_filters
def export_cases(
    selection: Selection,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The file to make.")],
    format: Annotated[
        exchange.Format | None,
        typer.Option(case_sensitive=False, help="By default as the suffix says: .csv or .tsv, .jsonl, or .json."),
    ] = None,
    delimiter: Annotated[
        str | None, typer.Option(help="Of a CSV. Excel expects ';' where the decimal sign is a comma.")
    ] = None,
    overwrite: common.OverwriteOption = False,
    queue: common.QueueOption = None,
) -> None:
    """Write cases for a spreadsheet, a program or Label Studio. By default, all that are pending."""
    with options.open_queue(queue) as store:
        cases = common.tracked(store.stream(selection), "Exporting", lambda: store.count(selection))
        count, files = exchange.export_cases(cases, file, format, delimiter=delimiter, overwrite=overwrite)
    print(f"wrote {count:,} {'case' if count == 1 else 'cases'}: {printable(', '.join(map(str, files)))}")


def import_labels(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CSV, Excel, JSON Lines, or Label Studio's export.")],
    reviewer: Annotated[
        str | None, typer.Option(help="Who labelled, where the file does not say. By default, your user name.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Also restore labels that were changed or undone after the export.")
    ] = False,
    queue: common.QueueOption = None,
) -> None:
    """Record the labels in an exported file, all or none."""
    with options.open_queue(queue) as store:
        try:
            imported = exchange.import_labels(store, file, reviewer=options.reviewer_or_user(reviewer), force=force)
        except exchange.BadRowsError as error:
            for line in str(error).split("\n"):
                common.complain(line)
            raise typer.Exit(common.EXIT_ERROR) from None
    print(f"recorded {imported.recorded:,} {'label' if imported.recorded == 1 else 'labels'}")
    notes = {
        "in place of an earlier decision": imported.replaced,
        "on cases that have expired, or are from another queue": imported.absent,
        "already recorded": imported.unchanged,
        "left out, as changed or undone in the queue since the export (--force records them)": imported.outdated,
        "rows with no label": imported.unlabelled,
    }
    for note, count in notes.items():
        if count:
            print(f"  {note}: {count:,}")
