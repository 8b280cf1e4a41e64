"""Check arguments, and say what is wrong with them without quoting screened text."""


def named(value: object) -> str:
    """A wrong option, for an error message. With arguments swapped it is screened text, which must not be quoted."""
    return repr(value) if len(str(value)) <= 20 else f"(a {type(value).__name__} of {len(str(value))} characters)"


def require_strings(**values: object) -> None:
    for name, value in values.items():
        if value is not None and not isinstance(value, str):
            raise TypeError(f"{name} must be a str or None, got {type(value).__name__}")
