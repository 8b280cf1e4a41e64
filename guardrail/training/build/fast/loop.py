"""Train the convolution, with hard-example mining and adversarial perturbation of the word vectors."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from guardrail.channels import Head
from guardrail.training.build.compose import Composer
from guardrail.training.build.fast.batches import Batch, Batches, ScoredPassage
from guardrail.training.build.fast.network import Network
from guardrail.training.build.fast.word_vectors import MEANING_SIZE
from guardrail.training.build.label_noise import soft_targets

logger = logging.getLogger(__name__)

_SCHEDULE: tuple[Head, ...] = ("data", "prompt", "data", "prompt", "data", "prompt", "instructions")
_LEARNING_RATE, _TEACHING_RATE = 8e-3, 4e-3
_WEIGHT_DECAY = 0.1
_SAMPLED_TEXTS = 64  # how many of a batch's texts are learned from, on average
_SMALLEST_ERROR = 0.03  # so that every text has some chance
_NOISE = 0.4  # as a share of the word vectors' deviation
_ADVERSARIAL_STEP = 0.04  # as a share of one word vector's length


def train(network: Network, composer: Composer, steps: int, seed: int, scored: Sequence[ScoredPassage] = ()) -> Network:
    """Train `network` further. With passages that the deep stage has `scored`, every third batch is of those."""
    torch.manual_seed(seed)
    batches = Batches(network.vocabulary.words, network.vocabulary.vectors[:, :MEANING_SIZE], composer, seed)
    by_head = {head: [passage for passage in scored if passage.head == head] for head in _SCHEDULE}
    optimiser = torch.optim.AdamW(network.weights.values(), weight_decay=_WEIGHT_DECAY, fused=True)
    peak = _TEACHING_RATE if scored else _LEARNING_RATE
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, peak, total_steps=steps, pct_start=0.1)
    recent_loss = 0.0
    for step in range(steps):
        head = _SCHEDULE[step % len(_SCHEDULE)]
        batch = batches.draw_scored(by_head[head]) if by_head[head] and step % 3 == 0 else batches.draw(head)
        loss = _loss(network, head, batch)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        recent_loss += (loss.item() - recent_loss) / min(step + 1, 200)
        if (step + 1) % 1000 == 0:
            logger.info("fast stage, step %d of %d: loss %.4f", step + 1, steps, recent_loss)
    return network


def _loss(network: Network, head: Head, batch: Batch) -> Tensor:
    """A text counts as its deciding passage does, as in screening: much of a long jailbreak is ordinary role-play."""
    texts, labels, costs, noise_rates = map(
        torch.from_numpy, (batch.texts, batch.labels, batch.costs, batch.noise_rates)
    )
    word_vectors = network.word_vectors(batch)
    with torch.no_grad():
        logits, passages = network.deciding_passages(head, word_vectors, texts)

    # Most texts are already right and teach nothing. Sample by error, and weigh the sample back to the whole batch.
    targets = soft_targets(logits, labels, noise_rates)
    errors = (logits.sigmoid() - targets).abs() * costs + _SMALLEST_ERROR
    chances = (errors * _SAMPLED_TEXTS / errors.sum()).clamp(max=1)
    chosen = torch.rand(len(labels)) < chances
    passages, weights = passages[chosen], (costs / chances)[chosen] / len(labels)
    targets = targets[chosen]

    def loss_of(vectors: Tensor) -> Tensor:
        logits = network.logits(head, vectors, passages)
        return functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")

    vectors, is_word = functional.embedding(passages, word_vectors), (passages > 0)[..., None]
    vectors = vectors + _NOISE * vectors.detach().std() * torch.randn_like(vectors) * is_word

    # LDT's remedy for shortcuts: move the words that a decision leans on most in the direction that would flip it.
    probe = vectors.detach().requires_grad_()
    slope = torch.autograd.grad(loss_of(probe), probe)[0] * is_word
    direction = functional.normalize(slope.flatten(1)).view_as(slope)
    word_length = vectors.detach().norm(dim=2).sum() / is_word.sum()
    return loss_of(vectors + _ADVERSARIAL_STEP * word_length * direction)
