"""Find the queue's location. Decisions outrank the detector, so a file in the working folder is used only if named."""

import os
from pathlib import Path

from guardrail.verdict import digest_of

FORMER_DEFAULT = Path(".guardrail", "queue.db")


def path_or_url(location: str | os.PathLike[str] | None) -> Path | str:
    """Return a location as an absolute path or a URL, and None as the default path.

    Raises:
        TypeError: If it is neither a path nor a string.
        ValueError: If it is empty or ":memory:".
    """
    if location is None:
        return default_path()
    if not isinstance(location, str | os.PathLike):
        raise TypeError(f"the queue must be a path, a URL, a ReviewQueue or None, got {type(location).__name__}")
    if location in ("", ":memory:"):
        raise ValueError(f"the queue must be a file, got {location!r}; pass queue=None to turn it off")
    if isinstance(location, str) and "://" in location:
        return location
    return Path(location).expanduser().absolute()


def default_path() -> Path:
    """Return the default path. Each working folder has its own, so that applications do not share approvals."""
    folder = Path.cwd()
    return _state_folder() / "guardrail" / f"{folder.name[:40]}-{digest_of(str(folder))[:16]}" / "queue.db"


def _state_folder() -> Path:
    """Return the user's state folder. It is never relative, as that would lead back into the working folder."""
    usual = "~/AppData/Local" if os.name == "nt" else "~/.local/state"
    for folder in (os.environ.get("XDG_STATE_HOME", ""), os.path.expanduser(usual)):  # noqa: PTH111 (it never raises)
        if Path(folder).is_absolute():
            return Path(folder)
    return Path("/nonexistent")  # by convention, the home of a user who has none
