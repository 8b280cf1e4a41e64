"""Build a model from a folder of training data."""

import logging
from pathlib import Path
from typing import Annotated

import typer
from joblib import Memory

from guardrail.model import Model
from guardrail.training.corpus import read_corpus
from guardrail.training.written import read_written

logger = logging.getLogger("guardrail.training")


def build(
    data: Annotated[Path, typer.Argument(help="A folder of SOURCE.jsonl.gz files.", exists=True, file_okay=False)],
    wheels: Annotated[Path, typer.Argument(help="The wheels of packages.txt.", exists=True, file_okay=False)],
    out: Annotated[Path, typer.Argument(help="The folder to write the model to.")],
    seed: int = 0,
    steps: Annotated[int, typer.Option(help="Batches to train the encoder on.", min=20)] = 18_000,
    examples: Annotated[int, typer.Option(help="Held-out examples to fit each head on.", min=500)] = 10_000,
    cache: Annotated[Path | None, typer.Option(help="A folder of your own that keeps the word vectors.")] = None,
) -> None:
    try:
        from guardrail.training.build import build_model
        from guardrail.training.packages import read_packages
        from guardrail.training.teacher import distil_vocabulary
    except ModuleNotFoundError as error:
        raise SystemExit(f"{error}. In the project's folder, run: pip install '.[encoder]'") from error

    logging.basicConfig(format="%(asctime)s %(message)s")
    logger.setLevel(logging.INFO)
    public = read_corpus(data)
    rows = public + read_packages(wheels) + read_written()
    logger.info("read %d rows; distilling word vectors", len(rows))
    vocabulary = Memory(cache, verbose=0).cache(distil_vocabulary)([row.text for row in public], seed)
    build_model(rows, vocabulary, steps, examples, seed).save(out)
    logger.info("wrote model %s to %s", Model.load(out).id, out)


if __name__ == "__main__":
    typer.run(build)
