"""`guardrail scan`: a verdict for each file."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from guardrail.channels import Channel
from guardrail.cli import common
from guardrail.guard import Guard
from guardrail.review import ReviewQueue
from guardrail.verdict import Cause, Verdict


def scan(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE|FOLDER|-]...", help="Each file is one text. By default, standard input."),
    ] = None,
    channel: common.ChannelOption = Channel.USER,
    as_json: common.JsonOption = False,
    scope: Annotated[str | None, typer.Option(help="The tenant that the cases belong to.")] = None,
    model: common.ModelOption = None,
    policy: common.PolicyOption = None,
    queue: Annotated[str | None, typer.Option(help="The review queue's file.")] = None,
    no_queue: Annotated[bool, typer.Option("--no-queue", help="Queue nothing for review.")] = False,
) -> None:
    """Screen files. Exits 0 when all are allowed, 1 when one is flagged, and 2 on an error."""
    with common.errors_as_messages():
        guard = Guard(model=model, policy=policy, queue=None if no_queue else ReviewQueue(queue))
    status = 0

    def fail(path: object, error: object) -> None:
        nonlocal status
        status = common.EXIT_ERROR
        common.complain(f"cannot screen {common.printable(str(path))}: {getattr(error, 'strerror', None) or error}")

    for path in _files(paths or [common.STANDARD_INPUT], lambda error: fail(error.filename, error)):
        try:
            text = common.read_text(path)
        except (OSError, ValueError) as error:
            fail(path, error)
            continue
        verdict = guard.check(text, channel, source=str(path), scope=scope)
        print(json.dumps({"file": str(path), **verdict.model_dump(mode="json")}) if as_json else _line(path, verdict))
        sys.stdout.flush()
        if verdict.cause is Cause.DETECTOR_ERROR:
            fail(path, verdict.reason)
        elif not verdict.allowed:
            status = max(status, common.EXIT_FLAGGED)
    raise typer.Exit(status)


def _files(paths: list[Path], on_error: Callable[[OSError], None]) -> Iterator[Path]:
    """The files, and those under the folders in name order, hidden ones included. Linked folders are followed."""
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        seen: set[str] = set()
        for folder, subfolders, names in os.walk(path, onerror=on_error, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:
                subfolders.clear()
                continue
            seen.add(real)
            subfolders[:] = sorted(set(subfolders) - {".git", ".guardrail"})
            files = (Path(folder, name).absolute() if name == "-" else Path(folder, name) for name in sorted(names))
            # A pipe or a device would never end. A broken link is kept, to be reported.
            yield from (file for file in files if file.is_file() or not file.exists())


def _line(path: Path, verdict: Verdict) -> str:
    action = verdict.action if verdict.action is verdict.would_action else f"would-{verdict.would_action}"
    return f"{action:<8} {verdict.cause:<9} {verdict.zone:<20} {verdict.distance:+6.2f}  {common.printable(str(path))}"
