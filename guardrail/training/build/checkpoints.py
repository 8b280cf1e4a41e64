"""Keep the state of a long training run. Checkpoints are pickles, so use only a folder of your own."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


def save(state: object, path: Path) -> None:
    """Write atomically, so that a run can be ended at any moment."""
    temporary = path.with_suffix(".temporary")
    temporary.write_bytes(pickle.dumps(state))
    temporary.replace(path)


def load(path: Path) -> Any:
    return pickle.loads(path.read_bytes())


def cached(path: Path, compute: Callable[[], T]) -> T:
    """Return the result that is stored at `path`. If there is none, compute and store it first."""
    if not path.exists():
        save(compute(), path)
    result: T = load(path)
    return result
