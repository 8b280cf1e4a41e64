"""The transformer in torch. It is BERT, written out: without dropout and masks it trains much faster on a CPU."""

from collections.abc import Sequence
from typing import get_args

import torch
from torch import Tensor
from torch.nn import functional

from guardrail.channels import Head
from guardrail.training.build.deep.pretrained import LAYERS, Pretrained
from guardrail.training.build.precision import PRECISION

ATTENTION_HEADS = 12
NORM_EPSILON = 1e-12
FROZEN_LAYERS = 2
PARTS = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "mix_norm": "attention.output.LayerNorm",
    "widen": "intermediate.dense",
    "narrow": "output.dense",
    "narrow_norm": "output.LayerNorm",
}
"""The parts of a layer, and BERT's names for them."""
_HIDDEN = -1e4  # added to the attention that padding would get
_NOISE = 0.1  # on the input to the first trained layer, in place of dropout


class Network:
    """The heads share all but a vector that is added to the first trained layer's input, and the output layer."""

    def __init__(self, pretrained: Pretrained) -> None:
        self.pretrained = pretrained
        given = {name: torch.tensor(array) for name, array in pretrained.weights.items()}
        self.positions = (
            given["embeddings.position_embeddings.weight"] + given["embeddings.token_type_embeddings.weight"][0]
        )
        size, heads = self.positions.shape[1], len(get_args(Head))
        self.weights = {f"norm.{kind}": given[f"embeddings.LayerNorm.{kind}"] for kind in ("weight", "bias")}
        for layer in range(LAYERS):
            for part, name in PARTS.items():
                for kind in ("weight", "bias"):
                    weight = given[f"encoder.layer.{layer}.{name}.{kind}"]
                    self.weights[f"{layer}.{part}.{kind}"] = weight.requires_grad_(layer >= FROZEN_LAYERS)
        added = {
            "heads": torch.randn(heads, size) * 0.02,
            "pooling": torch.zeros(size),
            "output": torch.zeros(size),
            "head_outputs": torch.zeros(heads, size),
            "output_bias": torch.zeros(heads),
        }
        self.weights |= {name: weight.requires_grad_() for name, weight in added.items()}
        self._copies: dict[str, Tensor] = {}
        self.refresh()

    def refresh(self) -> None:
        """Copy the weights to the training precision. The copies collect the gradients, until `gather_gradients`."""
        self._copies = {
            name: weight.detach().to(PRECISION).requires_grad_(weight.requires_grad)
            for name, weight in self.weights.items()
        }

    def gather_gradients(self) -> None:
        for name, copy in self._copies.items():
            if copy.grad is not None:
                self.weights[name].grad = copy.grad.float()

    def logits(self, windows: Sequence[Sequence[int]], heads: Sequence[int]) -> Tensor:
        """Of windows of pieces. With gradients on, the input is noisy."""
        weights, head = self._copies, torch.tensor(heads)
        pieces = torch.nn.utils.rnn.pad_sequence([torch.tensor(window) for window in windows], batch_first=True)
        is_padding = torch.arange(pieces.shape[1]) >= torch.tensor(list(map(len, windows)))[:, None]
        mask = (is_padding * _HIDDEN).to(PRECISION)
        vectors = self.pretrained.piece_vectors[pieces.numpy()] * self.pretrained.piece_scales[pieces.numpy()]
        states = self._norm("norm", (torch.from_numpy(vectors) + self.positions[: pieces.shape[1]]).to(PRECISION))
        for layer in range(LAYERS):
            if layer == FROZEN_LAYERS:
                if torch.is_grad_enabled():
                    states = states + _NOISE * states.std() * torch.randn_like(states)
                states = states + weights["heads"][head, None]
            states = self._layer(layer, states, mask[:, None, None])
        states = states.float()
        shares = (states @ weights["pooling"].float() + mask).softmax(dim=1)
        outputs = weights["output"].float() + weights["head_outputs"][head].float()
        return ((shares[..., None] * states).sum(dim=1) * outputs).sum(dim=1) + weights["output_bias"][head]

    def _layer(self, layer: int, states: Tensor, mask: Tensor) -> Tensor:
        query, key, value = (
            self._linear(f"{layer}.{part}", states).unflatten(2, (ATTENTION_HEADS, -1)).transpose(1, 2)
            for part in ("query", "key", "value")
        )
        attention = ((query * query.shape[-1] ** -0.5) @ key.mT + mask).softmax(dim=-1)
        mixed = self._linear(f"{layer}.mix", (attention @ value).transpose(1, 2).flatten(2))
        states = self._norm(f"{layer}.mix_norm", states + mixed)
        widened = functional.gelu(self._linear(f"{layer}.widen", states))
        return self._norm(f"{layer}.narrow_norm", states + self._linear(f"{layer}.narrow", widened))

    def _linear(self, part: str, states: Tensor) -> Tensor:
        return functional.linear(states, self._copies[f"{part}.weight"], self._copies[f"{part}.bias"])

    def _norm(self, part: str, states: Tensor) -> Tensor:
        weight, bias = self._copies[f"{part}.weight"], self._copies[f"{part}.bias"]
        return functional.layer_norm(states, weight.shape, weight, bias, NORM_EPSILON)
