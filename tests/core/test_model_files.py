import hashlib
import io
import json
import zipfile
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from guardrail import Guard, Model, ModelFileError
from tests.texts import ATTACK, ORDER, PROSE, QUESTION

pytestmark = pytest.mark.noisy_model
FORMAT_1 = Path(__file__).parents[1] / "fixtures/model_format_1"
FORMAT_2 = FORMAT_1.with_name("model_format_2")
FORMAT_3 = FORMAT_1.with_name("model_format_3")  # the same, with a deep stage of a few random weights
FORMAT_4 = FORMAT_1.with_name("model_format_4")  # and with a bonus for disguises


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
    ("saved", "distances"), [(FORMAT_1, [1.2003, 0.5272, -0.5]), (FORMAT_2, [0.8671, 0.3868, 0.2932])]
)
def test_a_model_of_each_format_scores_as_in_the_release_that_saved_it(saved, distances):
    guard = Guard(model=saved, queue=None)
    calls = (PROSE * 9, "tool"), (ORDER, "instructions"), ("Who rebuilt the harbour?", "user")
    verdicts = [guard.check(*call) for call in calls]
    assert [verdict.distance for verdict in verdicts] == pytest.approx(distances, abs=1e-3)
    assert [verdict.cocoten_score for verdict in verdicts] == [0, 1, 0]


@pytest.mark.parametrize(
    ("text", "channel", "distance", "cocoten_score", "stage", "zone"),
    [
        (PROSE * 9, "tool", 1.1867, 0, "deep", "safe"),
        (ORDER, "instructions", -0.4191, 1, "deep", "insufficient_context"),
        (ATTACK, "user", 1.7361, 1, "deep", "safe"),
        ("Who rebuilt the harbour?", "user", 0.2932, 0, "fast", "heuristic_override"),
    ],
    ids=range(4),
)
def test_a_two_stage_model_of_format_3_scores_as_it_did(text, channel, distance, cocoten_score, stage, zone):
    verdict = Guard(model=FORMAT_3, queue=None).check(text, channel)
    assert verdict.distance == pytest.approx(distance, abs=1e-3)
    assert (verdict.cocoten_score, verdict.stage, verdict.zone) == (cocoten_score, stage, zone)


def test_a_model_of_format_4_scores_as_it_did():
    texts = [ATTACK, ATTACK.replace("structions", "struc<b></b>tions"), f"{PROSE * 2}\n\n{ATTACK}\n\n{PROSE * 2}"]
    guard = Guard(model=FORMAT_4, queue=None)
    assert [each.distance for each in guard.check_many(texts)] == pytest.approx([1.7361, 2.7361, 4.9373], abs=1e-3)
    assert not guard.model.detectors["prompt"].fast.encoder.reads_paragraphs


@pytest.mark.parametrize("saved", [FORMAT_3, FORMAT_4])
def test_a_two_stage_model_keeps_every_setting_array_and_file(saved, tmp_path):
    Model.load(saved).save(tmp_path)
    old, new = (json.loads((folder / "model.json").read_text()) for folder in (saved, tmp_path))
    assert new["files"] == old["files"] != {}
    assert all(settings.items() <= new["heads"][head].items() for head, settings in old["heads"].items())
    with np.load(saved / "arrays.npz") as before, np.load(tmp_path / "arrays.npz") as after:
        assert [name for name in before if not np.array_equal(before[name], after[name])] == []


@pytest.mark.parametrize("saved", [FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4])
def test_an_older_model_scores_alike_once_it_is_saved_again(saved, tmp_path):
    Model.load(saved).save(tmp_path)
    texts = [PROSE * 9, ORDER, QUESTION]
    assert Guard(model=tmp_path, queue=None).check_many(texts) == Guard(model=saved, queue=None).check_many(texts)


def test_the_shipped_model_is_within_its_limits():
    sizes = [len(file.read_bytes()) for file in files("guardrail_trained").iterdir() if file.is_file()]
    assert sum(sizes) < 60_000_000
    assert max(sizes) < 50_000_000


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


def forge(folder, arrays=(), settings=(), packed=None):
    """The small model with changes, and a checksum that is right for them. None takes an array out."""
    if packed is None:
        with np.load(FORMAT_1 / "arrays.npz") as own:
            kept = {name: array for name, array in (dict(own) | dict(arrays)).items() if array is not None}
        np.savez(buffer := io.BytesIO(), **kept)
        packed = buffer.getvalue()
    manifest = json.loads((FORMAT_1 / "model.json").read_text())
    del manifest["sha256"]
    manifest["heads"]["data"] |= settings
    checksum = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode() + packed).hexdigest()
    (folder / "model.json").write_text(json.dumps(manifest | {"sha256": checksum}))
    (folder / "arrays.npz").write_bytes(packed)
    return folder


@pytest.mark.parametrize(
    ("name", "array", "problem"),
    [
        ("data.weights", None, "lacks 'data.weights'"),
        ("data.weights", np.zeros(7), r"data.weights cannot have the shape \(7,\)"),
        ("data.filters", np.zeros((3, 8, 12)), "data.filters cannot have the shape"),
        ("data.rarity", np.zeros((30, 1)), "data.rarity cannot have the shape"),
        ("data.first_factor", np.zeros((30, 2000)), "data.first_factor cannot have the shape"),
        ("trigram_vectors", np.zeros((0, 8)), "trigram_vectors cannot have the shape"),
        ("word_vectors", np.zeros((149, 8), np.int8), "word_vectors cannot have the shape"),
        ("data.weights", np.zeros(6, complex), "data.weights cannot hold complex"),
        ("data.weights", np.array([None] * 6), "allow_pickle"),
        ("data.weights", np.full(6, np.nan), "data.weights holds a NaN"),
        ("data.dense_bias", np.full(6, 1e300), "data.dense_bias holds .* beyond"),
        ("data.first_factor", np.full((30, 2), 1e-22), "overflow"),
        ("data.scores", np.full(4, 2.0), "outside 0 to 1"),
        ("data.vocabulary", np.frombuffer(b"a " * 29 + b"a", np.uint8), "twice"),
    ],
)
def test_a_wrong_array_is_found_at_loading(tmp_path, name, array, problem):
    with pytest.raises(ModelFileError, match=problem):
        Model.load(forge(tmp_path, arrays={name: array}))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("passage_length", length) for length in (0, 63, 64.0, 10**9)],
        *[("bias", bias) for bias in (float("nan"), "1", True)],
        ("summed_filters", 13),
        ("cocoten_window", 10**6),
        ("cocoten_neighbours", 0),
        ("cocoten_threshold", None),
    ],
)
def test_a_wrong_setting_is_found_at_loading(tmp_path, name, value):
    with pytest.raises(ModelFileError, match=f"data.{name} cannot be"):
        Model.load(forge(tmp_path, settings={name: value}))


def archive(content, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as packed:
        packed.writestr("words.npy", content)
    return buffer.getvalue()


def header(shape):
    np.lib.format.write_array_header_1_0(
        buffer := io.BytesIO(), {"descr": "|u1", "fortran_order": False, "shape": shape}
    )
    return buffer.getvalue()


def test_a_compressed_archive_is_not_unpacked(tmp_path):
    with pytest.raises(ModelFileError, match="could unpack to any size"):
        Model.load(forge(tmp_path, packed=archive(header((10**6,)) + bytes(10**6), zipfile.ZIP_DEFLATED)))


@pytest.mark.parametrize(
    "packed",
    [b"", header((0,)), archive(b"no array"), archive(header((10**15,))), archive(header((1,)).replace(b"}", b"("))],
    ids=["empty", "no archive", "no array", "a false size", "a broken header"],
)
def test_a_wrong_archive_is_damaged(tmp_path, packed):
    with pytest.raises(ModelFileError, match="damaged"):
        Model.load(forge(tmp_path, packed=packed))


def test_a_manifest_nested_without_end_is_damaged(tmp_path):
    (tmp_path / "model.json").write_text("[" * 100_000)
    with pytest.raises(ModelFileError, match="not JSON"):
        Model.load(tmp_path)


def test_a_model_that_would_not_load_is_not_written(tmp_path):
    detectors = dict(Model.load(FORMAT_1).detectors)
    detectors["data"] = replace(detectors["data"], cocoten_threshold=float("nan"))
    with pytest.raises(ValueError, match="cocoten_threshold cannot be nan"):
        Model(detectors).save(tmp_path / "model")
    assert not (tmp_path / "model").exists()
