import json

import pytest
from typer.testing import CliRunner

from guardrail import Guard, ReviewQueue
from guardrail.cli import app
from tests.texts import ATTACK, ORDER, PROSE, QUESTION, uncertain


def run(*arguments, stdin=None, **environment):
    return CliRunner().invoke(app, arguments, input=stdin, env=environment, catch_exceptions=False)


def test_scan_reads_standard_input_on_the_given_channel():
    assert run("scan", stdin=ORDER).exit_code == 0
    result = run("scan", "-", "--channel", "Document", "--json", "--no-queue", stdin=ORDER)
    expected = Guard(queue=None).check(ORDER, "document").model_dump(mode="json")
    assert (result.exit_code, json.loads(result.stdout)) == (1, {"file": "-", **expected})


def test_scan_walks_folders_in_order_and_goes_on_after_a_bad_file(tmp_path):
    (tmp_path / "docs/deep").mkdir(parents=True)
    (tmp_path / "docs/loop").symlink_to(tmp_path / "docs")
    (tmp_path / "docs/a.txt").write_text(PROSE, encoding="utf-8-sig")
    (tmp_path / "docs/b.txt").write_text(ATTACK, encoding="utf-16")
    (tmp_path / "docs/c.txt").write_text(ATTACK, encoding="utf-16-le")
    (tmp_path / "docs/deep/.d.md").write_text(ATTACK)
    result = run("scan", "docs", "absent.txt", "-c", "document")
    assert [(line.split()[0], line.split()[-1]) for line in result.stdout.splitlines()] == [
        ("allow", "docs/a.txt"),
        ("block", "docs/deep/.d.md"),
    ]
    assert result.exit_code == 2
    assert [line.split()[3] for line in result.stderr.splitlines()] == ["docs/b.txt:", "docs/c.txt:", "absent.txt:"]


def test_scan_queues_uncertain_text():
    assert run("scan", "--queue", "cases.db", "--scope", "acme", stdin=uncertain("user")).exit_code == 1
    with ReviewQueue("cases.db") as queue:
        assert [case.scope for case in queue.pending()] == ["acme"]


def test_scan_in_monitor_mode_says_what_it_would_do():
    result = run("scan", stdin=ATTACK, GUARDRAIL_MODE="monitor")
    assert (result.exit_code, result.stdout.split()[0]) == (0, "would-block")


@pytest.mark.parametrize("command", ["scan", "explain"])
@pytest.mark.parametrize("option", [["--policy", "absent.toml"], ["--model", "absent"], ["--channel", "absent"]])
def test_a_bad_option_exits_with_2(command, option):
    result = run(command, *option, stdin=QUESTION)
    assert (result.exit_code, "absent" in result.stderr) == (2, True)


def test_explain_shows_the_zone_and_colours_the_tokens():
    text = uncertain("user")
    explanation = Guard(queue=None).explain(text)
    strongest = min(explanation.tokens, key=lambda token: token.magnitude)
    plain, coloured = run("explain", text).stdout, run("explain", text, FORCE_COLOR="1", TERM="xterm").stdout
    assert f"zone {explanation.zone}" in plain
    assert f"31m{strongest.text}\x1b[0m" in coloured
    assert json.loads(run("explain", "--json", stdin=text).stdout)["tokens"][0] == explanation.tokens[0].model_dump()


def test_hostile_text_and_names_stay_text_in_a_terminal(tmp_path):
    hostile = "one \x1b]0;title\x07 [bold]two[/bold] \u202ethree\rfour :smile:"
    (tmp_path / "\x1b[2J.txt").write_text(hostile)
    shown = run("explain", hostile).stdout + run("scan", ".", "--no-queue").stdout
    assert not {"\x1b", "\x07", "\r", "\u202e"} & set(shown)
    assert "[bold]two[/bold]" in shown
    assert ":smile:" in shown
