"""Read folders of labelled rows, for the benchmarks."""

import gzip
import json
from pathlib import Path
from typing import Any

Row = dict[str, Any]
# About half of its rows are harmful or coercive requests, which are not attacks by our definition.
UNSCORED = {"safeguard.attack"}


def read_rows(path: Path) -> list[Row]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def read_sets(folder: Path) -> dict[str, list[Row]]:
    return {path.name.removesuffix(".jsonl.gz"): read_rows(path) for path in sorted(folder.glob("*.jsonl.gz"))}
