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

from guardrail.cli.review.interactive import READING_SECONDS, InteractiveReview
from guardrail.review import Selection
from tests.commands import run
from tests.review.samples import HOSTILE, hold, hold_group, hold_singles, labels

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
