"""From rows to a model, in stages. Each keeps its result in a work folder, so a run that was ended resumes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from guardrail._utils.lazy import lazy_property
from guardrail.detectors.cascade import Cascade
from guardrail.detectors.ldt.transformer import TransformerEncoder
from guardrail.model import Model
from guardrail.training.build.checkpoints import cached
from guardrail.training.build.compose import Composer
from guardrail.training.build.corpus import Row
from guardrail.training.build.deep import loop as deep_loop
from guardrail.training.build.deep import network as deep_network
from guardrail.training.build.deep.export import export
from guardrail.training.build.deep.pretrained import load_pretrained
from guardrail.training.build.deep.windows import Windows
from guardrail.training.build.fast import loop as fast_loop
from guardrail.training.build.fast import network as fast_network
from guardrail.training.build.fast.batches import ScoredPassage
from guardrail.training.build.fast.word_vectors import Vocabulary, distil_vocabulary
from guardrail.training.build.heads import Examples, fit_cascade
from guardrail.training.build.traffic import ordinary_traffic

CYCLES = 2  # the two stages train each other in turn
# The fast stage's steps, as shares of `steps`: before the first cycle, and in each on its own and with a teacher.
_FIRST_STEPS, _OWN_STEPS, _TAUGHT_STEPS = 0.15, 0.5, 0.5


@dataclass
class Build:
    rows: Sequence[Row]
    work: Path
    steps: int
    """Batches for the fast stage, in each cycle."""
    rounds: int
    """Of about 1,000 windows each, for the deep stage, in each cycle."""
    seed: int

    def __post_init__(self) -> None:
        self.work.mkdir(parents=True, exist_ok=True)
        torch.set_num_threads(1)  # more gain little on batches this small, and make the result depend on the cores

    def model(self, examples: int) -> Model[Cascade]:
        """Run whatever stages are left, and fit each head on `examples` texts composed from held-out rows."""
        transformer, pieces = export(self.deep(CYCLES)[0]), self._vocabulary.pieces
        seen, held_out = (
            Composer([row for row in self.rows if row.held_out is side], pieces, self.seed) for side in (False, True)
        )
        return Model(
            {
                head: fit_cascade(
                    head,
                    scorer.encoder,
                    TransformerEncoder(transformer, head),
                    Examples(seen, held_out, ordinary_traffic(self.rows, head, self.seed), examples),
                    self.seed,
                )
                for head, scorer in self.fast(CYCLES).export().items()
            }
        )

    def fast(self, cycle: int) -> fast_network.Network:
        """The convolution after `cycle` cycles. In each it trains on its own, and is then taught by the transformer."""

        def train() -> fast_network.Network:
            if cycle == 0:
                torch.manual_seed(self.seed)
                return self._train_fast(fast_network.Network(self._vocabulary), _FIRST_STEPS, 0)
            return self._train_fast(self.untaught_fast(cycle), _TAUGHT_STEPS, 2 * cycle, self.deep(cycle)[1])

        return cached(self.work / f"fast_{cycle}.pkl", train)

    def untaught_fast(self, cycle: int) -> fast_network.Network:
        def train() -> fast_network.Network:
            return self._train_fast(self.fast(cycle - 1), _OWN_STEPS, 2 * cycle - 1)

        return cached(self.work / f"untaught_fast_{cycle}.pkl", train)

    def deep(self, cycle: int) -> tuple[deep_network.Network, list[ScoredPassage]]:
        """The transformer after `cycle` cycles, and the passages that it scored in the last.

        The previous cycle's convolution chooses its windows, so it learns most where that one errs.
        """
        if cycle == 0:
            pretrained = cached(self.work / "pretrained.pkl", lambda: load_pretrained(self._public_texts))
            torch.manual_seed(self.seed)
            return deep_network.Network(pretrained), []
        network, fast = self.deep(cycle - 1)[0], self.fast(cycle - 1).export()

        def windows_of(number: int) -> Windows:
            return Windows(self._composer, fast, network.pretrained.vocabulary, hash((self.seed, cycle, number)))

        return network, deep_loop.train(network, windows_of, self.rounds, self.work / f"deep_{cycle}.pkl")

    def _train_fast(
        self, network: fast_network.Network, share: float, stage: int, scored: Sequence[ScoredPassage] = ()
    ) -> fast_network.Network:
        self._composer.reseed(self.seed + stage)
        return fast_loop.train(network, self._composer, round(share * self.steps), self.seed + stage, scored)

    @lazy_property
    def _public_texts(self) -> list[str]:
        return [row.text for row in self.rows if row.pool is None]

    @lazy_property
    def _vocabulary(self) -> Vocabulary:
        return cached(self.work / "vocabulary.pkl", lambda: distil_vocabulary(self._public_texts, self.seed))

    @lazy_property
    def _composer(self) -> Composer:
        return Composer([row for row in self.rows if not row.held_out], self._vocabulary.pieces, self.seed)
