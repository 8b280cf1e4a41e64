"""Train the convolution and its dense layers with torch, and hand them over as numpy encoders."""

import logging
from typing import get_args

import numpy as np
import torch
from torch.nn import functional

from guardrail.arrays import Floats
from guardrail.channels import Head
from guardrail.ldt.convolution import WIDTH, ConvolutionEncoder
from guardrail.ldt.lexicon import Lexicon
from guardrail.training.batches import PASSAGE_LENGTH, TRIGRAM_BUCKETS, Batch, Batches
from guardrail.training.compose import Composer
from guardrail.training.teacher import MEANING_SIZE, Vocabulary

logger = logging.getLogger(__name__)

WORD_SIZE = 64
FILTERS = 192
HIDDEN_SIZE = 48
_SCHEDULE: tuple[Head, ...] = ("data", "prompt", "data", "prompt", "data", "prompt", "data", "instructions")
_LEARNING_RATE = 4e-3
_WEIGHT_DECAY = 0.1
_DROPOUT = 0.3
_LABEL_SMOOTHING = 0.01  # the corpus has some wrong labels, which should not be learned by heart
_TUNED_WORDS = 400  # the commonest words carry the grammar, which a sentence encoder's word vectors hardly show

Weights = dict[str, torch.Tensor]


def train_encoders(vocabulary: Vocabulary, composer: Composer, steps: int, seed: int) -> dict[Head, ConvolutionEncoder]:
    """One encoder for each head. They share the word vectors and the filters."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)  # more gain little on batches this small, and would make the result depend on the cores
    batches = Batches(vocabulary.words, vocabulary.vectors[:, :MEANING_SIZE], composer, seed)
    teacher_vectors = torch.from_numpy(vocabulary.vectors)
    weights = _initial_weights(teacher_vectors.shape[1])
    optimiser = torch.optim.AdamW(weights.values(), weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _LEARNING_RATE, total_steps=steps, pct_start=0.1)
    recent_loss = 0.0
    for step in range(steps):
        head = _SCHEDULE[step % len(_SCHEDULE)]
        batch = batches.draw(head)
        logits = _logits(weights, head, _word_vectors(weights, teacher_vectors, batch), torch.from_numpy(batch.windows))
        targets = torch.from_numpy(batch.labels).clamp(_LABEL_SMOOTHING, 1 - _LABEL_SMOOTHING)
        loss = functional.binary_cross_entropy_with_logits(logits, targets)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        recent_loss += (loss.item() - recent_loss) / min(step + 1, 200)
        if (step + 1) % 1000 == 0:
            logger.info("step %d of %d: loss %.4f", step + 1, steps, recent_loss)
    return _export(vocabulary, {name: weight.detach().numpy() for name, weight in weights.items()})


def _initial_weights(teacher_size: int) -> Weights:
    weights = {
        "projection": torch.randn(teacher_size, WORD_SIZE) * 0.5,
        "tuning": torch.zeros(_TUNED_WORDS + 1, WORD_SIZE),
        "trigrams": torch.zeros(TRIGRAM_BUCKETS, WORD_SIZE),
        "unknown": torch.randn(WORD_SIZE) * 0.3,
        "filters": torch.randn(WIDTH, WORD_SIZE, FILTERS) * (WIDTH * WORD_SIZE) ** -0.5,
        "filter_bias": torch.zeros(FILTERS),
    }
    for head in get_args(Head):
        weights[f"{head}.dense"] = torch.randn(FILTERS, HIDDEN_SIZE) * FILTERS**-0.5
        weights[f"{head}.dense_bias"] = torch.zeros(HIDDEN_SIZE)
        weights[f"{head}.output"] = torch.randn(HIDDEN_SIZE) * HIDDEN_SIZE**-0.5
        weights[f"{head}.output_bias"] = torch.zeros(1)
    return {name: weight.requires_grad_() for name, weight in weights.items()}


def _word_vectors(weights: Weights, teacher_vectors: torch.Tensor, batch: Batch) -> torch.Tensor:
    rows, buckets, firsts = map(torch.from_numpy, (batch.known_rows, batch.buckets, batch.first_buckets))
    tuning = functional.embedding(rows.clamp(max=_TUNED_WORDS), weights["tuning"], padding_idx=_TUNED_WORDS)
    known = teacher_vectors.index_select(0, rows) @ weights["projection"] + tuning
    unknown = functional.embedding_bag(buckets, weights["trigrams"], firsts, mode="mean") + weights["unknown"]
    places = torch.from_numpy(np.concatenate([batch.known_places, batch.unknown_places]))
    return torch.zeros(batch.size, WORD_SIZE).index_copy(0, places, torch.cat([known, unknown]))


def _logits(weights: Weights, head: Head, words: torch.Tensor, windows: torch.Tensor) -> torch.Tensor:
    count = len(words) - WIDTH + 1
    responses = torch.cat([words[k : k + count] for k in range(WIDTH)], dim=1) @ weights["filters"].flatten(0, 1)
    with torch.no_grad():
        strongest = windows.gather(1, responses[windows].max(dim=1).indices)
    features = functional.dropout(torch.relu(responses.gather(0, strongest) + weights["filter_bias"]), _DROPOUT)
    hidden = torch.relu(features @ weights[f"{head}.dense"] + weights[f"{head}.dense_bias"])
    return hidden @ weights[f"{head}.output"] + weights[f"{head}.output_bias"]


def _export(vocabulary: Vocabulary, weights: dict[str, Floats]) -> dict[Head, ConvolutionEncoder]:
    """Bake the projection and the tuning into int8 word vectors, whose scale goes into the filters."""
    word_vectors = vocabulary.vectors @ weights["projection"]
    word_vectors[:_TUNED_WORDS] += weights["tuning"][:-1]
    scale = np.abs(word_vectors).max() / np.float32(127)
    lexicon = Lexicon(
        vocabulary.words,
        np.rint(word_vectors / scale).astype(np.int8),
        # Rounded to the precision in which it is stored, so that the heads are fitted on what ships.
        ((weights["trigrams"] + weights["unknown"]) / scale).astype(np.float16).astype(np.float32),
    )
    filters = weights["filters"] * scale
    return {
        head: ConvolutionEncoder(
            lexicon,
            filters,
            weights["filter_bias"],
            weights[f"{head}.dense"],
            weights[f"{head}.dense_bias"],
            PASSAGE_LENGTH,
        )
        for head in get_args(Head)
    }
