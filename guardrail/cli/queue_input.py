"""The options with which `train`, `calibrate` and `compare` read the review queue in place of files."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from guardrail.channels import Channel
from guardrail.cli.review.options import TIME_FORMATS, narrowed, open_queue
from guardrail.io import Example, read_examples
from guardrail.review import Selection
from guardrail.review.examples import stored_examples

FromSampleOption = Annotated[bool, typer.Option("--from-sample", help="Read the queue's sample of traffic.")]
ScopesOption = Annotated[
    list[str] | None,
    typer.Option("--scope", help="The tenant. Repeat it to read the cases of several. By default, those with none."),
]
UnscopedOption = Annotated[bool, typer.Option("--unscoped", help="Read the cases with no scope, beside --scope.")]
AllScopesOption = Annotated[bool, typer.Option("--all-scopes", help="Read the cases of every tenant.")]
SinceOption = Annotated[
    datetime | None,
    typer.Option(formats=TIME_FORMATS, metavar="TIME", help="Only decisions or sampled traffic from then on, in UTC."),
]


@dataclass(frozen=True)
class QueueInput:
    """Which cases to read. The fields are the options above, with `--queue` and `--channel`."""

    location: str | None
    named_scopes: list[str] | None
    unscoped: bool
    all_scopes: bool
    since: datetime | None = None
    channel: Channel | None = None

    def __post_init__(self) -> None:
        if self.all_scopes and (self.named_scopes or self.unscoped):
            raise ValueError("give either --all-scopes, or any of --scope NAME and --unscoped")

    @property
    def scopes(self) -> tuple[str | None, ...] | None:
        """As for a `Selection`. Tenants' texts are mixed only if the user asks for that."""
        named = tuple(dict.fromkeys(self.named_scopes or ()))
        return None if self.all_scopes else (*named, None) if self.unscoped or not named else named

    @property
    def tenant(self) -> str | None:
        """The scope, if exactly one was named."""
        return scopes[0] if (scopes := self.scopes) and len(scopes) == 1 else None

    def read_files(
        self, paths: list[Path], text_column: str | None, label_column: str | None, encoding: str | None
    ) -> Iterator[Example]:
        """Read files in place of the queue, for a command that takes unlabelled text as ordinary.

        One --scope names their tenant. Any other option for the queue raises ValueError.
        """
        if self.location or self.since or self.unscoped or self.all_scopes or len(self.named_scopes or ()) > 1:
            raise ValueError("--queue, --since, --unscoped, --all-scopes and a second --scope do not go with files")
        return read_examples(
            paths,
            text_column=text_column,
            label_column=label_column,
            encoding=encoding,
            channel=self.channel,
            scope=self.tenant,
            ask_for_labels=True,
        )

    def decided(self) -> Iterator[Example]:
        return self._read(Selection(status="decided", time="decided"), "decided cases")

    def sample(self) -> Iterator[Example]:
        return self._read(Selection(sampled=True, time="seen"), "sampled cases", "; is `sample` set in the policy?")

    def _read(self, kind: Selection, name: str, advice: str = "") -> Iterator[Example]:
        selection = narrowed(kind, scopes=self.scopes, since=self.since, channel=self.channel)
        with open_queue(self.location) as queue:
            examples = stored_examples(queue, selection)
            if (first := next(examples, None)) is None:
                raise ValueError(f"there are no {name} {self._described()} whose text is stored{advice}")
            yield first
            yield from examples

    def _described(self) -> str:
        owners = ("with no scope" if scope is None else f"of scope {scope!r}" for scope in self.scopes or ())
        channel = f" on the {self.channel} channel" if self.channel else ""
        since = f" since {self.since}" if self.since else ""
        return (" or ".join(owners) or "of any scope") + channel + since
