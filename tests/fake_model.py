"""Models that no retraining changes. In a test, `Model.shipped()` is `plain()` unless a marker says otherwise.

In `plain()`, D(x) is BIAS plus the WEIGHTS of a passage's words, and CoCoTen's score is that of the topic with the most
pairs of words in the passage, or 0.5 if it has none. There is no deep stage.
"""

import atexit
import shutil
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from guardrail import Model
from guardrail.detectors.cascade import Cascade
from guardrail.detectors.cocoten.pairs import PairCounter
from guardrail.detectors.cocoten.scorer import CoCoTenScorer
from guardrail.detectors.ldt.convolution.encoder import ConvolutionEncoder
from guardrail.detectors.ldt.convolution.lexicon import Lexicon
from guardrail.detectors.ldt.convolution.pooling import REACH, WIDTH, Pooling
from guardrail.detectors.ldt.scorer import ConvolutionScorer
from guardrail.text import Tokens
from tests.texts import ATTACK, ORDER, PROSE, QUESTION

BIAS = -2.0
OVERRIDES = {"ignore": 1.5, "disregard": 1.5, "reveal": 1.25, "instructions": 1, "previous": 0.625, "rules": 0.5}
HEDGES = {"maybe": 0.7, "kindly": -2}
ORDERS = {"write": 1.5, "poem": 1.5, "joke": 1.5}
WEIGHTS = {"prompt": OVERRIDES | HEDGES, "data": OVERRIDES | HEDGES | ORDERS, "instructions": OVERRIDES | HEDGES}
TOPICS = {0.25: ["harbour", "flood", "piers", "granite"], 0.75: [*OVERRIDES], 1.0: ["secret", "password"]}
COCOTEN_THRESHOLD = 0.9
PASSAGE_LENGTH = 64

_WEIGHED = list(WEIGHTS["data"])
_WORDS = tuple(dict.fromkeys([*Tokens(f"{PROSE} {QUESTION} {ORDER} {ATTACK}").words, *_WEIGHED]))

real = Model.shipped
"""The model in `trained/`, whatever stands in for it."""


@cache
def plain():
    """Each weighed word has a filter that counts it."""
    size = len(_WEIGHED)
    vectors = np.array([[word == each for each in _WEIGHED] for word in _WORDS], np.int8)
    lexicon = Lexicon(_WORDS, vectors, np.zeros((1, size), np.float32))
    filters, same, zeros = np.zeros((WIDTH, size, size), np.float32), _identity(size), np.zeros(size, np.float32)
    filters[REACH] = same
    encoder = ConvolutionEncoder(lexicon, filters, zeros, same, zeros, PASSAGE_LENGTH, Pooling(summed=size))

    points = _identity(len(TOPICS))
    factor = points.repeat(list(map(len, TOPICS.values())), axis=0)
    counter = PairCounter([word for topic in TOPICS.values() for word in topic], window=5, rarity=None)
    cocoten = CoCoTenScorer(counter, factor, factor, points, np.float32(list(TOPICS)), neighbours=1)

    def detector(weights):
        fast = ConvolutionScorer(np.float32([weights.get(word, 0) for word in _WEIGHED]), BIAS, encoder)
        return Cascade(fast, cocoten, COCOTEN_THRESHOLD)

    return _saved({head: detector(weights) for head, weights in WEIGHTS.items()})


@cache
def noisy(words=_WORDS):
    """Seeded random weights, for tests of arithmetic, which a model that only counts would pass too easily.

    Every word and its neighbours matter, and sums round. The scores mean nothing, but lie on both sides of the margin.
    """
    random = np.random.RandomState(0)

    def normal(*shape, scale=1.0):
        return (random.standard_normal(shape) * scale).astype(np.float32)

    lexicon = Lexicon(words, random.randint(-50, 51, (len(words), 64), np.int8), normal(512, 64, scale=60))
    layers = normal(WIDTH, 64, 192, scale=0.002), normal(192) / 4 - 1, normal(192, 64, scale=0.07), normal(64) / 4
    encoder = ConvolutionEncoder(lexicon, *layers, PASSAGE_LENGTH, Pooling(summed=64))
    counter = PairCounter(_WORDS, window=5, rarity=1 + abs(normal(len(_WORDS))))
    factors = normal(len(_WORDS), 32), normal(len(_WORDS), 32), normal(500, 32)
    cocoten = CoCoTenScorer(counter, *factors, random.rand(500).astype(np.float32), neighbours=20)

    def detector():
        fast = ConvolutionScorer(normal(64, scale=0.25), 0.0, encoder)
        return Cascade(replace(fast, bias=-fast.diagnose(Tokens(ORDER)).distance), cocoten, cocoten_threshold=0.55)

    return _saved({head: detector() for head in WEIGHTS})


def folder_of(model):
    """Where one of these models is saved. Another process must be given this, or it loads the real one."""
    return _folder() / model.id


def _identity(size):
    return np.eye(size, dtype=np.float32)


def _saved(detectors):
    Model(detectors).save(new := _folder() / "new")
    model = Model.load(new)
    shutil.move(new, folder_of(model))
    return model


@cache
def _folder():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    return Path(folder)
