"""Keep the state of a long training run. Checkpoints are pickles, so use only a folder of your own."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


def save(state: object, path: Path) -> None:
    """Whole or not at all, so that a run can be ended at any moment."""
    draft = path.with_suffix(".draft")
    draft.write_bytes(pickle.dumps(state))
    draft.replace(path)


def load(path: Path) -> Any:
    return pickle.loads(path.read_bytes())


def once(path: Path, compute: Callable[[], T]) -> T:
    """What `compute` returns, or returned in an earlier run."""
    if not path.exists():
        save(compute(), path)
    result: T = load(path)
    return result
