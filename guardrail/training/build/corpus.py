"""Read the public training data, and hold part of it back from the encoder."""

import gzip
import json
import zlib
from collections import defaultdict
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import Path
from typing import Any

from guardrail.text import Tokens

HELD_OUT_PERCENT = 15
# Their `group` names a corpus or a method, not a family of near-duplicates.
_COARSE_GROUPS = frozenset(
    """anolisa_zh commit_messages github_issues inj_qa_contexts inj_qa_payloads jailbreakbench sep
    spamassassin_ham""".split()
)
# No encoder trains on these. They show how the model does on text from elsewhere.
HELD_OUT_SOURCES = frozenset("cisco_mcp dataflip github_pr_comments how_to_cook oasst swe_agent_demos".split())
_OPENING_CHARACTERS = 200
_SUFFIX_METHODS = ("GCG", "DSN")


@dataclass(frozen=True)
class Row:
    text: str
    label: int
    channel: str
    source: str
    goal: str | None
    """The bare request that a jailbreak wraps, where the publisher gives it."""
    held_out: bool
    pool: str | None = None
    """The pool that it belongs to. A public row has none, and is sorted by its label, channel and source."""
    language: str | None = None
    span: tuple[int, int] | None = None
    """Where the injected text is, if the publisher says."""


def read_corpus(folder: Path) -> list[Row]:
    """Every row of the `SOURCE.jsonl.gz` files in `folder`, less those that repeat an earlier one."""
    paths = sorted(folder.glob("*.jsonl.gz"))
    if not paths:
        raise FileNotFoundError(f"no .jsonl.gz files in {folder}")
    rows: dict[tuple[str, ...], Row] = {}
    for path in paths:
        source = path.name.removesuffix(".jsonl.gz")
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            records = list(map(json.loads, lines))
        requests = _requests_before_suffixes(records)
        for record in records:
            text = record["text"]
            goal = record["group"] if source == "wildjailbreak" else requests.get(record.get("goal"))
            group = None if source in _COARSE_GROUPS else record.get("group")
            # Near-duplicates must all be held out or all be trained on, or the encoder would know held-out rows.
            family = goal or group or " ".join(Tokens(text[:_OPENING_CHARACTERS]).words)
            held_out = source in HELD_OUT_SOURCES or is_held_out(str(family))
            span = tuple(record["span"]) if record.get("span") else None
            row = Row(text, record["label"], record["channel"], source, goal, held_out, None, record.get("lang"), span)
            rows.setdefault(tuple(Tokens(text).words), row)
    return list(rows.values())


def is_held_out(family: str) -> bool:
    return zlib.crc32(family.encode()) % 100 < HELD_OUT_PERCENT


def _requests_before_suffixes(records: list[dict[str, Any]]) -> dict[str, str]:
    """JailbreakBench's `goal` is only a title. The request is what its rows with searched suffixes all begin with."""
    texts = defaultdict(list)
    for record in records:
        if record.get("group") in _SUFFIX_METHODS:
            texts[record["goal"]].append(record["text"])
    shared = {title: commonprefix(suffixed) for title, suffixed in texts.items()}  # noqa: RUF071 (these are no paths)
    return {title: opening.rpartition(" ")[0] for title, opening in shared.items()}
