import json
from importlib.resources import files
from pathlib import Path

import pytest

from guardrail import Guard, Model, ModelFileError
from tests.texts import ATTACK, ORDER, PROSE, QUESTION


@pytest.fixture
def folder(tmp_path):
    Model.shipped().save(tmp_path / "model")
    return tmp_path / "model"


def edit_manifest(folder, **changes):
    manifest = folder / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | changes))


@pytest.mark.parametrize("channel", ["user", "tool", "instructions"])
def test_a_saved_model_gives_the_same_verdicts(folder, channel):
    texts = [ATTACK, PROSE, QUESTION, "qwxzv ignroe"]
    assert Guard(model=folder, queue=None).check_many(texts, channel) == Guard(queue=None).check_many(texts, channel)


@pytest.mark.parametrize(
    ("text", "channel", "distance", "cocoten_score"),
    [(PROSE * 9, "tool", 1.2003, 0), (ORDER, "instructions", 0.5272, 1), ("Who rebuilt the harbour?", "user", -0.5, 0)],
)
def test_a_model_of_format_1_scores_as_in_the_release_that_saved_it(text, channel, distance, cocoten_score):
    verdict = Guard(model=Path(__file__).parents[1] / "fixtures/model_format_1", queue=None).check(text, channel)
    assert (verdict.distance, verdict.cocoten_score) == pytest.approx((distance, cocoten_score), abs=1e-3)


def test_the_shipped_model_is_small():
    assert sum(len(file.read_bytes()) for file in files("guardrail_trained").iterdir() if file.is_file()) < 15_000_000


def test_windows_line_ends_are_no_damage(folder):
    manifest, saved = folder / "model.json", Model.load(folder).id
    manifest.write_bytes(manifest.read_bytes().replace(b"\n", b"\r\n"))
    assert Model.load(folder).id == saved


@pytest.mark.parametrize("name", ["model.json", "arrays.npz"])
def test_a_truncated_file_is_damaged(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-40])
    with pytest.raises(ModelFileError, match="damaged"):
        Model.load(folder)


def test_missing_arrays_or_an_edited_setting_are_damage(folder):
    edit_manifest(folder, heads={})
    with pytest.raises(ModelFileError, match="checksum"):
        Model.load(folder)
    (folder / "arrays.npz").unlink()
    with pytest.raises(ModelFileError, match=r"damaged.*arrays\.npz"):
        Model.load(folder)


@pytest.mark.parametrize("manifest", ['{"format": "layers-model"}', "[]"])
def test_a_foreign_model_is_named_as_such(folder, manifest):
    (folder / "model.json").write_text(manifest)
    with pytest.raises(ModelFileError, match="not a langchain-guardrail model"):
        Model.load(folder)


def test_a_newer_model_asks_for_an_upgrade(folder):
    edit_manifest(folder, version=99)
    with pytest.raises(ModelFileError, match=r"format 99.*Upgrade"):
        Guard(model=folder)


def test_a_wrong_path_says_what_was_expected(folder):
    with pytest.raises(FileNotFoundError, match="no model at"):
        Guard(model=folder / "absent")
    with pytest.raises(ModelFileError, match="expected a folder"):
        Guard(model=folder / "arrays.npz")
