import io
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from functools import partial

import httpx
import pytest
from rich.console import Console

from guardrail import Guard
from guardrail.cli.review.interactive import READING_SECONDS, InteractiveReview
from guardrail.conversation.notices import Wording, with_reference
from guardrail.review import Selection
from tests.commands import run
from tests.review.samples import HOSTILE, hold, hold_group, hold_singles, labels, make_case
from tests.texts import UNCERTAIN

REVIEW = [sys.executable, "-c", "from guardrail.cli import app; app()", "review"]


@pytest.fixture
def review(queue, location):
    return lambda *arguments: run("review", *arguments, "--queue", location)


def press(queue, keys, seconds_per_key=1.0, **filters):
    screen, presses, clock = io.StringIO(), iter(keys), itertools.count(step=seconds_per_key)
    console = Console(file=screen, width=200)
    InteractiveReview(queue, Selection(**filters), None, console, clock.__next__).run(lambda: next(presses, "q"))
    return screen.getvalue()


def test_list_groups_filters_and_escapes(queue, review):
    ids = hold_group(queue, 2)
    hold(queue, HOSTILE, scope="shop", source=HOSTILE, rank=9)
    rows = map(json.loads, review("list", "--grouped", "--json").stdout.splitlines())
    assert [row.get("like") for row in rows] == [None, ids[0], None]
    for options in ([], ["--full"]):
        shown = review("list", "--scope", "shop", *options).stdout
        assert "<U+001B>" in shown
        assert shown.endswith("1 of 1 cases\n")
        assert shown.replace("\n", "").isprintable()


def test_label_undo_and_purge(queue, review):
    ids = [*hold_singles(queue, 2), hold(queue, "Say hello", subject="customer")]
    assert review("label", *ids[:2], "Attack", "--reviewer", "tester").exit_code == 0
    assert review("undo", ids[0]).stdout == f"{ids[0]} pending\n"
    assert review("purge", "--subject", "customer").stdout == "deleted 1 case\n"
    assert [(case.label, case.reviewer) for case in queue.find(ids)] == [(None, None), ("attack", "tester")]


def test_the_reference_in_a_notice_lists_labels_and_undoes_its_case(queue, review):
    result = Guard(queue=queue).check_messages([{"role": "user", "content": UNCERTAIN}], scope="shop")
    [verdict] = result.verdicts
    notice = with_reference(Wording().review_pending, verdict)
    assert review("label", notice, "benign").stdout == f"{verdict.case_id} benign\n"
    for arguments in ([notice], ["--reference", verdict.digest[:8]]):
        assert review("list", *arguments).stdout.startswith(f"{verdict.case_id}  benign")
    assert review("undo", verdict.digest).stdout == f"{verdict.case_id} pending\n"
    assert "no case has the reference" in review("list", "f" * 64).stderr

    other = hold(queue, UNCERTAIN, scope="blog")
    assert "several scopes" in review("label", notice, "attack").stderr
    assert "another scope" in review("label", other, "attack", "--scope", "shop").stderr
    assert review("label", notice, "attack", "--scope", "blog").stdout == f"{other} attack\n"
    assert labels(queue, [verdict.case_id, other]) == [None, "attack"]


def test_list_names_monitored_cases_and_shows_appeals_only_if_asked(queue, review):
    queue.note(make_case("Let through", monitored=True))
    queue.note(make_case("Blocked", action="block", purpose="appeal"))
    queue.flush()
    assert "  would-escalate  " in review("list", "--search", "LET  through").stdout
    assert review("list").stdout.endswith("1 of 1 cases\n")
    assert "purpose=appeal" in review("list", "--purpose", "appeal").stdout


def test_reviewers_are_added_listed_and_revoked(queue, review):
    token = review("reviewers", "add", "first", "--scope", "shop", "--unscoped").stdout.strip()
    review("reviewers", "add", "second", "--all-scopes")
    assert queue.reviewers.with_token(token).scopes == ("shop", None)
    assert review("reviewers", "list").stdout == "first  scope=shop  unscoped\nsecond  all scopes\n"
    assert "already a reviewer" in review("reviewers", "add", "first", "--all-scopes").stderr
    review("reviewers", "revoke", "first")
    assert json.loads(review("reviewers", "list", "--json").stdout) == {"name": "second", "scopes": None}


def test_purge_erases_every_subject_that_is_named(queue, review):
    for name in "abc":
        hold(queue, f"Say hello to {name}", subject=name)
    assert review("purge", "--subject", "a", "--subject", "b").stdout == "deleted 2 cases\n"
    assert [case.subject for case in queue.pending()] == ["c"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["label"], "needs a terminal"),
        (["label", "benign"], "give ids"),
        (["label", "abc", "benign", "--zone", "safe"], "no filter"),
        (["label", "abc", "fine"], "unknown label"),
        (["label", "abc", "benign"], "no case"),
        (["label", "abcdef01", "benign"], "first 16 characters"),
        (["label", "f" * 64, "benign"], "no case has the reference"),
        (["list", "hello"], "reference: a reference is a case id or a digest"),
        (["list", "--search", "a" * 501], "a search has at most 500"),
        (["reviewers", "add", "first"], "say what they may review"),
        (["reviewers", "add", "first", "--all-scopes", "--scope", "shop"], "say what they may review"),
        (["reviewers", "add", " ", "--all-scopes"], "printable characters"),
        (["reviewers", "revoke", "first"], "no reviewer"),
        (["serve", "--host", "192.0.2.1"], "only a shared page"),
        (["serve", "--url", "https://review.example.com", "--reviewer", "first"], "each reviewer has their own"),
        (["undo", "abc"], "no decision"),
        (["purge"], "say what to purge"),
        (["purge", "--older-than", "soon"], "an age is"),
    ],
)
def test_a_mistake_is_named(review, arguments, cause):
    result = review(*arguments)
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_interactive_review_decides_only_the_members_shown_and_left_in(queue):
    ids = hold_group(queue, 12)
    screen = press(queue, "2a")
    assert labels(queue, ids) == ["attack", "attack", None] + ["attack"] * 7 + [None] * 2
    assert "number [-0-]{+1+} and" in screen
    assert "removing one token flips the decision" in screen


def test_interactive_review_undoes_skips_and_filters(queue):
    ids = hold_group(queue, 3) + hold_singles(queue, 2)
    press(queue, "ausb")
    assert labels(queue, ids) == [None] * 3 + ["benign", None]
    assert "Nothing more" in press(queue, "a", label="benign")
    assert labels(queue, ids) == [None] * 3 + ["attack", None]


def test_interactive_review_keeps_a_member_left_out_and_warns_of_an_excerpt(queue):
    ids = hold_group(queue, 3)
    queue.hold(make_case("whole", rank=9, point=[1, 0]).model_copy(update={"text": queue.get(ids[0]).text}))
    assert "An excerpt" in press(queue, "1ss")
    hold_singles(queue, 1)
    press(queue, "1asuub")
    assert labels(queue, ids) == ["benign", None, "benign"]


def test_interactive_undo_leaves_a_colleagues_decision_and_the_older_ones(queue):
    ids = hold_singles(queue, 3)

    def keys():
        yield from "aa"
        queue.resolve(ids[1], "benign", reviewer="second")
        queue.resolve(ids[1], "attack", reviewer="second")
        yield from "uu"

    assert "marked as attack by second" in press(queue, keys())
    assert labels(queue, ids) == ["attack", "attack", None]


def test_a_held_key_decides_nothing(queue):
    ids = hold_singles(queue, 2)
    press(queue, "b" * 100, seconds_per_key=0.03)
    assert labels(queue, ids) == [None, None]


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_real_terminal_takes_single_keys(queue, location):
    ids = [hold(queue, HOSTILE)]
    ours, theirs = os.openpty()
    with (
        os.fdopen(ours, "r+b", 0) as terminal,
        subprocess.Popen([*REVIEW, "label", "--queue", location], stdin=theirs, stdout=theirs),
    ):
        os.close(theirs)
        screen = b""
        for prompt, key in [(b"q quit", b"b"), (b"Nothing more", b"q")]:
            while prompt not in screen:
                screen += terminal.read(4096)
            time.sleep(READING_SECONDS + 0.3)
            terminal.write(key)
    assert labels(queue, ids) == ["benign"]
    assert b"[bold]" in screen
    assert b"\x1b[2J" not in screen


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_serve_prints_a_link_that_works_and_stops_cleanly(queue, location):
    hold_singles(queue, 1)
    # A test run in the background ignores interrupts, and its children inherit that.
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    command = [*REVIEW, "serve", "--queue", location]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=heeding) as server:
        try:
            url, token = next(line for line in server.stdout if "http://127.0.0.1:" in line).strip().split("#")
            answer = httpx.get(f"{url}api/cases", headers={"Authorization": f"Bearer {token}"}, trust_env=False)
        finally:
            server.send_signal(signal.SIGINT)
            server.wait(20)
    assert (answer.json()["total"], server.returncode) == (1, 0)
