"""This process's side of a store: cases waiting to be written, and a copy of the decisions.

A background thread keeps both up to date, so that allowed traffic never waits for the database.
"""

import logging
import multiprocessing
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.util import Finalize
from pathlib import Path
from typing import TYPE_CHECKING

from guardrail.review.cases import Case, Label, QueueError

if TYPE_CHECKING:
    from guardrail.review.store import Store

logger = logging.getLogger("guardrail")

_SYNC_SECONDS = 0.5
_TURN_WAIT_SECONDS = 10.0
_BATCH_BYTES = 50_000_000
_CASE_BYTES = 2_000  # about what a case takes in memory beside its text


class Link:
    def __init__(self, path: Path, *, hide_from_git: bool) -> None:
        self.path = path
        self.labels: dict[str, Label] = {}
        self._hide_from_git = hide_from_git
        self._store: Store | None = None
        self._labels_from: str | None = None
        self._last_decision = 0
        self._closed = False
        self._start()
        _LINKS.add(self)

    def _start(self) -> None:
        """Make what a forked child must not share with its parent."""
        self._store_lock = threading.RLock()
        self._batch_lock = threading.RLock()
        self._batch: list[Case] = []
        self._batch_bytes = 0
        self._dropped = 0
        self._failing = False
        self._flushes_at_worker_exit = False
        self._stopping = threading.Event()
        if not self._closed:
            threading.Thread(target=self._keep_in_sync, name="guardrail-queue", daemon=True).start()

    @contextmanager
    def store(self) -> Iterator["Store"]:
        """The store, for this thread alone. It is made on first use."""
        if not self._store_lock.acquire(timeout=_TURN_WAIT_SECONDS):
            raise QueueError(f"the review queue at {self.path} is too busy to answer")
        try:
            if self._closed:
                raise QueueError(f"the review queue at {self.path} has been closed")
            if self._store is None:
                self._store = self._make_store()
            yield self._store
        finally:
            self._store_lock.release()

    def write_now(self, new_cases: list[Case]) -> None:
        with self.store() as store:
            store.add(new_cases)
        self._failing = False

    def write_later(self, case: Case) -> bool:
        """False if the case was dropped: the queue is closed, or has been out of reach until the batch was full."""
        with self._batch_lock:
            if self._closed or self._batch_bytes > _BATCH_BYTES:
                self._dropped += 1
                return False
            self._batch.append(case)
            self._batch_bytes += len(case.text) + _CASE_BYTES
        if not self._flushes_at_worker_exit and multiprocessing.parent_process():
            self._flushes_at_worker_exit = True
            Finalize(None, self.sync, exitpriority=0)  # a forked worker ends without running `atexit`
        return True

    def flush(self) -> None:
        if not self._batch:
            return
        with self.store():
            # The cases stay in the batch until they are written, so a failure loses none.
            if written := self._batch.copy():
                self.write_now(written)
            with self._batch_lock:
                del self._batch[: len(written)]
                self._batch_bytes -= sum(len(case.text) + _CASE_BYTES for case in written)
                dropped, self._dropped = self._dropped, 0
        if dropped:
            logger.warning("%d cases that were not escalated were dropped while the review queue was down", dropped)

    def read_decisions(self) -> None:
        with self.store() as store:
            news = store.decisions_after(self._last_decision)
            if store.id != self._labels_from:
                news = store.decisions_after(0) if self._last_decision else news
                self.labels, self._labels_from, self._last_decision = {}, store.id, 0
            for number, case_id, label in news:
                self.labels[case_id] = label
                self._last_decision = number

    def sync(self) -> None:
        """Write the batch and read new decisions. A failure is logged, and the next call tries again."""
        try:
            if os.path.exists(self.path):  # noqa: PTH110 (Path.exists raises where a folder is unreadable)
                self.read_decisions()
            self.flush()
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

    def _keep_in_sync(self) -> None:
        while not self._stopping.wait(_SYNC_SECONDS):
            self.sync()

    def _make_store(self) -> "Store":
        from guardrail.review.store import Store  # SQLAlchemy takes longer to import than the model takes to load

        return Store(self.path, hide_from_git=self._hide_from_git)

    def _disconnect(self) -> None:
        if self._store is not None:
            self._store.close()


_LINKS: weakref.WeakSet[Link] = weakref.WeakSet()
_FORKING: list[Link] = []
_FORK_LOCK = threading.Lock()


def _before_fork() -> None:
    """A SQLite connection that crosses a fork can corrupt the file, so none may be open."""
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
