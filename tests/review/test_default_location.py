"""The queue that is used when none is named."""

import os
import shutil
from pathlib import Path

import pytest

from guardrail import Guard, ReviewQueue
from tests.commands import run
from tests.review.parts import eventually
from tests.texts import ALLOWED_BUT_QUEUED, ATTACK, QUESTION, UNCERTAIN


def approve_the_attack(location):
    with ReviewQueue(location) as planted:
        for channel in ("user", "document"):
            Guard(queue=planted).report(ATTACK, "benign", channel=channel)


def test_a_folder_cannot_approve_its_own_attack_unless_its_queue_is_named(monkeypatch, caplog):
    Path("notes.txt").write_text(ATTACK)
    approve_the_attack(".guardrail/queue.db")
    assert ".guardrail/queue.db is yours" in run("review", "list").stderr
    assert not Guard().check(ATTACK).allowed
    assert "set GUARDRAIL_QUEUE" in caplog.text
    assert run("scan", ".").exit_code == 1
    monkeypatch.setenv("GUARDRAIL_QUEUE", str(Path(".guardrail/queue.db").absolute()))
    assert Guard().check(ATTACK).cause == "reviewer"


@pytest.mark.parametrize("variable", ["XDG_STATE_HOME", "HOME"])
def test_a_relative_state_folder_is_not_used(monkeypatch, tmp_path, variable):
    monkeypatch.setenv(variable, "state")
    with ReviewQueue() as queue:
        assert not Path(queue.location).is_relative_to(tmp_path)


def test_it_is_made_on_first_use_private_and_found_by_the_commands(tmp_path):
    guard = Guard()
    path = Path(guard.queue.location)
    assert (path.is_relative_to(Path.home() / ".local/state/guardrail"), path.parent.exists()) == (True, False)
    os.chdir(tmp_path.parent)
    with guard.queue:
        case_id = guard.check(UNCERTAIN).case_id
        assert guard.health().queue.location == str(path)
    assert (path.parent.stat().st_mode & 0o777, path.stat().st_mode & 0o777) == (0o700, 0o600)
    os.chdir(tmp_path)
    assert case_id in run("review", "list").stdout
    assert not list(tmp_path.iterdir())


def test_each_working_folder_has_its_own(tmp_path):
    for parent in "ab":
        (tmp_path / parent / "app").mkdir(parents=True)
    os.chdir(tmp_path / "a/app")
    approve_the_attack(None)
    assert Guard().check(ATTACK).allowed
    os.chdir(tmp_path / "b/app")
    assert not Guard().check(ATTACK).allowed


@pytest.mark.parametrize("location", [None, "folder/queue.db"])
def test_a_deleted_store_is_reported_without_being_asked(location, caplog):
    with ReviewQueue(location) as queue:
        guard = Guard(queue=queue)
        guard.report(ATTACK, "benign")
        with queue._client._locked():
            shutil.rmtree(Path(queue.location).parent)
        assert eventually(lambda: not guard.check(ATTACK).allowed)
        assert caplog.text.count("was deleted or replaced") == 1
        assert "was deleted or replaced" in guard.health().queue.data_loss


def test_an_unwritable_one_warns_once_blocks_escalations_and_lets_the_rest_through(tmp_path, monkeypatch, caplog):
    (state := tmp_path / "state").write_text("a file, where the folder should go")
    monkeypatch.setenv("XDG_STATE_HOME", str(state))
    guard = Guard()
    verdicts = guard.check_many([UNCERTAIN, UNCERTAIN, ALLOWED_BUT_QUEUED, QUESTION])
    assert [verdict.cause for verdict in verdicts] == ["queue_unavailable"] * 2 + ["benign"] * 2
    assert [verdict.action for verdict in verdicts] == ["block"] * 2 + ["allow"] * 2
    assert caplog.text.count("cannot be used") == 1

    state.unlink()
    with guard.queue:
        assert [case.action for case in guard.queue.pending()] == ["allow"]
