"""LangGraph's objects, without importing it. Its state may be a dictionary, a pydantic model or a dataclass."""

import dataclasses
import sys
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel


def fields_of(record: Any) -> Mapping[Any, Any]:
    """Empty for anything that is not a record."""
    if isinstance(record, Mapping):
        return record
    if isinstance(record, BaseModel):
        return dict(record)
    if dataclasses.is_dataclass(record) and not isinstance(record, type):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    return {}


def with_fields(record: Any, changes: Mapping[Any, Any]) -> Any:
    """A copy with the changes, or the record itself if there are none."""
    if not changes:
        return record
    if isinstance(record, Mapping):
        return {**record, **changes}
    return (
        record.model_copy(update=changes) if isinstance(record, BaseModel) else dataclasses.replace(record, **changes)
    )


def is_langgraph(value: object, module: str, name: str) -> bool:
    """`isinstance`, for an optional dependency: if it was never imported, nothing is an instance of its classes."""
    loaded = sys.modules.get(f"langgraph.{module}")
    return loaded is not None and isinstance(value, getattr(loaded, name))
