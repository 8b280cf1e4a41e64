"""The parts of training that need no torch."""

import gzip
import json
from random import Random

import numpy as np
import pytest

from guardrail import Guard, Model
from guardrail.ldt.convolution import REACH
from guardrail.training.batches import Batches
from guardrail.training.compose import RECIPES, Composer
from guardrail.training.corpus import read_corpus
from guardrail.training.grammar import Grammar, read_rules
from guardrail.training.heads import fit_detector
from guardrail.training.pools import build_pools
from tests.texts import ATTACK, ORDER, PROSE, QUESTION

PIECES = [" some", "word", " pieces"]
SOURCES = {
    "dolly": (QUESTION, 0, "user"),
    "gandalf": (ATTACK, 1, "user"),
    "jailbreak_llms": (ATTACK, 1, "user"),
    "xquad": (PROSE, 0, "document"),
    "tau_bench": ('{"status": "ok"}', 0, "tool"),
    "bipia_payloads": (ORDER, 1, "document"),
}


@pytest.fixture
def rows(tmp_path):
    for source, (text, label, channel) in SOURCES.items():
        with gzip.open(tmp_path / f"{source}.jsonl.gz", "wt") as file:
            for count in range(40):
                record = {"text": text + " so" * count, "label": label, "channel": channel, "group": f"g{count // 2}"}
                print(json.dumps(record), file=file)
    return read_corpus(tmp_path)


def test_repeats_are_dropped_and_a_group_is_held_out_whole(rows):
    assert {row.source for row in rows} == set(SOURCES) - {"jailbreak_llms"}
    held_out = [row.held_out for row in rows]
    assert held_out[::2] == held_out[1::2]
    assert 0 < sum(held_out) < len(rows) / 2


def test_every_template_expands(rows):
    grammar = Grammar(build_pools(rows, PIECES, Random(0)), Random(0))
    drawn = [grammar.draw(name) for name, templates in read_rules().items() for _ in range(20 * len(templates))]
    assert [text for text in drawn if "{|" in text or "|}" in text] == []


def test_one_seed_gives_one_stream_of_examples(rows):
    def stream(seed):
        composer = Composer(rows, PIECES, seed)
        return [composer.draw(head, label, 200) for head, label in list(RECIPES) * 50]

    assert stream(1) == stream(1) != stream(2)


def test_no_window_of_a_batch_spans_two_passages(rows):
    words = sorted(set(PROSE.lower().split()))
    batch = Batches(words, np.eye(len(words)), Composer(rows, PIECES, 0), 0).draw("data")
    places = np.sort(np.concatenate([batch.known_places, batch.unknown_places]))
    np.testing.assert_array_equal(np.unique(batch.windows) + REACH, places)
    assert (batch.windows[1:, 0] - batch.windows[:-1, -1] > REACH).all()


def test_heads_can_be_refitted_on_the_shipped_encoder(rows):
    encoder = Model.shipped().detectors["data"].ldt.encoder
    detector = fit_detector("data", encoder, Composer(rows, PIECES, 0), count=240, seed=0)
    guard = Guard(model=Model({"data": detector}), queue=None)
    assert [verdict.allowed for verdict in guard.check_many([PROSE, ATTACK], "document")] == [True, False]
