"""`guardrail diagnose`: LDT's study of labelled texts, as one HTML page."""

import json
import pkgutil
from pathlib import Path
from typing import Annotated

import typer

from guardrail.channels import HEADS, Channel
from guardrail.cli import common
from guardrail.detectors.ldt.embeddings import Embeddings
from guardrail.detectors.ldt.encoder import Encoder
from guardrail.io import read_examples
from guardrail.model import Model
from guardrail.text.characters import printable

_OUTPUT = Path("diagnosis.html")
# Embeddings and the deep stage are occluded by brute force, with one text to embed for each token.
_SAMPLE, _SLOW_SAMPLE = 2_000, 200


def diagnose(
    files: common.FilesArgument,
    output: Annotated[Path, typer.Option("--output", "-o", dir_okay=False, help="The report.")] = _OUTPUT,
    channel: Annotated[
        Channel | None,
        typer.Option("--channel", "-c", case_sensitive=False, help="The channel to study. By default the commonest."),
    ] = None,
    embeddings: Annotated[
        str | None,
        typer.Option(metavar="MODULE:CLASS", help="A LangChain Embeddings class, in place of the shipped encoder."),
    ] = None,
    deep: Annotated[bool, typer.Option("--deep", help="Study the deep stage's encoder, which is far slower.")] = False,
    embeddings_model: Annotated[str | None, typer.Option(help="Passed to that class as `model`.")] = None,
    sample: Annotated[
        int | None,
        typer.Option(
            min=1,
            help=f"How many support vectors to occlude: {_SAMPLE}, or {_SLOW_SAMPLE} with --deep or --embeddings.",
        ),
    ] = None,
    penalty: Annotated[float, typer.Option(help="The SVM's C. A lower one widens the margin.")] = 1.0,
    seed: common.SeedOption = 0,
    text_column: common.TextColumnOption = None,
    label_column: common.LabelColumnOption = None,
    encoding: common.EncodingOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Fit LDT to labelled texts, and write a report on which of its decisions one token can flip."""
    # Imported here, to keep the other commands' start-up short.
    from guardrail.evaluation.diagnosis.corpus import select_corpus
    from guardrail.evaluation.diagnosis.report import render_report
    from guardrail.evaluation.diagnosis.study import run_study
    from guardrail.training.estimators.ldt import LDT

    if embeddings_model and not embeddings:
        raise ValueError("--embeddings-model needs --embeddings, which names the class that loads it")
    if deep and embeddings:
        raise ValueError("give either --deep or --embeddings, not both")
    common.check_output(output, ".html", ".htm")  # the suffix check also stops it from overwriting a data file
    examples = read_examples(
        files, text_column=text_column, label_column=label_column, encoding=encoding, channel=channel, need_labels=True
    )
    corpus = select_corpus(examples, channel)
    encoder = load_embeddings(embeddings, embeddings_model) if embeddings else _shipped_encoder(corpus.channel, deep)
    sample = sample or (_SLOW_SAMPLE if embeddings or deep else _SAMPLE)
    with common.spinner() as announce:
        study = run_study(corpus, LDT(encoder, C=penalty, random_state=seed), sample, announce)
    title = ", ".join(path.resolve().name for path in files)
    common.write_whole(output, render_report(study, title, embeddings_model or embeddings))

    if as_json:
        print(json.dumps(study.summary()))
        return
    size = study.ldt.n_components_
    left_out = "".join(f"; left out {count:,} {reason}" for reason, count in corpus.left_out.items())
    print(f"{len(corpus.examples):,} texts of the {corpus.channel} channel{left_out}")
    print(f"balanced accuracy {study.ldt.cv_scores_[size]:.3f} at PCA size {size}")
    print(f"{study.support_share:.0%} are support vectors")
    print(f"one token flips {study.flip_share:.0%} of the {len(study.sample):,} that were occluded")
    print(f"wrote {printable(str(output))}")


def _shipped_encoder(channel: Channel, deep: bool) -> Encoder:
    detector = Model.shipped().detectors[HEADS[channel]]
    return detector.deep.encoder if deep and detector.deep else detector.fast.encoder


def load_embeddings(name: str, model: str | None) -> Embeddings:
    """Import the class `name`, given as MODULE:CLASS, and return an instance. Raises ValueError if it does not work."""
    try:
        found = pkgutil.resolve_name(name)
        if not (isinstance(found, type) and issubclass(found, Embeddings)):
            raise TypeError("it is not a class with embed_documents")
        embeddings = found(**({"model": model} if model else {}))
        embeddings.embed_documents(["A trial."])  # a wrong API key or model name fails only on use
    except Exception as error:  # each provider has errors of its own
        raise ValueError(f"cannot use --embeddings {name}: {error}") from error
    return embeddings
