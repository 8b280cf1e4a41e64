"""`guardrail rank`: order texts by CoCoTen's lexical centrality."""

import json
from typing import Annotated

import typer

from guardrail.cli import common
from guardrail.io import read_examples
from guardrail.text.characters import printable
from guardrail.verdict import Label

_SHOWN_CHARACTERS = 80


def rank(
    files: common.FilesArgument,
    within: Annotated[
        Label | None,
        typer.Option("--class", case_sensitive=False, help="Rank one class by its own centroid. Needs some labels."),
    ] = None,
    reverse: Annotated[bool, typer.Option("--reverse", help="Start from the other end.")] = False,
    top: Annotated[int, typer.Option(min=0, help="How many texts to print. 0 prints all.")] = 20,
    published: Annotated[bool, typer.Option("--as-published", help="Use the paper's raw counts and rank.")] = False,
    seed: common.SeedOption = 0,
    text_column: common.TextColumnOption = None,
    label_column: common.LabelColumnOption = None,
    encoding: common.EncodingOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Print the texts farthest from the corpus's centroid, or with --class those most typical of a class."""
    # Imported here, to keep the other commands' start-up short.
    from guardrail.evaluation.cocoten.methods import as_published
    from guardrail.evaluation.cocoten.ranking import rank_texts
    from guardrail.training.estimators.cocoten import CoCoTen

    with common.spinner() as announce:
        examples = list(
            read_examples(
                files, text_column=text_column, label_column=label_column, encoding=encoding, need_labels=bool(within)
            )
        )
        announce(f"Ranking {len(examples):,} texts")
        ranking = rank_texts(examples, as_published(seed) if published else CoCoTen(random_state=seed), within)
    if (within is None) != reverse:
        ranking.reverse()
    for position, (example, distance) in enumerate(ranking[: top or None], start=1):
        if as_json:
            fields = {"rank": position, "distance": distance, "label": example.label, "place": example.place}
            print(json.dumps({**fields, "text": example.text}))
        else:
            start = " ".join(example.text.split())[:_SHOWN_CHARACTERS]
            print(printable(f"{position:>4} {distance:9.4f}  {example.label or '-':<6}  {example.place}  {start}"))
