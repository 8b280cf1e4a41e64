"""A lock that lets one thread at a time score short texts.

Without it, threads hand the GIL back and forth at every small numpy call, and two take about 50% longer than one.
"""

import os
import sys
import threading
import time

_BUSY_SECONDS = 0.002  # if the lock is contended again this soon, it is likely to stay contended


class _ScoringLock:
    def __init__(self) -> None:
        self._busy_until = 0.0
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew)  # the thread that held the lock is not in the child

    def __enter__(self) -> None:
        if not self._lock.acquire(blocking=False):
            if time.monotonic() < self._busy_until:
                # Let the other thread go on for a while. Switching at every text would empty the processor's cache.
                time.sleep(sys.getswitchinterval())
            self._lock.acquire()
            self._busy_until = time.monotonic() + _BUSY_SECONDS

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _renew(self) -> None:
        self._lock = threading.RLock()


SCORING_LOCK = _ScoringLock()
