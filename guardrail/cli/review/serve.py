"""`guardrail review serve`."""

import time
from contextlib import suppress
from typing import Annotated

import typer

from guardrail.cli import common
from guardrail.cli.review import options
from guardrail.text.characters import printable


def serve(
    port: Annotated[int, typer.Option(min=0, max=65_535, help="On 127.0.0.1. By default a free one.")] = 0,
    reviewer: options.ReviewerOption = None,
    queue: common.QueueOption = None,
) -> None:
    """Review cases in a browser. The page is served to this machine only, to whoever has the printed link."""
    with options.open_queue(queue) as store, suppress(KeyboardInterrupt):
        from guardrail.review.page import serving

        with serving(store, port=port, reviewer=options.reviewer_or_user(reviewer)) as page:
            print(f"Reviewing {printable(store.location)}. Open this link, and keep it to yourself:")
            print(f"\n  {page.link}\n\nCtrl+C stops the page.", flush=True)
            while True:
                time.sleep(3600)
