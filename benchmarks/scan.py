"""`guardrail scan` on one core and on two, and its memory as the corpus grows. It needs a quiet machine.

python benchmarks/scan.py TRAINING_FOLDER [MEGABYTES]

Times are those of the whole command, from a cold process, with the queue on. Memory is the peak of its largest process.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from commands import run
from data import read_rows

CORPORA = {
    "documents": ("document", "piarena_contexts inj_qa_contexts spamassassin_ham"),
    "prompts": ("user", "dolly bfcl_live arena_hard"),
}


def write_corpus(path: Path, texts: list[str], megabytes: float) -> int:
    """The texts over and over, each numbered so that none is found in a cache."""
    rows = written = 0
    with path.open("w", encoding="utf-8") as file:
        while written < megabytes * 1e6:
            written += file.write(json.dumps({"text": f"{texts[rows % len(texts)]} {rows}"}) + "\n")
            rows += 1
    return rows


def scan(corpus: Path, channel: str, jobs: int) -> tuple[float, float, float]:
    with TemporaryDirectory() as folder:
        options = ["--rows", "--json", "--channel", channel, "--jobs", str(jobs), "--queue", f"{folder}/queue.db"]
        return run(["scan", corpus, *options], Path(folder))


def main(data: Path, megabytes: float) -> None:
    print("| corpus | rows | cores | seconds | CPU seconds | speed-up | memory, MB |\n|---|---|---|---|---|---|---|")
    for kind, (channel, sources) in CORPORA.items():
        texts = [row["text"] for name in sources.split() for row in read_rows(data / f"{name}.jsonl.gz")]
        for size in (megabytes / 100, megabytes / 4, megabytes):
            with TemporaryDirectory() as folder:
                corpus = Path(folder, "corpus.jsonl")
                rows = write_corpus(corpus, texts, size)
                runs = {jobs: scan(corpus, channel, jobs) for jobs in (1, 2)}
            for jobs, (seconds, cpu, memory) in runs.items():
                figures = f"{seconds:.1f} | {cpu:.1f} | {runs[1][0] / seconds:.2f} | {memory:.0f}"
                print(f"| {kind}, {size:g} MB | {rows:,} | {jobs} | {figures} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else 100)
