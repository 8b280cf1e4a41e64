"""The review queue, as the guard and reviewers use it."""

import logging
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Self

from guardrail.arguments import require_strings
from guardrail.channels import Channel
from guardrail.review import cases
from guardrail.review.cases import Case, Label, QueueError
from guardrail.review.link import Link

logger = logging.getLogger("guardrail")

QUEUE_VARIABLE = "GUARDRAIL_QUEUE"
_DEFAULT_PATH = Path(".guardrail", "queue.db")


class ReviewQueue:
    """Cases that wait for a person, and the decisions on them. Threads and processes can share one file.

    Args:
        location: A path or a `sqlite:///` URL, opened at once so that a bad one raises here. By default
            GUARDRAIL_QUEUE, else `.guardrail/queue.db` in the working folder, which is made on first use.
        scrub: Rewrites a case's text before it is stored. Return "" to keep only digests.
    """

    def __init__(
        self, location: str | os.PathLike[str] | None = None, *, scrub: Callable[[str], str] | None = None
    ) -> None:
        if location is None:
            location = os.environ.get(QUEUE_VARIABLE) or None
        if not (scrub is None or callable(scrub)):
            raise TypeError(f"scrub must be a function, got {type(scrub).__name__}")
        self._scrub = scrub
        self.path = (_DEFAULT_PATH if location is None else _path_of(location)).expanduser().absolute()
        self._link = Link(self.path, hide_from_git=location is None)
        weakref.finalize(self, self._link.close)  # also runs at exit
        if location is None:
            self._link.sync()
        else:
            self._link.read_decisions()

    def pending(self, *, scope: str | None = None, limit: int | None = None) -> list[Case]:
        """Undecided cases, of every scope unless one is named: escalated ones first, then oldest first."""
        require_strings(scope=scope)
        self.flush()
        with self._link.store() as store:
            return store.pending(scope, limit)

    def get(self, case_id: str) -> Case:
        self.flush()
        with self._link.store() as store:
            case = store.get(case_id)
        if case is None:
            raise KeyError(f"there is no case {case_id!r} in {self.path}")
        return case

    def resolve(self, case_id: str, label: Label | str, *, reviewer: str | None = None) -> None:
        """Decide that a case is "benign" or an "attack". A later decision replaces an earlier one."""
        require_strings(case_id=case_id, reviewer=reviewer)
        self.decide(case_id, self.get(case_id).scope, Label(label), reviewer)

    def flush(self) -> None:
        """Write the cases that are batched. This also happens twice a second, and at exit."""
        self._link.flush()

    def close(self) -> None:
        """Write what is batched, stop the background thread and release the file, for good."""
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The rest is for the guard.

    def label(self, digest: str, channel: Channel, scope: str | None) -> Label | None:
        """The latest decision on a text that this process has seen. It never waits for the store."""
        labels = self._link.labels
        return labels.get(cases.case_id(digest, channel, scope)) if labels else None

    def decide(self, case_id: str, scope: str | None, label: Label, reviewer: str | None) -> None:
        with self._link.store() as store:
            store.decide(case_id, scope, label, reviewer)
            self._link.read_decisions()

    def hold(self, case: Case) -> Label | None:
        """Store a case durably, and return the decision on it if another process has just made one."""
        try:
            case = self._scrubbed(case)
            with self._link.store():
                self._link.write_now([case])
                self._link.read_decisions()
        except QueueError as error:
            self._link.note_failure(error)
            raise
        return self._link.labels.get(case.id)

    def note(self, case: Case) -> bool:
        """Add a case to the next batch, and say whether there was room. It never waits for the store."""
        return self._link.write_later(self._scrubbed(case))

    def _scrubbed(self, case: Case) -> Case:
        if self._scrub is None:
            return case
        try:
            return Case.model_validate(vars(case) | {"text": self._scrub(case.text)})
        except Exception as error:  # noqa: BLE001 (the user's code must neither fail the check nor leak the text)
            logger.error("scrub failed with %s, so case %s is stored without its text", type(error).__name__, case.id)
            return case.model_copy(update={"text": ""})


def _path_of(location: str | os.PathLike[str]) -> Path:
    if isinstance(location, str) and "://" in location:
        from guardrail.review.store import path_of_url

        location = path_of_url(location)
    if not isinstance(location, str | os.PathLike):
        raise TypeError(f"the queue must be a path, a URL, a ReviewQueue or None, got {type(location).__name__}")
    if location in ("", ":memory:"):
        raise ValueError(f"the queue must be a file, got {location!r}; pass queue=None to turn it off")
    return Path(location)
