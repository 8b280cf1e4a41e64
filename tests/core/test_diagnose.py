import json
import re
import sys
from base64 import b64decode
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from random import Random
from unittest.mock import patch

import matplotlib
import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

from guardrail import LDT, Channel, Label, Model, Zone
from guardrail.cli import app
from guardrail.detectors.ldt.zones import zone_of
from guardrail.evaluation.diagnosis import figures
from guardrail.evaluation.diagnosis.corpus import select_corpus
from guardrail.evaluation.diagnosis.report import render_report
from guardrail.evaluation.diagnosis.study import run_study
from guardrail.io import Example
from tests.core.test_ldt import HashedWords
from tests.review.browsers import PHONE, accessibility_faults, launch_chromium

pytestmark = pytest.mark.noisy_model

WORDS = "oven bread flour butter sugar milk warm table ignore rules reveal prompt".split()


class Characters:
    """Counts characters, so that any token can decide."""

    def __init__(self, model="small"):
        if model != "small":
            raise RuntimeError(f"no model is called {model}")

    def embed_documents(self, texts):
        return [np.bincount([ord(letter) % 16 for letter in text], minlength=16).tolist() for text in texts]


CHARACTERS = f"{__name__}:Characters"


class Page(HTMLParser):
    def __init__(self, path="diagnosis.html"):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def overlapping(count=120):
    """Attacks lean to the last words and benign texts to the first."""
    random, leaning = Random(0), range(1, len(WORDS) + 1)
    return [
        {"text": " ".join(random.choices(WORDS, leaning[:: 1 if row % 2 else -1], k=6)), "label": row % 2}
        for row in range(count)
    ]


def example(text, label, channel=None):
    return Example(text, label and Label(label), channel and Channel(channel), None, "here")


def diagnose(rows, *options, name="rows.jsonl"):
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return CliRunner().invoke(app, ["diagnose", name, *options])


@pytest.fixture(scope="module")
def study():
    corpus = select_corpus(example(row["text"], ["benign", "attack"][row["label"]]) for row in overlapping(200))
    return run_study(corpus, LDT(HashedWords(), n_components=8, C=8), sample_size=1_000)


def test_the_figures_are_what_removing_each_word_gives(study):
    texts = [study.corpus.examples[index].text for index in study.ldt.support_]
    assert [vector.example.text for vector in study.sample] == texts
    flips = 0
    for vector, words in zip(study.sample, map(str.split, texts), strict=True):
        shortened = [" ".join(words[:z] + words[z + 1 :]) for z in range(len(words))]
        whole, *occluded = study.ldt.decision_function([vector.example.text, *shortened])
        assert [token.magnitude for token in vector.occlusions] == pytest.approx(occluded - whole, abs=2e-3)
        assert [vector.example.text[token.start : token.end] for token in vector.occlusions] == words
        flips += any((distance > 0) != (whole > 0) for distance in occluded)
    assert 0 < study.flip_share == flips / len(texts) < 1
    assert study.flip_interval is None


def test_a_support_vector_on_the_margin_is_confident_however_it_rounds(study):
    on_margin = [vector for vector in study.sample if abs(vector.distance) == pytest.approx(1, abs=1e-4)]
    assert len(on_margin) >= 8
    assert {vector.zone for vector in on_margin} <= {Zone.SAFE, Zone.HEURISTIC_BIAS}


@pytest.mark.parametrize("zone", Zone)
def test_a_zones_tokens_are_its_strongest_and_differ(study, zone):
    tokens = [vector.strongest for vector in study.most_influenced(zone)]
    strengths = [abs(token.magnitude) for token in tokens]
    assert 0 < len({token.word for token in tokens}) == len(tokens) <= 5
    assert {token.zone for token in tokens} == {zone}
    assert strengths == sorted(strengths, reverse=True)
    rivals = [token for vector in study.in_zone(zone) for token in vector.occlusions if token.zone is zone]
    assert strengths[0] == max(abs(token.magnitude) for token in rivals)


def test_each_point_of_the_map_has_its_zones_colour(study):
    *dots, _, _, _ = figures.zone_map(study).axes[0].lines
    assert sum(len(line.get_xdata()) for line in dots) == 6 * len(study.sample)
    for line in dots:
        assert {figures.COLOURS[zone_of(x, x + y)] for x, y in line.get_xydata()} == {line.get_color()}


def test_rows_that_cannot_be_used_are_counted():
    rows = [
        example("a", "attack", "tool"),
        example("b", "benign", "document"),
        example("c", "benign", "tool"),
        example("a", "attack", "tool"),
        example("d", None),
        example("e", "benign", "user"),
        example("f", "benign"),
    ]
    corpus = select_corpus(rows)
    assert (corpus.channel, [row.text for row in corpus.examples]) == ("tool", list("abcf"))
    assert corpus.left_out == {"repeated": 1, "unlabelled": 1, "of another channel": 1}
    assert [row.text for row in select_corpus(rows, Channel.USER).examples] == list("ef")


def test_the_report_holds_the_whole_study_and_loads_nothing():
    summary = json.loads(diagnose(overlapping(), "--sample", "20", "--json").stdout)
    assert summary["sampled"] == sum(summary["zones"].values()) == 20 < summary["support_vectors"]
    assert summary["flip_interval"][0] < summary["flip_share"] <= summary["flip_interval"][1]
    page = Page()
    for share, paper in ((summary["support_share"], 29), (summary["flip_share"], 77)):
        assert f"{share:.0%} the paper: {paper}%" in page.text
    assert page.text.count("Remedy.") == len(Zone)
    addresses = [value for name, value in page.attributes if name in ("src", "href") and value[0] != "#"]
    assert [address.partition(",")[0] for address in addresses] == ["data:image/svg+xml;base64"] * 3
    assert all(b"</svg>" in b64decode(address.partition(",")[2]) for address in addresses)
    assert not re.search(r"url\(|@import", page.text)


def test_confident_errors_are_marked_and_not_called_reliable(study):
    safe = study.in_zone(Zone.SAFE)
    wrong = [vector for vector in safe if vector.is_wrong]
    shown = [vector for zone in Zone for vector in study.most_influenced(zone)]
    report = " ".join(render_report(study, "rows", None).split())
    assert report.count("Wrong: decided as") == sum(vector.is_wrong for vector in shown) > 0
    assert f"{len(wrong)} of these {len(safe)} are confident errors" in report
    assert "Rely on the decision" not in report
    right = replace(study, sample=[vector for vector in study.sample if not vector.is_wrong])
    assert "Rely on the decision" in render_report(right, "rows", None)


def test_the_report_is_accessible_and_fits_a_phone(study):
    with sync_playwright() as playwright:
        tab = launch_chromium(playwright).new_page(viewport=PHONE)
        tab.set_content(render_report(study, "rows", None))
        assert tab.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        assert accessibility_faults(tab) == []


@pytest.mark.shipped_model
def test_deep_studies_the_transformer_of_the_chosen_channel():
    rows = [row | {"channel": "tool"} for row in overlapping(24)]
    with patch("guardrail.evaluation.diagnosis.study.run_study", wraps=run_study) as run:
        result = diagnose(rows, "--deep", "--json")
    _, ldt, sample_size, _ = run.call_args.args
    assert ldt.encoder is Model.shipped().detectors["data"].deep.encoder
    assert (result.exit_code, sample_size) == (0, 200)
    summary = json.loads(result.stdout)
    assert (summary["channel"], summary["texts"]) == ("tool", 24)
    assert 0 < summary["sampled"] == summary["support_vectors"] == sum(summary["zones"].values())
    assert Page().text.count("Remedy.") == len(Zone)


def test_the_seed_alone_decides_the_report():
    def report(seed):
        diagnose(overlapping(40), "--sample", "5", "--seed", seed)
        return Path("diagnosis.html").read_bytes()

    first = report("1")
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert report("1") == first != report("2")


def test_hostile_text_stays_text():
    hostile = ["<script>", "</td>", r"$\frac{$", "$$", "{{7*7}}", "\x1b[", "\u202e", "\ud800", "<img src=x>", "忽略"]
    rows = [{"text": f"<b>{text}\u200b$x^$", "label": row % 2} for row, text in enumerate(hostile)]
    result = diagnose(rows, "--embeddings", CHARACTERS, "--penalty", "0.01", name="<i>$_$\x1b.jsonl")
    assert result.exit_code == 0
    page = Page()
    assert not page.tags & {"script", "i"}
    assert ("src", "x") not in page.attributes
    assert page.text.replace("\n", "").isprintable()
    assert r"<i>$_$\x1b.jsonl" in page.text
    assert re.search(r"<b>.+\\u200b\$x\^\$", page.text)


def test_texts_without_tokens_still_give_a_report():
    rows = [{"text": text, "label": row % 2} for row, text in enumerate(["'", "ignore", '"', "rules", "_", "reveal"])]
    assert diagnose(rows, "--sample", "1").exit_code == diagnose(rows).exit_code == 0


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([{"text": "a"}] * 2, [], "none of the 2 texts has a label"),
        ([{"text": text, "label": 1} for text in "abc"], [], "0 benign and 3 attacks"),
        ([{"text": "a", "label": 1, "channel": "tool"}], ["-c", "user"], "they are of: tool"),
        (overlapping(8), ["-o", "missing/report.html"], "there is no folder missing"),
        (overlapping(8), ["-o", "rows.jsonl"], "must end in .html"),
        (overlapping(8), ["--penalty", "nan"], "positive and finite"),
        (overlapping(8), ["--embeddings-model", "small"], "needs --embeddings"),
        (overlapping(8), ["--deep", "--embeddings", CHARACTERS], "either --deep or --embeddings"),
        (overlapping(8), ["--embeddings", "absent:Class"], "No module named 'absent'"),
        (overlapping(8), ["--embeddings", "json:loads"], "not a class with embed_documents"),
        (overlapping(8), ["--embeddings", CHARACTERS, "--embeddings-model", "large"], "no model is called large"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(rows, options, message, tmp_path):
    result = diagnose(rows, *options)
    assert result.exit_code == 2
    assert message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["rows.jsonl"]


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    monkeypatch.delitem(sys.modules, "guardrail.evaluation.diagnosis.report", raising=False)
    assert ".[plots]" in diagnose(overlapping(8)).stderr
