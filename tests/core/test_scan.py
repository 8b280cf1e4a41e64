import json
import os
import pty
import signal
import subprocess
import sys
import time
from operator import length_hint
from pathlib import Path
from unittest.mock import patch

import dask
import pytest
from distributed import Client, LocalCluster

from guardrail import Channel, Guard, Model, Policy, ReviewQueue, scanning
from guardrail.scanning import Scanner, Text
from guardrail.verdict import digest_of
from tests import fake_model
from tests.commands import run, write_rows
from tests.conftest import ROOT
from tests.texts import ATTACK, ORDER, PROSE, QUESTION, UNCERTAIN

CLUSTER = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}


def verdicts_in(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def as_prompt(text):
    return Text(text, Channel.USER, None)


@pytest.fixture
def folder():
    """The model, for other processes."""
    return fake_model.folder_of(Model.shipped())


@pytest.fixture
def texts(monkeypatch):
    """Distinct texts of every verdict. With batches made small, they are enough for workers, and several stretches."""
    monkeypatch.setattr(scanning, "_WORK_OF_A_BATCH", 2_000)
    monkeypatch.setattr(scanning, "_WORK_WORTH_WORKERS", 10_000)
    monkeypatch.setattr(scanning, "_BATCHES_AHEAD", 5)
    return [text + " " * count for count in range(40) for text in (QUESTION, ATTACK, UNCERTAIN, PROSE)]


@pytest.fixture
def no_scoring_here(monkeypatch, texts):
    """The expected verdicts. From then on, only other processes can score."""
    guard = Guard(queue="expected.db")
    expected = [verdict.model_dump(mode="json") for verdict in guard.check_many(texts)]
    guard.queue.close()
    monkeypatch.delattr("guardrail.detectors.cascade.Cascade.examine_many")
    return expected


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
        ("block", "docs/b.txt"),
        ("block", "docs/deep/.d.md"),
    ]
    assert result.exit_code == 2
    assert [line.split()[3] for line in result.stderr.splitlines()] == ["docs/c.txt:", "absent.txt:"]


def test_scan_queues_uncertain_text():
    assert run("scan", "--queue", "cases.db", "--scope", "acme", stdin=UNCERTAIN).exit_code == 1
    with ReviewQueue("cases.db") as queue:
        assert [case.scope for case in queue.pending()] == ["acme"]


def test_scan_in_monitor_mode_says_what_it_would_do():
    result = run("scan", stdin=ATTACK, GUARDRAIL_MODE="monitor")
    assert (result.exit_code, result.stdout.split()[0]) == (0, "would-block")


def test_spans_point_into_a_file_with_its_markup_and_line_ends():
    text = f"<p>Café</p>\r\n{PROSE * 3}\r\n<!-- {ATTACK} -->\r\n"
    Path("page.html").write_bytes(text.encode())
    [verdict] = verdicts_in(run("scan", "page.html", "--json", "--no-queue", "-c", "document"))
    assert verdict["digest"] == digest_of(text)
    assert any("Ignore all previous" in text[span["start"] : span["end"]] for span in verdict["spans"])


@pytest.mark.parametrize("disguise", [b"\xff\xfe", b"\xe9 "])
def test_a_file_cannot_choose_its_own_encoding(disguise):
    result = run("scan", "--no-queue", stdin=disguise + ATTACK.encode().ljust(200))
    assert (result.exit_code, result.stdout) == (2, "")
    assert "it is not UTF-" in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("option", [[], ["--encoding", "cp1252"]])
def test_a_byte_order_mark_gives_the_encoding(encoding, option):
    text = f"今日の天気はどうですか。 Какая сегодня погода в городе? {ATTACK}"
    [verdict] = verdicts_in(run("scan", "--json", "--no-queue", *option, stdin=f"\ufeff{text}".encode(encoding)))
    assert (verdict["action"], verdict["digest"]) == ("block", digest_of(text))


def test_files_are_documents_unless_a_channel_is_named():
    Path("order.txt").write_text(ORDER)
    assert [run("scan", "order.txt", "--no-queue", *option).exit_code for option in ([], ["-c", "user"])] == [1, 0]
    assert run("explain", "--file", "order.txt").stdout.startswith("block")
    assert run("explain", ORDER).stdout.startswith("allow")


def test_the_user_can_choose_the_encoding():
    assert run("scan", "--no-queue", "--encoding", "utf-16", stdin=ATTACK.encode("utf-16")).exit_code == 1
    assert run("scan", "--encoding", "base64", stdin=ATTACK).exit_code == 2


def test_a_file_over_the_limit_is_blocked_under_the_digest_of_all_of_it():
    Path("policy.toml").write_text("max_characters = 100")
    text = "é " * 2**20
    [verdict] = verdicts_in(run("scan", "--policy", "policy.toml", "--json", stdin=text))
    assert (verdict["cause"], verdict["digest"]) == ("too_large", digest_of(text))


def test_rows_are_screened_only_on_request_and_a_bad_one_is_reported():
    Path("corpus").mkdir()
    Path("corpus/a.csv").write_text(f"ID;Text\n1;{QUESTION}\n2;{ATTACK}\n", encoding="utf-16")
    write_rows("corpus/b.jsonl", [{"text": 7}, {"text": ATTACK, "label": "other", "channel": "other"}])
    Path("corpus/c.py").write_text(QUESTION)
    result = run("scan", "corpus", "--rows", "--json", "--no-queue")
    assert [(verdict["file"], verdict.get("row"), verdict["action"]) for verdict in verdicts_in(result)] == [
        ("corpus/a.csv", 2, "allow"),
        ("corpus/a.csv", 3, "block"),
        ("corpus/b.jsonl", 2, "block"),
        ("corpus/c.py", None, "allow"),
    ]
    assert (result.exit_code, "corpus/b.jsonl, line 1" in result.stderr) == (2, True)
    assert run("scan", "corpus/b.jsonl", "--no-queue").stdout.split()[-1] == "corpus/b.jsonl"
    assert run("scan", "--rows", "--no-queue", stdin=json.dumps({"text": ATTACK})).stdout.endswith("-, line 1\n")


def test_workers_give_the_same_verdicts_in_order_and_every_case_is_queued(texts, no_scoring_here, folder):
    write_rows("rows.jsonl", [{"text": text} for text in texts])
    options = "-c", "user", "--jobs", "2", "--model", str(folder), "--queue", "sqlite:///cases.db"
    result = run("scan", "rows.jsonl", "--rows", "--json", *options)
    assert verdicts_in(result) == [
        {"file": "rows.jsonl", "row": row, **verdict} for row, verdict in enumerate(no_scoring_here, 1)
    ]
    with ReviewQueue("cases.db") as queue:
        assert {case.id for case in queue.pending()} == {verdict["case_id"] for verdict in no_scoring_here} - {None}


def test_a_reviewers_decision_outranks_a_workers_score(texts, queue, folder):
    scanner = Scanner(folder, None, queue)
    Guard(queue=queue).report(ATTACK, "benign")
    batches = scanner.scan(texts, as_prompt, jobs=2)
    assert [text for batch in batches for text, verdict in batch if verdict.cause == "reviewer"] == [ATTACK]


def test_input_is_not_read_far_ahead_of_the_results(texts, folder):
    unread = iter(texts)
    batches = Scanner(folder, None).scan(unread, as_prompt, jobs=2)
    next(batches)
    time.sleep(0.5)  # a slow consumer, which the workers could outrun
    assert length_hint(unread) > len(texts) / 2
    assert list(batches)


@pytest.mark.shipped_model
def test_workers_load_the_shipped_model_when_none_is_named():
    scanner = Scanner(None, None)
    with patch.object(scanning, "_is_worth_workers", return_value=True):
        [batch] = scanner.scan([ATTACK, PROSE], as_prompt, jobs=2)
    assert [verdict.allowed for _, verdict in batch] == [False, True]


def test_a_worker_with_another_model_refuses(texts):
    Model.shipped().save("model")
    scanner = Scanner(Path("model"), None)
    Model.load(ROOT / "tests/fixtures/model_format_1").save("model")
    with pytest.raises(ValueError, match=scanner.model.id):
        list(scanner.scan(texts, as_prompt, jobs=2))


def test_a_cluster_finishes_the_scan_when_a_worker_is_killed(texts, no_scoring_here, queue, folder):
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        LocalCluster(n_workers=2, threads_per_worker=2, **CLUSTER) as cluster,
        Client(cluster) as client,
    ):
        victim, verdicts = min(client.run(os.getpid).values()), []
        scanner = Scanner(folder, Policy(), queue)
        for batch in scanner.scan(texts, as_prompt, scheduler=cluster.scheduler_address):
            if not verdicts:
                os.kill(victim, signal.SIGKILL)
            verdicts += [verdict for _, verdict in batch]
        assert victim not in client.run(os.getpid).values()
        arguments = "--no-queue", "--model", str(folder), "--scheduler", cluster.scheduler_address
        assert run("scan", *arguments, stdin=ATTACK).exit_code == 1
    assert [verdict.model_dump(mode="json") for verdict in verdicts] == no_scoring_here
    assert {case.id: case.count for case in queue.pending()} == {
        verdict.case_id: 1 for verdict in verdicts if verdict.case_id
    }


def test_a_cluster_of_one_thread_does_the_scoring_and_one_of_none_is_an_error(no_scoring_here, folder, monkeypatch):
    monkeypatch.setattr(scanning, "_CONNECT_SECONDS", 2)
    with LocalCluster(n_workers=0, threads_per_worker=1, **CLUSTER) as cluster:
        arguments = "scan", "--no-queue", "--model", str(folder), "--scheduler", cluster.scheduler_address
        assert "no worker of" in run(*arguments, stdin=ATTACK).stderr
        cluster.scale(1)
        cluster.wait_for_workers(1)
        assert run(*arguments, stdin=ATTACK).stdout.split()[:2] == ["block", "attack"]


def test_a_small_scan_starts_no_workers_and_shows_its_bar_only_on_the_terminal(folder):
    Path("a.txt").write_text(QUESTION)
    code = "import sys; from guardrail.cli import app; app(standalone_mode=False); print('joblib' in sys.modules)"
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:  # noqa: PTH123 (descriptors)
        command = [sys.executable, "-c", code, "scan", "a.txt", "--model", folder]
        printed = subprocess.check_output(command, stderr=stderr, env=os.environ | {"TERM": "xterm"}, text=True)
        assert b"Screening" in shown.read(4096)
    assert printed.split()[-2:] == ["a.txt", "False"]


def test_finding_no_text_is_an_error():
    Path("unmounted").mkdir()
    result = run("scan", "unmounted")
    assert (result.exit_code, result.stderr) == (2, "guardrail: there are no texts in unmounted\n")


def test_excluded_files_are_passed_over():
    Path("corpus/images").mkdir(parents=True)
    Path("corpus/a.md").write_text(PROSE)
    Path("corpus/images/a.png").write_bytes(b"\x89PNG")
    assert run("scan", "corpus").exit_code == 2
    result = run("scan", "corpus", "--json", "--exclude", "*.pdf", "--exclude", "*.png")
    assert (result.exit_code, [verdict["file"] for verdict in verdicts_in(result)]) == (0, ["corpus/a.md"])


def test_a_choice_among_text_columns_is_said():
    result = run("scan", "--rows", write_rows("rows.jsonl", [{"question": ATTACK, "content": PROSE}] * 2))
    assert result.stderr.count("screening the column content, not question") == 1


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("command", ["scan", "explain"])
def test_output_that_cannot_be_written_is_an_error_and_no_verdict(command, folder):
    def ending(output):
        program = [sys.executable, "-c", "from guardrail.cli import app; app()", command, "--json", "--model", folder]
        done = subprocess.run(program, input=QUESTION, stdout=output, stderr=subprocess.PIPE, text=True)
        return done.returncode, done.stderr

    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed, Path("/dev/full").open("w") as full:
        assert ending(closed) == (2, "")
        assert ending(full) == (2, "guardrail: [Errno 28] No space left on device\n")
