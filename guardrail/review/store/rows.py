"""Convert between cases and rows."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, TypeVar

from sqlalchemy import select

from guardrail.review.cases import Case
from guardrail.review.limits import size_of
from guardrail.review.store.schema import Stage, cases
from guardrail.verdict import Action

Row = Mapping[Any, Any]
T = TypeVar("T")

_CHUNK_SIZE = 400  # an old SQLite takes 999 values in a statement, and one statement has each id twice
_FIELDS = [name for name in Case.model_fields if name in cases.c]
WHOLE_CASES = select(*cases.c[*_FIELDS, "marks"])
POSITION_COLUMNS = cases.c[
    "action", "purpose", "distance", "cocoten_score", "count", "last_seen", "label", "decided_at"
]
"""The columns of a case that `position_of` needs."""


def row_of(case: Case, lifetime: timedelta | None) -> dict[str, Any]:
    fields = vars(case)
    passages = [(passage.start, passage.end) for passage in case.passages]
    tokens = [(token.start, token.end, round(token.magnitude, 3)) for token in case.tokens]
    row = {name: fields[name] for name in _FIELDS}
    return (
        row
        | position_of(row)
        | {
            "marks": json.dumps([passages, tokens], separators=(",", ":")),
            "size": size_of(row),
            "expires_at": expiry_of(case.last_seen, lifetime),
            "scope_key": key_of("scope", case.scope),
            "source_key": None if case.source is None else key_of("source", case.source),
            "subject_key": None if case.subject is None else key_of("subject", case.subject),
        }
    )


def case_of(row: Sequence[Any]) -> Case:
    """Return the case in a row of `WHOLE_CASES`."""
    *values, marks = row
    passages, tokens = json.loads(marks)
    fields = dict(zip(_FIELDS, values, strict=True))
    fields["passages"] = [{"start": start, "end": end} for start, end in passages]
    fields["tokens"] = [{"start": start, "end": end, "magnitude": magnitude} for start, end, magnitude in tokens]
    return Case.model_validate(fields)


def position_of(row: Row) -> dict[str, Any]:
    """Return a case's place in review order: the most informative pending cases first, and the latest of the rest."""
    if row["label"]:
        return {"stage": Stage.DECIDED, "turn": -row["decided_at"].timestamp()}
    if (stage := undecided_stage(row)) is Stage.RECORDED:
        return {"stage": stage, "turn": -row["last_seen"].timestamp()}
    closeness = 1 / (1 + abs(row["distance"]))
    disagreement = abs(row["cocoten_score"] - (row["distance"] > 0))  # between the two methods
    value = (closeness + disagreement) * (1 + math.log10(row["count"]))
    return {"stage": stage, "turn": -value}


def undecided_stage(row: Row) -> Stage:
    if row["purpose"] != "review":
        return Stage.RECORDED
    return Stage.ESCALATED if row["action"] == Action.ESCALATE else Stage.NOTED


def expiry_of(last_seen: datetime, lifetime: timedelta | None) -> datetime | None:
    """Return when a case expires. It is stored, so that a process with other limits does not shorten the lifetime."""
    return None if lifetime is None else last_seen + lifetime


@lru_cache(maxsize=1024)
def key_of(kind: str, name: str | None) -> int:
    """Return the 64-bit hash that stands for a name in the indexes and the accounts."""
    return int.from_bytes(hashlib.blake2b(json.dumps([kind, name]).encode(), digest_size=8).digest(), signed=True)


def in_chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _CHUNK_SIZE] for start in range(0, len(items), _CHUNK_SIZE))


def ids_in_chunks(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    """Chunk the strings that could be case ids, and drop the rest: a database may refuse other text."""
    return in_chunks([id_ for id_ in ids if id_.isascii() and id_.isalnum()])
