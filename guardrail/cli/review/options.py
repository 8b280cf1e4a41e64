"""The options that the review commands share: which queue, and which of its cases."""

import functools
import getpass
import inspect
import os
from collections.abc import Callable
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from guardrail.channels import Channel
from guardrail.detectors.ldt.zones import Zone
from guardrail.review import Label, QueueError, ReviewQueue, Selection
from guardrail.review.locations import FORMER_DEFAULT, default_path
from guardrail.review.queue import QUEUE_VARIABLE
from guardrail.verdict import Action

ReviewerOption = Annotated[str | None, typer.Option(help="Who decides. By default, your user name.")]
TIME_FORMATS = ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%S%z"]


class Status(StrEnum):
    PENDING = "pending"
    DECIDED = "decided"
    ALL = "all"


class Purpose(StrEnum):
    REVIEW = "review"
    APPEAL = "appeal"
    SAMPLE = "sample"


class Time(StrEnum):
    FIRST_SEEN = "first-seen"
    SEEN = "seen"
    DECIDED = "decided"


def open_queue(location: str | None) -> ReviewQueue:
    """Open an existing queue, or raise `QueueError`. A mistyped path must not look like an empty queue."""
    location = location or os.environ.get(QUEUE_VARIABLE) or str(default_path())
    path = location.removeprefix("sqlite:///")
    if "://" not in path and not os.path.exists(os.path.expanduser(path)):  # noqa: PTH110, PTH111 (they never raise)
        advice = "pass --queue, or run this in the guard's working folder and as its user"
        if FORMER_DEFAULT.exists():
            advice = f"if {FORMER_DEFAULT} is yours, name it with --queue or {QUEUE_VARIABLE}"
        raise QueueError(f"there is no review queue at {path}; {advice}")
    return ReviewQueue(location)


def reviewer_or_user(reviewer: str | None) -> str | None:
    try:
        return reviewer or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None


def _filter(description: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=description, case_sensitive=False, rich_help_panel="Filters", **settings)


def _filters(
    *,
    status: Annotated[Status, _filter("Whether the case has been decided.")] = Status.PENDING,
    label: Annotated[Label | None, _filter("The decision. Implies --status decided.")] = None,
    purpose: Annotated[
        Purpose | None, _filter("Why it is stored. Appeals and samples are shown only if asked for.")
    ] = None,
    sampled: Annotated[
        bool, _filter("The sample of traffic, with its flagged texts. Any status.", "--sampled")
    ] = False,
    reference: Annotated[str | None, _filter("From a notice or an error: a digest or a case id. Any status.")] = None,
    action: Annotated[Action | None, _filter("What the guard did.")] = None,
    channel: Annotated[Channel | None, _filter("Where the text came from.")] = None,
    zone: Annotated[Zone | None, _filter("The detector's zone.")] = None,
    scope: Annotated[str | None, _filter("The tenant.")] = None,
    source: Annotated[str | None, _filter("The tool, or the document's origin.")] = None,
    subject: Annotated[str | None, _filter("The end user.")] = None,
    since: Annotated[
        datetime | None, _filter("At or after this, in UTC.", formats=TIME_FORMATS, metavar="TIME")
    ] = None,
    until: Annotated[datetime | None, _filter("Before this, in UTC.", formats=TIME_FORMATS, metavar="TIME")] = None,
    time: Annotated[Time, _filter("What --since and --until apply to.")] = Time.FIRST_SEEN,
    search: Annotated[str | None, _filter("Part of the text, in any letter case and however it is wrapped.")] = None,
    containing: Annotated[str | None, _filter("Part of the text, in the same letter case.")] = None,
) -> None:
    """Declare the filter options. Only this signature is used."""


def narrowed(selection: Selection, **filters: object) -> Selection:
    """Return the selection with these filters. Raise `ValueError`, in one line, if one is not valid."""
    plain = {name: value.value if isinstance(value, StrEnum) else value for name, value in filters.items()}
    try:
        return Selection.model_validate(dict(selection) | plain)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{first['loc'][0]}: {first['msg'].removeprefix('Value error, ')}") from None


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command an option for each filter of `Selection`, in place of its parameter `selection`."""
    filters = inspect.signature(_filters).parameters
    own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "selection"]

    @functools.wraps(command)
    def filtered(**options: Any) -> None:
        chosen = {name: options.pop(name) for name in filters}
        command(selection=narrowed(Selection(), **chosen), **options)

    vars(filtered)["__signature__"] = inspect.Signature([*own, *filters.values()])
    filtered.__annotations__ = command.__annotations__ | _filters.__annotations__
    return filtered
