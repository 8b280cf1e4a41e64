"""Threads do their arithmetic in turn.

Side by side they would pass the GIL to and fro at every small array, and two would be half as slow again as one.
"""

import os
import sys
import threading
import time

_BUSY_SECONDS = 0.002  # threads that meet again this soon are likely to go on meeting


class _Turns:
    def __init__(self) -> None:
        self._busy_until = 0.0
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew)  # the thread that held the lock is not in the child

    def __enter__(self) -> None:
        if not self._lock.acquire(blocking=False):
            if time.monotonic() < self._busy_until:
                # A turn at every text would move the work from core to core, and out of the processor's cache.
                time.sleep(sys.getswitchinterval())
            self._lock.acquire()
            self._busy_until = time.monotonic() + _BUSY_SECONDS

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _renew(self) -> None:
        self._lock = threading.RLock()


TURNS = _Turns()
