"""Write the fine-tuned transformer as an ONNX graph with 8-bit weights, in ONNX Runtime's fused operators."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from guardrail.detectors.ldt.pieces import MOST_PIECES
from guardrail.detectors.ldt.transformer import GRAPH_FILE, PIECES_FILE, SIZE, Transformer
from guardrail.training.build.deep.network import ATTENTION_HEADS, FROZEN_LAYERS, NORM_EPSILON, Network
from guardrail.training.build.deep.pretrained import LAYERS

_FUSED = "com.microsoft"
_LARGEST_WEIGHT = 63  # seven bits: with eight, sums overflow on processors without VNNI


class _Graph:
    """Each method adds a node, and returns the name of its output."""

    def __init__(self, network: Network) -> None:
        self.weights = {name: weight.detach().numpy() for name, weight in network.weights.items()}
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def node(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"node{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def linear(self, part: str, states: str) -> str:
        weight = self.weights[f"{part}.weight"].T
        scales = np.abs(weight).max(axis=0) / np.float32(_LARGEST_WEIGHT)
        rounded, bias = np.rint(weight / scales).astype(np.int8), self.weights[f"{part}.bias"]
        return self.node("DynamicQuantizeMatMul", states, rounded, scales, "", bias, domain=_FUSED)

    def add_and_norm(self, part: str, states: str, added: str) -> str:
        weight, bias = self.weights[f"{part}.weight"], self.weights[f"{part}.bias"]
        # In ONNX Runtime 1.32, the fused SkipLayerNormalization would take over a quarter of the whole time.
        return self.node("LayerNormalization", self.node("Add", states, added), weight, bias, epsilon=NORM_EPSILON)

    def layer(self, layer: int, states: str) -> str:
        projections = (self.linear(f"{layer}.{part}", states) for part in ("query", "key", "value"))
        attended = self.node("MultiHeadAttention", *projections, num_heads=ATTENTION_HEADS, domain=_FUSED)
        states = self.add_and_norm(f"{layer}.mix_norm", states, self.linear(f"{layer}.mix", attended))
        widened = self.node("Gelu", self.linear(f"{layer}.widen", states), domain=_FUSED)
        return self.add_and_norm(f"{layer}.narrow_norm", states, self.linear(f"{layer}.narrow", widened))

    def _constant(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return str(self.constants[-1].name)


def export(network: Network) -> Transformer:
    """The graph takes `pieces`, (chunks, length), and the `head`'s number. It gives one vector for all the chunks."""
    graph, pretrained = _Graph(network), network.pretrained
    node, weights = graph.node, graph.weights
    vectors = node("Cast", node("Gather", pretrained.piece_vectors, "pieces"), to=TensorProto.FLOAT)
    vectors = node("Mul", vectors, node("Gather", pretrained.piece_scales, "pieces"))
    positions = network.positions[: MOST_PIECES + 2].numpy()
    positions = node("Slice", positions, np.zeros(1, np.int64), node("Shape", "pieces", start=1))
    states = graph.add_and_norm("norm", vectors, positions)
    for layer in range(LAYERS):
        if layer == FROZEN_LAYERS:
            states = node("Add", states, node("Gather", weights["heads"], "head"))
        states = graph.layer(layer, states)
    states = node("Reshape", states, np.array([-1, SIZE]))
    vector = node("MatMul", node("Softmax", node("MatMul", states, weights["pooling"])), states)

    inputs = [
        helper.make_tensor_value_info("pieces", TensorProto.INT64, ["chunks", "length"]),
        helper.make_tensor_value_info("head", TensorProto.INT64, []),
    ]
    outputs = [helper.make_tensor_value_info(vector, TensorProto.FLOAT, [SIZE])]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "transformer", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)],
        ir_version=8,
    )
    return Transformer({GRAPH_FILE: model.SerializeToString(), PIECES_FILE: pretrained.vocabulary.serialised})
