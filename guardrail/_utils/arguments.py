"""Check arguments, and say what is wrong with them without quoting screened text."""

import inspect


def named(value: object) -> str:
    """Describe a bad value for an error message. A long one is not quoted, as it may be screened text."""
    return repr(value) if len(str(value)) <= 20 else f"(a {type(value).__name__} of {len(str(value))} characters)"


def require_strings(**values: object) -> None:
    """Raise TypeError, naming the argument, unless each value is a string or None."""
    for name, value in values.items():
        if value is not None and not isinstance(value, str):
            raise TypeError(f"{name} must be a str or None, got {type(value).__name__}")


def require_callback(**values: object) -> None:
    """Raise TypeError, naming the argument, unless each value is a synchronous function or None."""
    for name, value in values.items():
        if not (value is None or callable(value)) or inspect.iscoroutinefunction(value):
            raise TypeError(f"{name} must be a synchronous function, got {type(value).__name__}")
