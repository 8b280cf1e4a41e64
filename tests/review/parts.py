"""What the tests of the queue share."""

import subprocess
import sys
import time
from datetime import UTC, datetime

from guardrail import Case
from guardrail.review.cases import case_id
from guardrail.verdict import digest_of
from tests import fake_model


def start(location, program, *arguments, **options):
    """A process that runs `program` with a `guard` on the queue."""
    model = str(fake_model.folder_of(fake_model.plain()))
    header = f"import os, sys\nfrom guardrail import Guard\nguard = Guard(model={model!r}, queue={location!r})\n"
    return subprocess.Popen([sys.executable, "-W", "ignore", "-c", header + program, *arguments], **options)


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def case(text, **fields):
    """A case as the guard would hand it to the queue, with whatever scores a test needs."""
    now = fields.pop("seen", datetime.now(UTC))
    usual = {"channel": "user", "scope": None, "source": None, "subject": None, "action": "escalate"}
    scores = {"cause": "uncertain", "zone": "heuristic_override", "distance": 0.5, "cocoten_score": 0.5, "model": "m"}
    fields = usual | scores | {"text": text, "digest": digest_of(text), "first_seen": now, "last_seen": now} | fields
    return Case(id=case_id(fields["digest"], fields["channel"], fields["scope"]), **fields)


def add(queue, *cases):
    for each in cases:
        queue.note(each)
    queue.flush()
    return [each.id for each in cases]


def texts(cases):
    return [each.text for each in cases]
