"""`guardrail rank` and `guardrail study`."""

import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from guardrail import CoCoTen
from guardrail.cli import app
from guardrail.evaluation.cocoten import study
from guardrail.evaluation.cocoten.methods import all_methods
from guardrail.evaluation.cocoten.trials import Result, Trials
from guardrail.io import read_examples
from tests.core.test_cocoten import TOPICS, corpus


def write(texts, labels):
    rows = (
        {"text": text, "label": None if label < 0 else int(label)} for text, label in zip(texts, labels, strict=True)
    )
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))


def trials(texts, labels, shares=(0.1,)):
    write(texts, labels)
    return Trials(read_examples([Path("rows.jsonl")]), shares, draws=3, seed=0)


def run(command, *options):
    return CliRunner().invoke(app, [command, "rows.jsonl", *options])


def ranked(*options):
    return [json.loads(line) for line in run("rank", "--json", *options).stdout.splitlines()]


def test_the_farthest_from_the_corpus_come_first_and_need_no_labels():
    texts, _ = corpus(30, 0)
    write(texts, [-1] * 30)
    centrality = CoCoTen().fit(texts).centrality_
    rows = ranked("--top", "0")
    assert [row["text"] for row in rows] == [texts[row] for row in centrality.argsort()[::-1]]
    assert rows[0]["distance"] == centrality.max()
    assert [row["place"] for row in ranked("--reverse", "--top", "2")] == [row["place"] for row in rows[:-3:-1]]


def test_a_class_is_ranked_from_its_own_centroid_with_the_texts_that_its_label_spreads_to():
    texts, labels = corpus(200, 0)
    write(texts, [*labels[:10], *[-1] * 190])
    attacks = CoCoTen().fit(texts).embedding_[1::2]
    rows = ranked("--class", "attack", "--top", "0")
    assert {row["text"] for row in rows} == set(texts[1::2])
    expected = np.sort(np.linalg.norm(attacks - attacks.mean(axis=0), axis=1))
    assert [row["distance"] for row in rows] == pytest.approx(expected)


def test_with_raw_counts_a_long_text_is_farthest_and_its_escapes_stay_text():
    texts, labels = corpus(20, 0)
    write([*texts, "\x1b[2J\u202e\n" + " ".join(TOPICS[1] * 40)], [*labels, 1])
    (line,) = run("rank", "--as-published", "--top", "1").stdout.splitlines()
    assert "21  \\x1b[2J\\u202e ignore your" in line


@pytest.mark.parametrize(
    ("arguments", "labels", "message"),
    [
        (["rank"], [], "no texts"),
        (["rank", "--class", "attack"], [0, -1, -1], "0 attacks"),
        (["study"], [0] * 9 + [1] * 4, "9 benign and 4 attacks"),
    ],
)
def test_too_little_input_is_one_line_of_error(arguments, labels, message):
    write(corpus(len(labels), 0)[0], labels)
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_draw_keeps_a_share_of_each_class_and_unlabelled_texts_are_never_tested():
    labels = np.repeat([0, 1, -1], [100, 25, 10])
    drawn = trials(corpus(135, 0)[0], labels)
    assert sorted(np.concatenate([fold.test for fold in drawn.folds])) == list(range(125))
    for fold in drawn.folds:
        assert sorted([*fold.train, *fold.test]) == list(range(135))
        first, second, _ = drawn.given_labels(fold, 0.1)
        assert np.bincount(first + 1).tolist() == [100, 8, 2]
        assert (first == labels[fold.train])[first != -1].all()
        assert (first != second).any()
        assert np.bincount(next(drawn.given_labels(fold, 0.005)) + 1).tolist() == [108, 1, 1]


def test_reusing_a_decomposition_gives_what_a_fresh_estimator_gives():
    texts, _ = corpus(60, 0)
    drawn = trials(texts, np.random.RandomState(0).randint(2, size=60))  # noise, so that any difference shows
    methods = all_methods(seed=0)
    inside, folded_in = (methods[f"ours, {form}"](texts, drawn.folds) for form in ("transductive", "folded in"))
    for fold, learn_inside, learn_folded_in in zip(drawn.folds, inside, folded_in, strict=True):
        for given in drawn.given_labels(fold, 0.3):
            hidden = np.full(60, -1)
            hidden[fold.train] = given
            assert (learn_inside(given) == CoCoTen().fit(texts, hidden).transduction_[fold.test]).all()
            fresh = CoCoTen().fit(np.take(texts, fold.train), given)
            assert (learn_folded_in(given) == fresh.predict(np.take(texts, fold.test))).all()


def test_the_study_reports_every_method_and_draws_its_pictures(monkeypatch):
    monkeypatch.setattr(study, "SHARES", (0.2,))
    monkeypatch.setattr(study, "SWEPT", {"rank": (1, 4), "window": (3,)})
    texts, labels = corpus(50, 0)
    write(texts, [*labels[:-1], -1])
    report = json.loads(run("study", "--draws", "1", "--pictures", "new/folder", "--json").stdout)
    assert report["methods"].keys() == all_methods(0).keys()
    assert report["methods"]["ours, folded in"]["f1"][0] > 0.8
    by_rank = report["sweeps"]["rank"]["ours"]
    assert by_rank["1"]["f1"] < by_rank["4"]["f1"]
    assert [path.read_bytes()[1:4] for path in Path("new/folder").iterdir()] == [b"PNG"] * 2


def test_the_table_is_markdown_with_a_column_for_each_share():
    header, _, row = study.markdown_table({"mine": Result([0.914] * 7, [0.1] * 7, 2)}).splitlines()
    assert header.replace(" ", "") == "|macroF1|20%|10%|5%|3%|2%|1%|0.5%|seconds|"
    assert row.replace(" ", "") == "|mine|" + "0.91±0.10|" * 7 + "2.0|"
