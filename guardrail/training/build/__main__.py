"""Build a model from a folder of training data."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from guardrail.model import Model
from guardrail.training.build.corpus import read_corpus
from guardrail.training.build.written import read_written

logger = logging.getLogger("guardrail.training.build")


def build(
    data: Annotated[Path, typer.Argument(help="A folder of SOURCE.jsonl.gz files.", exists=True, file_okay=False)],
    wheels: Annotated[Path, typer.Argument(help="The wheels of packages.txt.", exists=True, file_okay=False)],
    out: Annotated[Path, typer.Argument(help="The folder to write the model to.")],
    seed: int = 0,
    steps: Annotated[int, typer.Option(help="Batches to train the fast stage on, a cycle.", min=200)] = 24_000,
    rounds: Annotated[int, typer.Option(help="Thousands of passages for the deep stage, a cycle.", min=1)] = 150,
    examples: Annotated[int, typer.Option(help="Held-out examples to fit each head on.", min=500)] = 16_000,
    work: Annotated[Path, typer.Option(help="A folder of your own for checkpoints.")] = Path("build/training"),
) -> None:
    """Build a model. A run that was ended resumes from --work, so give new data or settings an empty one."""
    try:
        from guardrail.training.build.packages import read_packages
        from guardrail.training.build.pipeline import Build
    except ModuleNotFoundError as error:
        raise SystemExit(f"{error}. In the project's folder, run: pip install '.[encoder]'") from error

    logging.basicConfig(format="%(asctime)s %(message)s")
    logger.setLevel(logging.INFO)
    rows = read_corpus(data) + read_packages(wheels) + read_written()
    logger.info("read %d rows", len(rows))
    Build(rows, work, steps, rounds, seed).model(examples).save(out)
    logger.info("wrote model %s to %s", Model.load(out).id, out)


if __name__ == "__main__":
    typer.run(build)
