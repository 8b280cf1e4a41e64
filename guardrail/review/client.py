"""The store client: this process's connection, its batch of unwritten cases, and its cache of the decisions.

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
from guardrail.review.decision_cache import DecisionCache
from guardrail.review.limits import Limits

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from guardrail.review import store
else:
    store = LazyModule("guardrail.review.store")  # SQLAlchemy takes longer to import than the model takes to load

logger = logging.getLogger("guardrail")

_SYNC_SECONDS = 0.5
_EXPIRY_SECONDS = 60.0
_LOCK_WAIT_SECONDS = 10.0
_BATCH_BYTES = 50_000_000
_CASE_BYTES = 4_000  # about what a case takes in memory beside its text
_CASES_PER_WRITE = 1_000  # other writers wait while these are written


class StoreClient:
    """One process's access to a store.

    Args:
        location: A path or a URL.
        limits: Apply to the cases that this client writes.
        is_default: Whether the user named no location. Such a store is created only when there is something to write.
    """

    def __init__(self, location: Path | str, limits: Limits, *, is_default: bool) -> None:
        self.cache = DecisionCache()
        self._follows_decisions = False
        self._location = location
        self._limits = limits
        self._is_default = is_default
        self._next_expiry = 0.0
        self._closed = False
        self._start()
        _CLIENTS.add(self)

    def _start(self) -> None:
        """Create the locks, the batch and the thread. A forked child calls this again, as it must not share them."""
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
        with self._locked(), self.database.transaction(writes=writes) as connection:
            yield connection

    def write_now(self, cases: list[Case], dropped: int = 0) -> "dict[str, store.admission.Admission]":
        """Commit cases and return the outcome of each, by id. `dropped` is added to the count of dropped cases."""
        with self.transaction(writes=True) as connection:
            outcomes = store.admission.admit(connection, cases, self._limits, dropped)
        self._failing = False
        return outcomes

    def write_later(self, case: Case) -> bool:
        """Add a case to the batch. Return False if it was dropped, because the queue is closed or the batch is full."""
        with self._batch_lock:
            # Appeals and samples leave half of the batch to the cases for review.
            is_for_review = case.purpose == "review"
            if self._closed or self._batch_bytes > (_BATCH_BYTES if is_for_review else _BATCH_BYTES / 2):
                self._dropped += is_for_review
                return False
            self.batch.append(case)
            self._batch_bytes += len(case.text) + _CASE_BYTES
        # A forked worker ends without running `atexit`. Every worker has imported this module, so we need not.
        if not self._flushes_at_worker_exit and (util := sys.modules.get("multiprocessing.util")):
            self._flushes_at_worker_exit = True
            util.Finalize(None, self.sync, exitpriority=0)
        return True

    def flush(self) -> None:
        # Cases that arrive meanwhile wait for the next flush. Otherwise, under load, this one would never end.
        for _ in range(0, len(self.batch), _CASES_PER_WRITE):
            with self._locked():
                # The cases stay in the batch until they are written, so a failure loses none.
                if written := self.batch[:_CASES_PER_WRITE]:
                    self.write_now(written, dropped := self._dropped)
                    with self._batch_lock:
                        del self.batch[: len(written)]
                        self._batch_bytes -= sum(len(case.text) + _CASE_BYTES for case in written)
                        self._dropped -= dropped

    def follow_decisions(self) -> None:
        self._follows_decisions = True
        self.sync()

    def read_decisions(self) -> None:
        """Bring the cache up to date with the store."""
        if not self._follows_decisions:
            return
        with self.transaction() as connection:
            store_id, number = store.decisions.log_position(connection)
            is_current = store_id == self.cache.store_id
            if is_current and number < self.cache.last_number:
                self.database.report_loss("has lost decisions")
                is_current = False
            # After a purge, or in a new store, checks use the old cache until the new one is complete.
            cache = self.cache if is_current else DecisionCache(store_id)
            if number > (last := cache.last_number):
                changed = store.decisions.labels_after(connection, last)
                cache.update(changed, store.decisions.examples_after(connection, last))
                cache.last_number = number
            if not is_current:
                cache.reuse(self.cache)
                self.cache = cache

    def expire(self) -> None:
        while True:
            with self.transaction() as connection:
                if not store.removal.any_expired(connection):
                    return
            with self.transaction(writes=True) as connection:
                store.removal.expire_some(connection)

    def sync(self) -> None:
        """Read new decisions, write the batch and delete expired cases. Log a failure; the next call retries."""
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
                self.log_failure(error)

    def log_failure(self, error: QueueError) -> None:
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
                self.log_failure(error)
            self._closed = True
            self._disconnect()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        if not self._store_lock.acquire(timeout=_LOCK_WAIT_SECONDS):
            raise QueueError(f"the review queue at {self.database.backend.name} is too busy to answer")
        try:
            if self._closed:
                raise QueueError(f"the review queue at {self.database.backend.name} has been closed")
            yield
        finally:
            self._store_lock.release()

    def _exists(self) -> bool:
        """Return whether the store exists or once did. The decisions of a deleted store must not stay in force."""
        is_known = not self._is_default or self.cache.store_id is not None
        return is_known or os.path.exists(self._location)  # noqa: PTH110 (Path.exists can raise)

    def _keep_in_sync(self) -> None:
        while not self._stopping.wait(_SYNC_SECONDS):
            self.sync()

    def _disconnect(self) -> None:
        if "database" in vars(self):
            self.database.close()


_CLIENTS: weakref.WeakSet[StoreClient] = weakref.WeakSet()
_FORKING: list[StoreClient] = []
_FORK_LOCK = threading.Lock()


def _before_fork() -> None:
    """Close every connection. One that crosses a fork can corrupt a SQLite file or a PostgreSQL session."""
    _FORK_LOCK.acquire()
    _FORKING.extend(_CLIENTS)
    for client in _FORKING:
        client._store_lock.acquire()
        client._disconnect()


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
