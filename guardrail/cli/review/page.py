"""`guardrail review serve` and `reviewers`: run the page, and say who may use it."""

import json
import time
from contextlib import suppress
from typing import Annotated

import typer

from guardrail.cli import common
from guardrail.cli.review import options
from guardrail.review import Reviewer
from guardrail.text.characters import printable

NameArgument = Annotated[str, typer.Argument(help="With an identity header, exactly what the proxy sends.")]
_SHARING = "Sharing"


def serve(
    port: Annotated[int, typer.Option(min=0, max=65_535, help="By default a free one.")] = 0,
    reviewer: options.ReviewerOption = None,
    url: Annotated[
        str | None, typer.Option(help="Share the page: its https:// address at your proxy.", rich_help_panel=_SHARING)
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.", rich_help_panel=_SHARING)] = "127.0.0.1",
    identity_header: Annotated[
        str | None,
        typer.Option(help="In place of tokens: the header in which the proxy names people.", rich_help_panel=_SHARING),
    ] = None,
    trusted_proxy: Annotated[
        list[str] | None,
        typer.Option(help="An address or network that may send that header. Repeatable.", rich_help_panel=_SHARING),
    ] = None,
    queue: common.QueueOption = None,
) -> None:
    """Review cases in a browser. By default the page is served to this machine only, to whoever has the link."""
    with options.open_queue(queue) as store, suppress(KeyboardInterrupt):
        from guardrail.review.page import serving

        with serving(
            store,
            port=port,
            reviewer=reviewer if url else options.reviewer_or_user(reviewer),
            host=host,
            url=url,
            identity_header=identity_header,
            trusted_proxies=trusted_proxy or (),
        ) as page:
            if url is None:
                print(f"Reviewing {printable(store.location)}. Open this link, and keep it to yourself:")
                print(f"\n  {page.link}\n")
            else:
                print(f"Sharing {printable(store.location)} at {printable(url)}. Point the proxy to {page.url}")
                if not store.reviewers.all():
                    common.complain("nobody can sign in yet; run `guardrail review reviewers add`")
            print("Ctrl+C stops the page.", flush=True)
            while True:
                time.sleep(3600)


def add_reviewer(
    name: NameArgument,
    scope: Annotated[list[str] | None, typer.Option(help="A tenant to review. Repeat it for several.")] = None,
    unscoped: Annotated[bool, typer.Option("--unscoped", help="Review the cases that have no scope.")] = False,
    all_scopes: Annotated[bool, typer.Option("--all-scopes", help="Review every case.")] = False,
    queue: common.QueueOption = None,
) -> None:
    """Add a reviewer, and print their token. It cannot be shown again."""
    scopes = [*(scope or ()), *([None] if unscoped else ())]
    if all_scopes == bool(scopes):
        raise ValueError("say what they may review: either --all-scopes, or any of --scope NAME and --unscoped")
    with options.open_queue(queue) as store:
        print(store.reviewers.add(name, scopes=scopes or "all"))
    common.complain(f"added {name}; their link is the page's URL, then /# and this token")


def list_reviewers(as_json: common.JsonOption = False, queue: common.QueueOption = None) -> None:
    """Show the reviewers and their scopes."""
    with options.open_queue(queue) as store:
        for reviewer in store.reviewers.all():
            print(json.dumps(reviewer.model_dump()) if as_json else printable(f"{reviewer.name}  {_scopes(reviewer)}"))


def revoke_reviewer(name: NameArgument, queue: common.QueueOption = None) -> None:
    """Remove a reviewer, from their next request on. Their decisions stay."""
    with options.open_queue(queue) as store:
        store.reviewers.revoke(name)
    print(f"revoked {name}")


def _scopes(reviewer: Reviewer) -> str:
    if reviewer.scopes is None:
        return "all scopes"
    return "  ".join("unscoped" if scope is None else f"scope={scope}" for scope in reviewer.scopes)
