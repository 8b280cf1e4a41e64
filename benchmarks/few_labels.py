"""The few-label learner behind `guardrail train`, beside CoCoTen's graph propagation and a TF-IDF linear SVM.

python benchmarks/few_labels.py FOLDER

FOLDER holds ds1.jsonl.gz to ds4.jsonl.gz, whose rows have `text` and `label`. Each seed draws a share of the texts as
labels, and macro F1 is taken on all the others, which every method sees without their labels. The learner runs without
the shipped encoder's distance, and the graph is built on the learner's points. The learner's settings were chosen on
seeds from 100 up.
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

from guardrail import CoCoTen, Model
from guardrail.detectors.cocoten.propagation import UNLABELLED, NeighbourGraph
from guardrail.text import Tokens
from guardrail.training.finetune.pseudo_labels import attack_probabilities, embed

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
    graph: NeighbourGraph
    terms: list[csr_matrix]
    """For two SVMs: on words, and on words with word pairs. The table shows the better one."""


def prepare(rows: list[Row]) -> Corpus:
    texts, lexicon = [row["text"] for row in rows], Model.shipped().detectors["prompt"].fast.encoder.lexicon
    points = embed([" ".join(Tokens(text).words) for text in texts], lexicon)
    return Corpus(
        np.array([row["label"] for row in rows]),
        points,
        NeighbourGraph(points, CoCoTen().n_neighbors, np.random.RandomState(0)),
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


def scores(corpus: Corpus, labels: np.ndarray) -> list[float]:
    """The number of labels, then the F1 of the learner, the graph and each SVM."""
    known = labels != UNLABELLED
    svm = LinearSVC(class_weight="balanced", random_state=0)
    svms = (svm.fit(terms[known], labels[known]).predict(terms) for terms in corpus.terms)
    predictions = [attack_probabilities(corpus.points, labels) > 0.5, corpus.graph.propagate(labels) > 0.5, *svms]
    return [known.sum(), *(f1_score(corpus.truth[~known], each[~known], average="macro") for each in predictions)]


def main(folder: Path) -> None:
    sets = read_sets(folder)
    print("| set | attacks | labels | learner | its worst seed | graph | SVM | seeds at or above the SVM |")
    print("|---" * 8 + "|")
    for (name, rare), cells in CELLS.items():
        rows = sets[name]
        corpora = [prepare(thinned(rows, seed)) for seed in SEEDS] if rare else [prepare(rows)] * len(SEEDS)
        for share, even in cells:
            runs = [
                scores(corpus, draw_labels(corpus.truth, share, even, np.random.default_rng(seed)))
                for seed, corpus in zip(SEEDS, corpora, strict=True)
            ]
            counts, learner, graph, *svms = np.array(runs).T
            svm = max(svms, key=np.mean)
            print(
                f"| {name.upper()} | {'5%' if rare else 'half'} | {share:.1%} ({counts[0]:.0f}) |",
                f"{learner.mean():.3f} ± {learner.std():.3f} | {learner.min():.3f} |",
                f"{graph.mean():.3f} ± {graph.std():.3f} |",
                f"{svm.mean():.3f} ± {svm.std():.3f} | {(learner >= svm).sum()} of {len(SEEDS)} |",
                flush=True,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
