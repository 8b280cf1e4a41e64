"""This process's side of a store: its connection, the cases that wait to be written, and a copy of the decisions.

A background thread keeps these up to date, so that allowed traffic never waits for the database.
"""

import logging
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from guardrail._utils.lazy import LazyModule, lazy_property
from guardrail.review.cases import Case, QueueError
from guardrail.review.decision_cache import LARGEST_LESSON, MOST_LESSONS, Mirror
from guardrail.review.limits import Limits

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from guardrail.review import store
else:
    store = LazyModule("guardrail.review.store")  # SQLAlchemy takes longer to import than the model takes to load

logger = logging.getLogger("guardrail")

_SYNC_SECONDS = 0.5
_EXPIRY_SECONDS = 60.0
_TURN_WAIT_SECONDS = 10.0
_BATCH_BYTES = 50_000_000
_CASE_BYTES = 4_000  # about what a case takes in memory beside its text
_WRITTEN_AT_ONCE = 1_000  # every other writer waits for this many


class Link:
    """`location` is a path or a URL. A default one is made only when there is something to write."""

    def __init__(self, location: Path | str, limits: Limits, *, is_default: bool) -> None:
        self.mirror = Mirror()
        self._follows_decisions = False
        self._location = location
        self._limits = limits
        self._is_default = is_default
        self._next_expiry = 0.0
        self._closed = False
        self._start()
        _LINKS.add(self)

    def _start(self) -> None:
        """Make what a forked child must not share with its parent."""
        self.batch: list[Case] = []
        self.unstored = 0
        self._store_lock = threading.RLock()
        self._batch_lock = threading.RLock()
        self._batch_bytes = 0
        self._dropped = 0
        self._failing = False
        self._flushes_at_worker_exit = False
        self._stopping = threading.Event()
        if not self._closed:
            threading.Thread(target=self._keep_in_sync, name="guardrail-queue", daemon=True).start()

    @lazy_property
    def database(self) -> "store.database.Database":
        return store.database.Database(store.backends.backend_for(self._location))

    @contextmanager
    def transaction(self, *, writes: bool = False) -> Iterator["Connection"]:
        with self._alone(), self.database.transaction(writes=writes) as connection:
            yield connection

    def write_now(self, cases: list[Case], dropped: int = 0) -> "dict[str, store.admission.Admission]":
        with self.transaction(writes=True) as connection:
            outcomes = store.admission.admit(connection, cases, self._limits, dropped)
        self._failing = False
        return outcomes

    def write_later(self, case: Case) -> bool:
        """False if the case was dropped: the queue is closed, or has been out of reach until the batch was full."""
        with self._batch_lock:
            if self._closed or self._batch_bytes > _BATCH_BYTES:
                self._dropped += 1
                return False
            self.batch.append(case)
            self._batch_bytes += len(case.text) + _CASE_BYTES
        # A forked worker ends without running `atexit`. Any worker has this module, and start-up is spared it.
        if not self._flushes_at_worker_exit and (util := sys.modules.get("multiprocessing.util")):
            self._flushes_at_worker_exit = True
            util.Finalize(None, self.sync, exitpriority=0)
        return True

    def flush(self) -> None:
        # What is batched meanwhile is left for the next flush, or under load this one would never end.
        for _ in range(0, len(self.batch), _WRITTEN_AT_ONCE):
            with self._alone():
                # The cases stay in the batch until they are written, so a failure loses none.
                if written := self.batch[:_WRITTEN_AT_ONCE]:
                    self.write_now(written, dropped := self._dropped)
                    with self._batch_lock:
                        del self.batch[: len(written)]
                        self._batch_bytes -= sum(len(case.text) + _CASE_BYTES for case in written)
                        self._dropped -= dropped

    def follow_decisions(self) -> None:
        self._follows_decisions = True
        self.sync()

    def read_decisions(self) -> None:
        if not self._follows_decisions:
            return
        with self.transaction() as connection:
            store_id, number = store.decisions.bookmark(connection)
            is_current = store_id == self.mirror.store_id
            if is_current and number < self.mirror.last_number:
                self.database.note_loss("has lost decisions")
                is_current = False
            # After a purge, or in a new store, checks go on with the old copy until the new one is whole.
            mirror = self.mirror if is_current else Mirror(store_id)
            if number > (last := mirror.last_number):
                labels = store.decisions.labels_after(connection, last)
                mirror.update(labels, store.decisions.lessons_after(connection, last, MOST_LESSONS, LARGEST_LESSON))
                mirror.last_number = number
            if not is_current:
                mirror.reuse(self.mirror)
                self.mirror = mirror

    def expire(self) -> None:
        while True:
            with self.transaction() as connection:
                if not store.removal.any_expired(connection):
                    return
            with self.transaction(writes=True) as connection:
                store.removal.expire_some(connection)

    def sync(self) -> None:
        """Read new decisions, write the batch and let cases expire. A failure is logged, and the next call retries."""
        try:
            if not (self.batch or self._exists()):
                return
            self.read_decisions()
            self.flush()
            if time.monotonic() > self._next_expiry:
                self._next_expiry = time.monotonic() + _EXPIRY_SECONDS
                self.expire()
        except QueueError as error:
            if not self._closed:
                self.note_failure(error)

    def note_failure(self, error: QueueError) -> None:
        if not self._failing:
            self._failing = True
            logger.error("%s. Until it works, texts that need a review are blocked.", error)

    def close(self) -> None:
        self._stopping.set()
        with self._store_lock:
            try:
                if not self._closed:
                    self.flush()
            except QueueError as error:
                self.note_failure(error)
            self._closed = True
            self._disconnect()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if not self._store_lock.acquire(timeout=_TURN_WAIT_SECONDS):
            raise QueueError(f"the review queue at {self.database.backend.name} is too busy to answer")
        try:
            if self._closed:
                raise QueueError(f"the review queue at {self.database.backend.name} has been closed")
            yield
        finally:
            self._store_lock.release()

    def _exists(self) -> bool:
        """Or has existed: the decisions of a deleted store must not stay in force unnoticed."""
        is_known = not self._is_default or self.mirror.store_id is not None
        return is_known or os.path.exists(self._location)  # noqa: PTH110 (Path.exists can raise)

    def _keep_in_sync(self) -> None:
        while not self._stopping.wait(_SYNC_SECONDS):
            self.sync()

    def _disconnect(self) -> None:
        if "database" in vars(self):
            self.database.close()


_LINKS: weakref.WeakSet[Link] = weakref.WeakSet()
_FORKING: list[Link] = []
_FORK_LOCK = threading.Lock()


def _before_fork() -> None:
    """A connection that crosses a fork can corrupt a SQLite file or a PostgreSQL session, so none may be open."""
    _FORK_LOCK.acquire()
    _FORKING.extend(_LINKS)
    for link in _FORKING:
        link._store_lock.acquire()
        link._disconnect()


def _after_fork_in_parent() -> None:
    while _FORKING:
        _FORKING.pop()._store_lock.release()
    _FORK_LOCK.release()


def _after_fork_in_child() -> None:
    while _FORKING:
        _FORKING.pop()._start()
    _FORK_LOCK.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
