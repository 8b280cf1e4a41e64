"""Report a missing optional dependency, with the command that installs it."""

from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtraError(ImportError):
    """A feature needs packages that the default install leaves out."""


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Wrap the imports that need an extra. If one fails, raise MissingExtraError."""
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = f'run pip install ".[{extra}]" in a clone of langchain-guardrail'
        raise MissingExtraError(f"{error.name} is not installed; {remedy}") from error
