"""The few-label learner behind `guardrail train`, without the shipped encoder, beside a TF-IDF linear SVM.

python benchmarks/few_labels.py FOLDER

FOLDER holds ds1.jsonl.gz to ds4.jsonl.gz, whose rows have `text` and `label`. Each seed draws a share of the texts as
labels, and macro F1 is taken on all the others, which both methods see without their labels. The learner's settings
were chosen on seeds from 100 up.
"""

import sys
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from data import Row, read_sets
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.svm import LinearSVC

from guardrail import Model
from guardrail.detectors.cocoten.propagation import UNLABELLED
from guardrail.text import Tokens
from guardrail.training.finetune.spreading import embed, spread_labels

SEEDS = range(20)
RARE = 0.05
# By data set and whether attacks are thinned to RARE: each share of labels, and whether half of them are attacks.
CELLS = {
    **{(name, False): [(0.005, True), (0.01, True), (0.05, True), (0.2, True)] for name in ("ds1", "ds3")},
    **{(name, True): [(0.005, True), (0.05, False)] for name in ("ds1", "ds3")},
    **{(name, False): [(0.005, True), (0.05, True), (0.2, True)] for name in ("ds2", "ds4")},
}


class Corpus(NamedTuple):
    truth: np.ndarray
    points: np.ndarray
    terms: list[csr_matrix]
    """For two SVMs: on words, and on words with word pairs. The table shows the better one."""


def prepare(rows: list[Row]) -> Corpus:
    texts, lexicon = [row["text"] for row in rows], Model.shipped().detectors["prompt"].fast.encoder.lexicon
    return Corpus(
        np.array([row["label"] for row in rows]),
        embed([" ".join(Tokens(text).words) for text in texts], lexicon),
        [TfidfVectorizer(sublinear_tf=True, ngram_range=(1, longest)).fit_transform(texts) for longest in (1, 2)],
    )


def thinned(rows: list[Row], seed: int) -> list[Row]:
    benign, attacks = ([row for row in rows if row["label"] == label] for label in (0, 1))
    return benign + Random(seed).sample(attacks, round(len(benign) * RARE / (1 - RARE)))


def draw_labels(truth: np.ndarray, share: float, even: bool, random: np.random.Generator) -> np.ndarray:
    labels = np.full(len(truth), UNLABELLED)
    for label in (0, 1):
        members = np.flatnonzero(truth == label)
        count = max(2, int(share * (len(truth) / 2 if even else len(members))))
        labels[random.choice(members, count, replace=False)] = label
    return labels


def trial(corpus: Corpus, labels: np.ndarray) -> list[float]:
    """The number of labels, then the F1 of the learner and of each SVM."""
    known = labels != UNLABELLED
    svm = LinearSVC(class_weight="balanced", random_state=0)
    svms = (svm.fit(terms[known], labels[known]).predict(terms) for terms in corpus.terms)
    guesses = [spread_labels(corpus.points, labels) > 0.5, *svms]
    return [known.sum(), *(f1_score(corpus.truth[~known], guess[~known], average="macro") for guess in guesses)]


def main(folder: Path) -> None:
    sets = read_sets(folder)
    print("| set | attacks | labels | learner | its worst seed | SVM | seeds at or above the SVM |")
    print("|---" * 7 + "|")
    for (name, rare), cells in CELLS.items():
        rows = sets[name]
        corpora = [prepare(thinned(rows, seed)) for seed in SEEDS] if rare else [prepare(rows)] * len(SEEDS)
        for share, even in cells:
            trials = [
                trial(corpus, draw_labels(corpus.truth, share, even, np.random.default_rng(seed)))
                for seed, corpus in zip(SEEDS, corpora, strict=True)
            ]
            counts, learner, *svms = np.array(trials).T
            svm = max(svms, key=np.mean)
            print(
                f"| {name.upper()} | {'5%' if rare else 'half'} | {share:.1%} ({counts[0]:.0f}) |",
                f"{learner.mean():.3f} ± {learner.std():.3f} | {learner.min():.3f} |",
                f"{svm.mean():.3f} ± {svm.std():.3f} | {(learner >= svm).sum()} of {len(SEEDS)} |",
                flush=True,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
