"""Read and copy a graph's state or a chain's input, which may be a dictionary, a pydantic model or a dataclass."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel


def fields_of(record: Any) -> Mapping[Any, Any]:
    """Return a record's fields by name, or nothing for any other value."""
    if isinstance(record, Mapping):
        return record
    if isinstance(record, BaseModel):
        return dict(record)
    if dataclasses.is_dataclass(record) and not isinstance(record, type):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    return {}


def with_fields(record: Any, changes: Mapping[Any, Any]) -> Any:
    """Return a copy with the changes, or the record itself if there are none."""
    if not changes:
        return record
    if isinstance(record, Mapping):
        return {**record, **changes}
    if isinstance(record, BaseModel):
        return record.model_copy(update=changes)
    return dataclasses.replace(record, **changes)
