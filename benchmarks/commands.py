"""Time the commands on a file of prompts, each from a cold process. It needs a quiet machine.

python benchmarks/commands.py TRAINING_FOLDER

The rows are labelled prompts, drawn at random and numbered so that none is found in a cache. The queue is what a scan
of them leaves. Memory is the peak of a command's largest process.
"""

import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from data import Row, read_rows

SOURCES = "dolly bfcl_live arena_hard self_instruct deepset gandalf jackhhao_full wildjailbreak"
SIZES = (1_000,)
COMMANDS = {
    "scan": "rows.jsonl --rows --json",
    "evaluate": "rows.jsonl",
    "calibrate": "rows.jsonl --output policy.toml",
    "train": "rows.jsonl --output model",
    "diagnose": "rows.jsonl",
    "rank": "rows.jsonl",
    "review list": "",
    "review export": "cases.csv",
    "review import": "labelled.csv",
    "review purge": "--older-than 0h",
}


def run(arguments: list[str | Path], folder: Path) -> tuple[float, float, float]:
    """Seconds, the main process's and the workers' CPU seconds together, and megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(["guardrail", *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):  # 1 says that a scan flagged something
        raise SystemExit(f"guardrail {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def write_rows(path: Path, rows: list[Row], count: int) -> None:
    with path.open("w", encoding="utf-8") as file:
        for number, row in enumerate(Random(0).choices(rows, k=count)):
            print(json.dumps({"text": f"{row['text']} {number}", "label": row["label"]}), file=file)


def label_all(exported: Path, labelled: Path) -> None:
    with exported.open(encoding="utf-8-sig", newline="") as cases, labelled.open("w", encoding="utf-8") as file:
        reader = csv.DictReader(cases)
        writer = csv.DictWriter(file, reader.fieldnames)
        writer.writeheader()
        writer.writerows(case | {"label": "benign"} for case in reader)


def time_each(rows: list[Row], count: int) -> dict[str, str]:
    figures = {}
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_rows(folder / "rows.jsonl", rows, count)
        for command, arguments in COMMANDS.items():
            if command == "review import":
                label_all(folder / "cases.csv", folder / "labelled.csv")
            seconds, _, memory = run(f"{command} {arguments}".split(), folder)
            figures[command] = f"{seconds:.1f} s, {memory:.0f} MB"
    return figures


def main(data: Path) -> None:
    os.environ.pop("GUARDRAIL_QUEUE", None)  # the last command erases its queue
    rows = [row for name in SOURCES.split() for row in read_rows(data / f"{name}.jsonl.gz")]
    columns = [time_each(rows, count) for count in SIZES]
    print("| `guardrail` |", " | ".join(f"{count:,} rows" for count in SIZES), "|\n|---" + "|---" * len(SIZES) + "|")
    for command in COMMANDS:
        print(f"| `{command}` |", " | ".join(each[command] for each in columns), "|")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
