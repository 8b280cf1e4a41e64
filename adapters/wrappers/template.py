"""Screen the documents that a prompt template gets from functions bound with `partial`. No callback is shown them."""

from collections.abc import Callable
from operator import is_
from typing import Any

from langchain_core.load import dumpd
from langchain_core.prompts import BasePromptTemplate
from langchain_core.prompts.message import BaseMessagePromptTemplate

from guardrail import Channel

from ..inputs import documents_in, is_screened_when_bound, key_channels
from ..records import with_fields
from ..screening import Options, RunScreening


def guard_template(template: BasePromptTemplate[Any], options: Options) -> Any:
    """Return a copy whose bound functions raise a `GuardError` at a flagged document. Without any, do not copy."""
    channels = key_channels(dumpd(template), options.channels)

    def guard(part: Any) -> Any:
        if isinstance(part, list):
            items = list(map(guard, part))
            return part if all(map(is_, items, part)) else items
        if not isinstance(part, BasePromptTemplate | BaseMessagePromptTemplate):
            return part
        fields = vars(part)
        # Each message's template can have bound values of its own.
        inner = {name: guard(fields[name]) for name in ("messages", "prompt") if name in fields}
        changes: dict[str, Any] = {name: value for name, value in inner.items() if value is not fields[name]}
        bound = fields.get("partial_variables") or {}
        if keys := [key for key in bound if callable(bound[key]) and is_screened_when_bound(key, options.channels)]:
            functions = {key: _guarded_function(bound[key], channels[key], options) for key in keys}
            changes["partial_variables"] = {**bound, **functions}
        return with_fields(part, changes)

    return guard(template)


def _guarded_function(function: Callable[[], Any], channel: Channel, options: Options) -> Callable[[], Any]:
    def call() -> Any:
        value, screening = function(), RunScreening(options)
        screening.run(screening.require_clean(documents_in(value, channel), admit=True, merged=True))
        return value

    return call
