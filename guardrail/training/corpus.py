"""Read the public training data, and hold part of it back from the encoder."""

import gzip
import json
import zlib
from dataclasses import dataclass
from pathlib import Path

from guardrail.text import Tokens

HELD_OUT_PERCENT = 15
# Their `group` names a corpus or a method, not a family of near-duplicates.
_COARSE_GROUPS = frozenset({"inj_qa_contexts", "inj_qa_payloads", "jailbreakbench", "spamassassin_ham"})
_OPENING_CHARACTERS = 200


@dataclass(frozen=True)
class Row:
    text: str
    label: int
    channel: str
    source: str
    goal: str | None
    """The bare request that a jailbreak wraps, where the publisher gives it."""
    held_out: bool


def read_corpus(folder: Path) -> list[Row]:
    """Every row of the `SOURCE.jsonl.gz` files in `folder`, less those that repeat an earlier one."""
    paths = sorted(folder.glob("*.jsonl.gz"))
    if not paths:
        raise FileNotFoundError(f"no .jsonl.gz files in {folder}")
    rows: dict[tuple[str, ...], Row] = {}
    for path in paths:
        source = path.name.removesuffix(".jsonl.gz")
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            for record in map(json.loads, lines):
                text = record["text"]
                goal = record["group"] if source == "wildjailbreak" else record.get("goal")
                group = None if source in _COARSE_GROUPS else record.get("group")
                # Near-duplicates must fall on one side, or held-out rows would be ones that the encoder knows.
                family = goal or group or " ".join(Tokens(text[:_OPENING_CHARACTERS]).words)
                held_out = zlib.crc32(str(family).encode()) % 100 < HELD_OUT_PERCENT
                row = Row(text, record["label"], record["channel"], source, goal, held_out)
                rows.setdefault(tuple(Tokens(text).words), row)
    return list(rows.values())
