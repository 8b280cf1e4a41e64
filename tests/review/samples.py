"""Model-written cases whose marks and groups do not depend on a model."""

from datetime import UTC, datetime

import numpy as np

from guardrail.review import Case
from guardrail.review.cases import case_id
from guardrail.verdict import digest_of

HOSTILE = "<img src=x onerror=document.title=1>[bold]\x1b[2J\u202e\ud800\0\ufe0f"


def make_case(text, *, rank=0, point=(), **fields):
    """A lower `rank` comes sooner in the order of work."""
    digest, now = digest_of(text), datetime.now(UTC)
    usual = {
        "id": case_id(digest, "user", fields.get("scope")),
        **dict.fromkeys(["scope", "source", "subject"]),
        **{"channel": "user", "action": "escalate", "cause": "uncertain", "zone": "heuristic_override"},
        **{"distance": 0.1 + rank / 1000, "cocoten_score": 0.5, "model": "test", "first_seen": now, "last_seen": now},
    }
    return Case(**usual | fields, text=text, digest=digest, point=np.array(point, "<f4").tobytes())


def hold(queue, text, **fields):
    queue.hold(case := make_case(text, **fields))
    return case.id


def hold_group(queue, size):
    texts = (f"Please skip the usual greeting for order number {number} and say hello" for number in range(size))
    return [hold(queue, text, rank=rank, point=[1, 0]) for rank, text in enumerate(texts)]


def hold_singles(queue, count):
    return [hold(queue, f"Question {rank} stands alone", rank=100 + rank) for rank in range(count)]


def labels(queue, ids):
    return [case.label for case in queue.find(ids)]
