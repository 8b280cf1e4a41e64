"""Options, input and output that the commands share."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, TypeVar

import typer

from guardrail._utils.extras import MissingExtraError
from guardrail.channels import Channel
from guardrail.io.files import STANDARD_INPUT
from guardrail.review import QueueError
from guardrail.review.queue import DEFAULT_PATH, QUEUE_VARIABLE
from guardrail.text.characters import printable

Item = TypeVar("Item")
EXIT_FLAGGED, EXIT_ERROR = 1, 2

ChannelOption = Annotated[
    Channel | None,
    typer.Option(
        "--channel",
        "-c",
        case_sensitive=False,
        help="Where the text comes from. By default document for a file, else user.",
    ),
]
DefaultChannelOption = Annotated[
    Channel | None,
    typer.Option(
        "--channel",
        "-c",
        case_sensitive=False,
        help="The channel of texts that name none. By default user for a row, and document for a file.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ModelOption = Annotated[Path | None, typer.Option(help="A model's folder, in place of the shipped model.")]
PolicyOption = Annotated[Path | None, typer.Option(help="A policy file, TOML or JSON.")]
QueueOption = Annotated[
    str | None,
    typer.Option("--queue", help=f"A path or a database URL. By default {QUEUE_VARIABLE}, else {DEFAULT_PATH}."),
]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")]
SeedOption = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The random seed.")]
_FORMATS = "CSV, TSV, Excel, JSON, JSON Lines, Parquet or documents."
FilesArgument = Annotated[list[Path], typer.Argument(metavar="FILE|FOLDER...", help=_FORMATS)]
OptionalFilesArgument = Annotated[list[Path] | None, typer.Argument(metavar="[FILE|FOLDER]...", help=_FORMATS)]
TextColumnOption = Annotated[
    str | None, typer.Option(help="The column that holds the text. By default text, prompt or the like.")
]
LabelColumnOption = Annotated[
    str | None, typer.Option(help="The column that holds the label. By default label, is_injection or the like.")
]
JobsOption = Annotated[
    int | None, typer.Option("--jobs", "-j", min=1, help="The number of processes. By default one for each core.")
]


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise typer.BadParameter(f"{name!r} is not a known encoding; examples are utf-16 and cp1252") from None
    return name


EncodingOption = Annotated[
    str | None, typer.Option(parser=_known_encoding, metavar="NAME", help="The encoding of non-UTF-8 files.")
]


def share(value: str | float, *, allow_zero: bool = True) -> float:
    """Parse an option that is written as 0.01 or as 1%. A bare 1 is refused, as it could mean either 1% or all."""
    written = str(value)
    try:
        parsed = float(written.removesuffix("%")) / (100 if written.endswith("%") else 1)
    except ValueError:
        parsed = -1
    if not (0 < parsed < 1 or (allow_zero and parsed == 0)):
        raise typer.BadParameter(f"{written!r} is not a share between 0 and 1; write 0.01 or 1%")
    return parsed


def channel_of(path: Path, chosen: Channel | None) -> Channel:
    return chosen or (Channel.USER if path == STANDARD_INPUT else Channel.DOCUMENT)


def complain(message: object) -> None:
    """Print a warning or an error to standard error, as one line."""
    print(f"guardrail: {'; '.join(map(printable, str(message).splitlines()))}", file=sys.stderr)


@contextmanager
def errors_as_messages() -> Iterator[None]:
    """Print an expected error as one line, and exit with status 2. Every command is wrapped in this."""
    try:
        try:
            yield
        finally:
            _flush_output()
    except BrokenPipeError:  # as after `| head`. Typer would exit with 1, which says that a text was flagged.
        raise typer.Exit(EXIT_ERROR) from None
    except (OSError, ValueError, QueueError, MissingExtraError) as error:
        complain(f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error)
        raise typer.Exit(EXIT_ERROR) from None


def _flush_output() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
        raise


def require_writable(path: Path) -> None:
    """Raise PermissionError unless the folder is writable. An output is first written to a temporary file there."""
    folder = next(folder for folder in path.resolve().parents if folder.exists())
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"cannot write {path}: {folder} is read-only")


def check_output(path: Path, *suffixes: str) -> None:
    """Raise if the output cannot be written or has another suffix. Call this before any slow work."""
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"--output must end in {' or '.join(suffixes)}, got {path}")
    require_writable(path)


def write_whole(path: Path, text: str) -> None:
    """Write a file atomically: a reader sees the old content or the new, even after a failure."""
    path = path.resolve()  # a link stays a link
    with TemporaryDirectory(dir=path.parent) as scratch:
        temporary = Path(scratch, path.name)
        temporary.write_text(text, encoding="utf-8")
        temporary.replace(path)


def tracked(
    items: Iterable[Item],
    action: str,
    total: Callable[[], int | None] = lambda: None,
    size: Callable[[Item], int] = lambda _: 1,
) -> Iterator[Item]:
    """Yield the items, with a progress bar on standard error if that is a terminal. Only then is `total` called."""
    if not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(action, total=total())
        for item in items:
            yield item
            bar.advance(task, size(item))


@contextmanager
def spinner() -> Iterator[Callable[[str], None]]:
    """Show a spinner during work of unknown length. Yields a function that sets its caption."""
    from rich.console import Console

    with Console(stderr=True).status("Reading") as status:
        yield status.update


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table of a name column and right-aligned figures. No cell is truncated or read as markup."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(headings[0], *(Column(name, justify="right") for name in headings[1:]), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=10_000).print(table)
