"""The encoder in torch, with an output layer for each head, and its export to numpy."""

from typing import TYPE_CHECKING, get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from guardrail.channels import Head
from guardrail.detectors.ldt.convolution.encoder import ConvolutionEncoder
from guardrail.detectors.ldt.convolution.lexicon import Lexicon
from guardrail.detectors.ldt.convolution.pooling import REACH, WIDTH, Pooling
from guardrail.detectors.ldt.scorer import ConvolutionScorer
from guardrail.training.build.fast.batches import PASSAGE_LENGTH, TRIGRAM_BUCKETS, Batch
from guardrail.training.build.precision import PRECISION

if TYPE_CHECKING:  # the teacher takes many seconds to import
    from guardrail.training.build.fast.word_vectors import Vocabulary

WORD_SIZE = 64
FILTERS = 192
SUMMED_FILTERS = 64
HIDDEN_SIZE = 64
_SUM_SCALE = 1 / 8  # brings a sum to about the size of a maximum
_DROPOUT = 0.1
_TUNED_WORDS = 400  # the commonest words carry the grammar, which a sentence encoder's word vectors hardly show
_BLOCK = PASSAGE_LENGTH // 2
_BLOCKS_AT_ONCE = 48  # keeps their responses in the processor's cache


class Network:
    """The heads share the word vectors and the filters."""

    def __init__(self, vocabulary: "Vocabulary") -> None:
        self.vocabulary = vocabulary
        self._teacher_vectors = torch.from_numpy(vocabulary.vectors).to(PRECISION)
        weights = {
            "projection": torch.randn(vocabulary.vectors.shape[1], WORD_SIZE) * 0.5,
            "tuning": torch.zeros(_TUNED_WORDS + 1, WORD_SIZE),
            "trigrams": torch.zeros(TRIGRAM_BUCKETS, WORD_SIZE),
            "unknown": torch.randn(WORD_SIZE) * 0.3,
            "filters": torch.randn(WIDTH * WORD_SIZE, FILTERS) * (WIDTH * WORD_SIZE) ** -0.5,
            "filter_bias": torch.zeros(FILTERS),
        }
        for head in get_args(Head):
            weights[f"{head}.dense"] = torch.randn(FILTERS, HIDDEN_SIZE) * FILTERS**-0.5
            weights[f"{head}.dense_bias"] = torch.zeros(HIDDEN_SIZE)
            weights[f"{head}.output"] = torch.randn(HIDDEN_SIZE) * HIDDEN_SIZE**-0.5
            weights[f"{head}.output_bias"] = torch.zeros(1)
        self.weights = {name: weight.requires_grad_() for name, weight in weights.items()}

    def word_vectors(self, batch: Batch) -> Tensor:
        """(words, size): the table that `batch.texts` indexes."""
        weights = self.weights
        rows, buckets, firsts = map(torch.from_numpy, (batch.known_rows, batch.buckets, batch.first_buckets))
        tuning = functional.embedding(rows.clamp(max=_TUNED_WORDS), weights["tuning"], padding_idx=_TUNED_WORDS)
        known = self._teacher_vectors[rows] @ weights["projection"].to(PRECISION) + tuning
        unknown = functional.embedding_bag(buckets, weights["trigrams"], firsts, mode="mean") + weights["unknown"]
        return torch.cat([torch.zeros(1, WORD_SIZE), known, unknown])

    def deciding_passages(self, head: Head, word_vectors: Tensor, texts: Tensor) -> tuple[Tensor, Tensor]:
        """Each text's highest logit, and the passage that has it with REACH words to each side."""
        blocks, word_vectors = texts.unfold(1, _BLOCK + 2 * REACH, _BLOCK), word_vectors.to(PRECISION)
        is_used = blocks[:, :, REACH] > 0
        sums, maxima = zip(
            *(
                self._pool(functional.embedding(some.unfold(1, WIDTH, 1), word_vectors).flatten(2), some)
                for some in blocks[is_used].split(_BLOCKS_AT_ONCE)
            ),
            strict=True,
        )
        pools = torch.zeros(*is_used.shape, FILTERS)
        pools[is_used] = torch.cat([torch.cat(sums), torch.cat(maxima)], dim=1)
        joined = torch.maximum(pools[:, :-1], pools[:, 1:])
        joined[..., :SUMMED_FILTERS] = (pools[:, :-1] + pools[:, 1:])[..., :SUMMED_FILTERS]
        logits = self._output(head, joined)
        logits[:, 1:].masked_fill_(~is_used[:, 2:], -torch.inf)
        highest, places = logits.max(dim=1)
        return highest, texts.unfold(1, PASSAGE_LENGTH + 2 * REACH, _BLOCK)[torch.arange(len(texts)), places]

    def logits(self, head: Head, vectors: Tensor, passages: Tensor) -> Tensor:
        """Of `passages`, whose words have `vectors`, with dropout."""
        vectors = vectors.to(PRECISION)
        windows = torch.cat([vectors[:, k : k + PASSAGE_LENGTH] for k in range(WIDTH)], dim=2)
        return self._output(head, functional.dropout(torch.cat(self._pool(windows, passages), dim=1), _DROPOUT))

    def export(self) -> dict[Head, ConvolutionScorer]:
        """Scorers of the logits. Projection and tuning go into int8 word vectors, and their scale into the filters."""
        weights = {name: weight.detach().numpy() for name, weight in self.weights.items()}
        word_vectors = self.vocabulary.vectors @ weights["projection"]
        word_vectors[:_TUNED_WORDS] += weights["tuning"][:-1]
        scale = np.abs(word_vectors).max() / np.float32(127)
        lexicon = Lexicon(
            self.vocabulary.words,
            np.rint(word_vectors / scale).astype(np.int8),
            # Rounded to the precision in which it is stored, so that the heads are fitted on what ships.
            ((weights["trigrams"] + weights["unknown"]) / scale).astype(np.float16).astype(np.float32),
        )
        pool_scales = np.where(np.arange(FILTERS) < SUMMED_FILTERS, np.float32(_SUM_SCALE), np.float32(1))
        encoders = {
            head: ConvolutionEncoder(
                lexicon,
                weights["filters"].reshape(WIDTH, WORD_SIZE, FILTERS) * scale,
                weights["filter_bias"].copy(),
                weights[f"{head}.dense"] * pool_scales[:, None],
                weights[f"{head}.dense_bias"].copy(),
                PASSAGE_LENGTH,
                Pooling(SUMMED_FILTERS),
            )
            for head in get_args(Head)
        }
        return {
            head: ConvolutionScorer(weights[f"{head}.output"].copy(), weights[f"{head}.output_bias"].item(), encoder)
            for head, encoder in encoders.items()
        }

    def _pool(self, windows: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
        """The sums and the maxima of each run of windows. One that is centred on no word counts as 0."""
        responses = functional.linear(
            windows, self.weights["filters"].to(PRECISION).T, self.weights["filter_bias"].to(PRECISION)
        )
        responses = torch.relu_(responses * (words[:, REACH:-REACH, None] > 0).to(PRECISION))
        summed, others = responses.split([SUMMED_FILTERS, FILTERS - SUMMED_FILTERS], dim=2)
        # `max` gives the cheaper gradient, and `amax` the cheaper value.
        maxima = others.max(dim=1).values if others.requires_grad else others.amax(dim=1)
        return summed.sum(dim=1).float() * _SUM_SCALE, maxima.float()

    def _output(self, head: Head, pools: Tensor) -> Tensor:
        hidden = torch.relu(pools @ self.weights[f"{head}.dense"] + self.weights[f"{head}.dense_bias"])
        return hidden @ self.weights[f"{head}.output"] + self.weights[f"{head}.output_bias"]
