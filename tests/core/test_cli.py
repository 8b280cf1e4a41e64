import json
import signal
import subprocess
import sys

import pytest

from guardrail import Guard, Model
from tests.commands import run, write_rows
from tests.conftest import ROOT
from tests.texts import ATTACK, QUESTION, TOO_DEEP, UNCERTAIN


@pytest.mark.parametrize("command", ["scan", "explain"])
@pytest.mark.parametrize("option", [["--policy", "absent.toml"], ["--model", "absent"], ["--channel", "absent"]])
def test_a_bad_option_exits_with_2(command, option):
    result = run(command, *option, stdin=QUESTION)
    assert (result.exit_code, "absent" in result.stderr) == (2, True)


def test_explain_shows_the_zone_and_colours_the_tokens():
    text = UNCERTAIN
    explanation = Guard(queue=None).explain(text)
    strongest = min(explanation.tokens, key=lambda token: token.magnitude)
    plain, coloured = run("explain", text).stdout, run("explain", text, FORCE_COLOR="1", TERM="xterm").stdout
    assert f"zone {explanation.zone}" in plain
    assert f"31m{strongest.text}\x1b[0m" in coloured
    assert json.loads(run("explain", "--json", stdin=text).stdout)["tokens"][0] == explanation.tokens[0].model_dump()


def test_hostile_text_and_names_stay_text_in_a_terminal(tmp_path):
    hostile = "one \x1b]0;title\x07 [bold]two[/bold] \u202ethree\rfour :smile: five\u3164\U000e0101"
    (tmp_path / "\x1b[2J.txt").write_text(hostile)
    shown = run("explain", hostile).stdout + run("scan", ".", "--no-queue").stdout
    assert not {"\x1b", "\x07", "\r", "\u202e", "\u3164", "\U000e0101"} & set(shown)
    assert "[bold]two[/bold]" in shown
    assert ":smile:" in shown


READERS = [["evaluate"], ["train", "-o", "model"], ["diagnose"], ["study"], ["rank", "--class", "attack"]]


@pytest.mark.parametrize("command", READERS, ids=lambda command: command[0])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "guardrail: rows.csv: No such file or directory"),
        ("text,label\n", "there are no texts in rows.csv"),
        ("body,label\nHello,0\n", "--text-column"),
        ("text,verdict\nHello,0\nSay banana,1\n", "none of the 2 texts has a label; name the labels' column"),
    ],
)
def test_every_command_names_a_mistake_in_the_same_words(tmp_path, command, content, message):
    if content:
        (tmp_path / "rows.csv").write_text(content)
    result = run(*command, "rows.csv")
    assert (result.exit_code, message in result.stderr) == (2, True)


@pytest.mark.parametrize("command", READERS, ids=lambda command: command[0])
def test_one_row_that_is_encoded_too_deeply_ends_no_command(command):
    rows = [{"text": f"{(QUESTION, ATTACK)[row % 2]}{' so' * row}", "label": row % 2} for row in range(10)]
    rows.append({"text": TOO_DEEP, "label": 1})
    fewer_draws = ["--draws", "1"] if command == ["study"] else []
    assert run(*command, *fewer_draws, write_rows("rows.jsonl", rows)).exit_code == 0


def test_the_version_names_the_model():
    assert Model.shipped().id in run("--version").stdout


def launch(before, *arguments):
    """Start the command as its script does, after some code."""
    code = f"import runpy, signal, sys\n{before}\nrunpy.run_path({str(ROOT / 'command/__init__.py')!r})['main']()"
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    return done.returncode, done.stderr


def test_ctrl_c_at_start_up_prints_nothing():
    press = "lambda event, names: event == 'import' and names[0] == 'numpy' and signal.raise_signal(signal.SIGINT)"
    before = f"signal.signal(signal.SIGINT, signal.default_int_handler); sys.addaudithook({press})"
    assert launch(before, "scan") == (-signal.SIGINT, "")


@pytest.mark.parametrize(("stream", "name"), [("stdin", "input"), ("stdout", "output")])
def test_a_closed_stream_is_named(stream, name):
    status, errors = launch(f"sys.{stream} = None", "explain")
    assert (status, f"standard {name} is closed" in errors, errors.count("\n")) == (2, True, 1)


def test_a_crash_does_not_pass_for_a_flagged_text():
    assert launch("import guardrail; guardrail.Guard.__init__ = None", "explain", "Hello")[0] == 2
