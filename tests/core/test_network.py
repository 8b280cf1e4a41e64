"""The encoder is trained in torch and ships in numpy. The two must be the same function."""

from types import SimpleNamespace

import numpy as np
import pytest

from guardrail.text import Tokens
from guardrail.training.build.fast.batches import Batch, Batches
from tests.texts import ATTACK, PROSE, QUESTION

torch = pytest.importorskip("torch", reason="needs the encoder extra")

from guardrail.training.build.fast.network import Network  # noqa: E402

TEXTS = ["Hello", QUESTION, ATTACK, PROSE, f"{PROSE} {ATTACK} {PROSE}"]


def test_the_exported_encoder_gives_the_networks_logits():
    torch.manual_seed(0)
    known = list(dict.fromkeys(Tokens(PROSE).words))  # the attack's other words are read by their trigrams
    words = [*known[:20], *map(str, range(400)), *known[20:]]  # some are among the tuned ones
    vectors = np.random.default_rng(0).normal(0, 0.3, (len(words), 16)).astype(np.float32)
    network = Network(SimpleNamespace(words=words, vectors=vectors))
    for weight in network.weights.values():
        if not weight.any():  # zeros would hide a mistake
            weight.data.normal_(0, 0.5)
    network.weights["tuning"].data[-1] = 0  # the row of all untuned words, which training never moves

    tokens = list(map(Tokens, TEXTS))
    batch = Batch(*Batches(words, vectors, None, 0)._lay_out([each.words for each in tokens]), None, None, None)
    for head, scorer in network.export().items():
        with torch.no_grad():
            logits, _ = network.deciding_passages(head, network.word_vectors(batch), torch.from_numpy(batch.texts))
        exported = [scorer.diagnose(each).distance for each in tokens]
        assert exported == pytest.approx(logits.tolist(), abs=0.06)  # torch computes in 16 bits, and words ship in 8
