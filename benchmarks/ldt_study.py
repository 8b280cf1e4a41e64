"""LDT's study beside the paper's figures, and how the estimator's time grows.

    python benchmarks/ldt_study.py study FILE [--sample N] [--penalty C]... [--pictures FOLDER]
    python benchmarks/ldt_study.py scaling FOLDER

`study` runs on the shipped encoder and on frozen MiniLM, which needs langchain-huggingface and sentence-transformers.
`scaling` fits ever more of the labelled rows under FOLDER, shuffled. Times are CPU seconds.
"""

import time
from pathlib import Path
from random import Random
from typing import Annotated

import typer
from langchain_core.embeddings import Embeddings

from guardrail import LDT, Label, Zone
from guardrail.cli.diagnose import load_embeddings
from guardrail.evaluation.diagnosis import figures
from guardrail.evaluation.diagnosis.corpus import select_corpus
from guardrail.evaluation.diagnosis.study import Study, run_study
from guardrail.io import read_examples

MINILM = "langchain_huggingface:HuggingFaceEmbeddings", "sentence-transformers/all-MiniLM-L6-v2"
app = typer.Typer(add_completion=False)


class Remembered:
    """Embeds each text once, so that a second penalty costs little."""

    def __init__(self, embeddings: Embeddings) -> None:
        self.embeddings = embeddings
        self.vectors: dict[str, list[float]] = {}

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        if new := [text for text in texts if text not in self.vectors]:
            self.vectors.update(zip(new, self.embeddings.embed_documents(new), strict=True))
        return [self.vectors[text] for text in texts]


@app.command()
def study(
    file: Path,
    sample: int = 200,
    penalty: Annotated[list[float] | None, typer.Option(help="MiniLM's C. Repeat it for more rows.")] = None,
    pictures: Annotated[Path | None, typer.Option(help="Gets the plots of the last row.")] = None,
) -> None:
    corpus = select_corpus(read_examples([file]))
    minilm = Remembered(load_embeddings(*MINILM))
    runs = [("shipped", LDT(corpus.channel)), *(("MiniLM", LDT(minilm, C=C)) for C in penalty or [1.0])]
    print("encoder | C | texts | PCA size | accuracy | support vectors | occluded | flipped |", *Zone, "| seconds")
    for name, ldt in runs:
        start = time.process_time()
        result = run_study(corpus, ldt, sample)
        print(name, ldt.C, *cells(result), f"{time.process_time() - start:.1f}", sep=" | ", flush=True)
    if pictures:
        for plot in (figures.size_curve, figures.zone_map, figures.distributions):
            name = plot.__name__.replace("_", "-")
            (pictures / f"ldt-{name}.png").write_bytes(figures.draw(plot, result, "png", dpi=90))


def cells(result: Study) -> list[object]:
    ldt, count = result.ldt, len(result.sample)
    interval = " ({:.0%} to {:.0%})".format(*result.flip_interval) if result.flip_interval else ""
    return [
        len(result.corpus.examples),
        ldt.n_components_,
        f"{ldt.cv_scores_[ldt.n_components_]:.3f}",
        f"{result.support_share:.0%}",
        count,
        f"{result.flip_share:.0%}{interval}",
        *(f"{len(result.in_zone(zone)) / count:.0%}" for zone in Zone),
    ]


@app.command()
def scaling(folder: Path) -> None:
    rows = [row for row in read_examples([folder]) if row.label]
    Random(0).shuffle(rows)
    LDT().fit(["a", "b", "c", "d"], [0, 0, 1, 1])  # loads the model
    print("texts | million characters | seconds")
    for count in (500, 5_000, 50_000):
        texts, labels = [row.text for row in rows[:count]], [row.label is Label.ATTACK for row in rows[:count]]
        start = time.process_time()
        LDT().fit(texts, labels)
        print(len(texts), f"{sum(map(len, texts)) / 1e6:.1f}", f"{time.process_time() - start:.1f}", sep=" | ")


if __name__ == "__main__":
    app()
