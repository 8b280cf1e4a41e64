"""Fine-tune the transformer in rounds. Each has fresh windows, and ends with a checkpoint."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from statistics import fmean
from typing import get_args

import torch
from torch.nn import functional

from guardrail.channels import Head
from guardrail.training.build.checkpoints import load, save
from guardrail.training.build.deep.network import Network
from guardrail.training.build.deep.pretrained import LAYERS
from guardrail.training.build.deep.windows import Window, Windows
from guardrail.training.build.fast.batches import ScoredPassage
from guardrail.training.build.label_noise import soft_targets

logger = logging.getLogger(__name__)

_WINDOWS_A_ROUND = 1_040  # a few are too long to use
_AT_ONCE = 8  # windows of like length, so that little is padding
_GROUPS_A_STEP = 4
_SHARE_TEACHING = 0.65  # of the rounds, from the last: their logits are good enough to teach the fast stage
_HEAD_SHARES: dict[Head, float] = {"prompt": 0.38, "data": 0.47, "instructions": 0.15}
_LABEL_SHARES = (0.55, 0.45)
_PEAK_RATE, _ADDED_WEIGHTS_RATE = 1.2e-4, 1e-3
_RATE_A_LAYER_LOWER = 0.9
_WARM_UP = 0.04


def train(network: Network, windows_of: Callable[[int], Windows], rounds: int, checkpoint: Path) -> list[ScoredPassage]:
    """Train `network`, from `checkpoint` if it exists, and return what the fast stage can learn from it.

    `windows_of` gives the windows of a round by its number, so a run that is resumed sees what it would have seen.
    """
    trained = {name: weight for name, weight in network.weights.items() if weight.requires_grad}
    parameters = [{"params": [weight], "peak": _peak_rate(name)} for name, weight in trained.items()]
    optimiser = torch.optim.AdamW(parameters, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    done, scored = 0, list[ScoredPassage]()
    if checkpoint.exists():
        done, weights, state, scored = load(checkpoint)
        optimiser.load_state_dict(state)
        for name, weight in trained.items():
            weight.data.copy_(weights[name])
        network.refresh()

    for number in range(done, rounds):
        source = windows_of(number)
        torch.manual_seed(source.random.getrandbits(32))
        steps, passages = list(_steps(_draw(source), source.random)), list[ScoredPassage]()
        for step, groups in enumerate(steps):
            progress = (number + (step + 0.5) / len(steps)) / rounds
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
            passages += _learn(network, optimiser, groups)
        if number >= (1 - _SHARE_TEACHING) * rounds:
            scored += passages
        save((number + 1, trained, optimiser.state_dict(), scored), checkpoint)
        wrong = fmean((passage.logit > 0) != passage.label for passage in passages)
        logger.info("deep stage, round %d of %d: %.1f%% of fresh windows wrong", number + 1, rounds, 100 * wrong)
    return scored


def _peak_rate(name: str) -> float:
    layer = name.partition(".")[0]
    return _PEAK_RATE * _RATE_A_LAYER_LOWER ** (LAYERS - 1 - int(layer)) if layer.isdigit() else _ADDED_WEIGHTS_RATE


def _draw(source: Windows) -> list[Window]:
    """From the shortest to the longest."""
    windows = [
        window
        for head, head_share in _HEAD_SHARES.items()
        for label, label_share in enumerate(_LABEL_SHARES)
        for window in source.draw(head, label, round(_WINDOWS_A_ROUND * head_share * label_share))
    ]
    return sorted(windows, key=lambda window: len(window.pieces))


def _steps(windows: list[Window], random: Random) -> Iterator[list[list[Window]]]:
    groups = [windows[start : start + _AT_ONCE] for start in range(0, len(windows), _AT_ONCE)]
    random.shuffle(groups)
    for start in range(0, len(groups) - _GROUPS_A_STEP + 1, _GROUPS_A_STEP):
        yield groups[start : start + _GROUPS_A_STEP]


def _learn(network: Network, optimiser: torch.optim.Optimizer, groups: list[list[Window]]) -> list[ScoredPassage]:
    """Take one step, and return the passages with their logits from before it."""
    passages = []
    for group in groups:
        logits = network.logits([each.pieces for each in group], [get_args(Head).index(each.head) for each in group])
        labels, noise_rates = torch.tensor([(each.label, each.noise_rate) for each in group]).T
        loss = functional.binary_cross_entropy_with_logits(logits, soft_targets(logits, labels, noise_rates))
        (loss / len(groups)).backward()
        scores = zip(group, logits.tolist(), strict=True)
        passages += [ScoredPassage(each.head, each.words, each.label, logit) for each, logit in scores]
    network.gather_gradients()
    torch.nn.utils.clip_grad_norm_(network.weights.values(), 1.0)
    optimiser.step()
    network.refresh()
    return passages
