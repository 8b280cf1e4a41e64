"""`guarded()`: one wrapper for each kind of runnable."""

from .dispatch import guarded

__all__ = ["guarded"]
