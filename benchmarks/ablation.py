"""The guard's LDT on text that is only folded and split: nothing is decoded, and no spelling is mended."""

from types import SimpleNamespace

from guardrail import Channel, Model
from guardrail.channels import HEADS
from guardrail.text.folding import fold
from guardrail.text.tokens import TOKEN


def unmended_distance(text: str, channel: str) -> float:
    ldt = Model.shipped().detectors[HEADS[Channel(channel)]].ldt
    tokens = SimpleNamespace(words=TOKEN.findall(fold(text)))
    return float(ldt.distances(ldt.encoder.encode(tokens).vectors).max())
