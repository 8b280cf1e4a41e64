"""The transformer is trained in torch and ships in ONNX. These tests run both, on small random weights."""

import io
from random import Random

import numpy as np
import pytest
from sentencepiece import SentencePieceTrainer

from guardrail.detectors.ldt.pieces import END, START, PieceVocabulary
from guardrail.detectors.ldt.transformer import SIZE
from guardrail.text import Tokens
from tests.texts import ATTACK, ORDER, PROSE, QUESTION

torch = pytest.importorskip("torch", reason="needs the encoder extra")

from guardrail.training.build.deep import loop  # noqa: E402
from guardrail.training.build.deep.export import export  # noqa: E402
from guardrail.training.build.deep.network import PARTS, Network  # noqa: E402
from guardrail.training.build.deep.pretrained import LAYERS, Pretrained  # noqa: E402
from guardrail.training.build.deep.windows import Window  # noqa: E402
from guardrail.training.build.label_noise import soft_targets  # noqa: E402

PIECES = 60


@pytest.fixture(scope="module")
def pretrained():
    random, model = np.random.default_rng(0), io.BytesIO()
    texts = (text.lower() for text in (ATTACK, ORDER, PROSE, QUESTION))
    SentencePieceTrainer.train(sentence_iterator=texts, model_writer=model, vocab_size=PIECES, minloglevel=2)

    def normal(*shape, mean=0.0):
        return random.normal(mean, 0.04, shape).astype(np.float32)

    weights = {
        "embeddings.position_embeddings.weight": normal(512, SIZE),
        "embeddings.token_type_embeddings.weight": normal(2, SIZE),
    }
    shapes = {"widen": (32, SIZE), "narrow": (SIZE, 32), "mix_norm": (SIZE,), "narrow_norm": (SIZE,)}
    parts = {f"encoder.layer.{layer}.{name}": part for layer in range(LAYERS) for part, name in PARTS.items()}
    for name, part in (parts | {"embeddings.LayerNorm": "mix_norm"}).items():
        shape = shapes.get(part, (SIZE, SIZE))
        weights |= {f"{name}.weight": normal(*shape, mean=len(shape) == 1), f"{name}.bias": normal(shape[0])}
    vectors = random.integers(-127, 128, (PIECES, SIZE), np.int8)
    return Pretrained(PieceVocabulary(model.getvalue()), vectors, normal(PIECES, 1, mean=1) / 500, weights)


def test_the_exported_graph_gives_the_networks_logits_whatever_the_padding(pretrained):
    torch.manual_seed(0)
    network = Network(pretrained)
    for name, deviation in (("pooling", 0.05), ("output", 0.1), ("heads", 0.5)):
        network.weights[name].data.normal_(0, deviation)
    network.refresh()
    transformer, output = export(network), network.weights["output"].detach().numpy()
    windows = [transformer.vocabulary.window(Tokens(text), (0, 64))[0] for text in ("Hello", QUESTION, ATTACK)]
    pieces = [[START, *transformer.vocabulary.encode(window), END] for window in windows]
    with torch.no_grad():
        logits = network.logits(pieces, [0, 1, 2])
    heads = "prompt", "data", "instructions"
    exported = [transformer.vector(window, head) @ output for window, head in zip(windows, heads, strict=True)]
    assert np.ptp(exported) > 1
    assert exported == pytest.approx(logits.tolist(), abs=0.2)  # torch computes in 16 bits, and the graph in 8


class FewWindows:
    """An attack is any window that holds piece 3."""

    def __init__(self, number):
        self.random = Random(number)

    def draw(self, head, label, _):
        others = (self.random.choices(range(4, PIECES), k=3) for _ in range(6))
        return [Window(head, label, 0.0, ["word"], [START, 4 - label, *pieces, END]) for pieces in others]


def test_a_run_that_is_resumed_ends_as_one_that_was_not(pretrained, tmp_path):
    def run(checkpoint, stop_at=None):
        def windows_of(number):
            if number == stop_at:
                raise KeyboardInterrupt
            return FewWindows(number)

        torch.manual_seed(0)
        network = Network(pretrained)
        return loop.train(network, windows_of, 3, tmp_path / checkpoint), network.weights

    with pytest.raises(KeyboardInterrupt):
        run("resumed", stop_at=2)
    (scored, weights), (scored_whole, weights_whole) = run("resumed"), run("whole")
    assert scored == scored_whole != []
    assert all(torch.equal(weights[name], weights_whole[name]) for name in weights)
    assert weights["output"].any()


def test_only_a_noisy_attack_label_is_discounted():
    labels, noise_rates = torch.tensor([[1, 1, 1, 0], [0, 0.2, 0.2, 0.2]])
    targets = soft_targets(torch.tensor([-6.0, -6, 6, 6]), labels, noise_rates)
    assert targets.tolist() == pytest.approx([1, 0, 1, 0], abs=0.02)
