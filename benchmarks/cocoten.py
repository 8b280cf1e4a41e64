"""CoCoTen's Table 2 on the paper's data sets, with the paper's own figures above ours.

python benchmarks/cocoten.py FOLDER [ds1 ds2 ds3 ds4]

FOLDER holds ds1.jsonl.gz and so on, whose rows have `text` and `label`.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from guardrail import CoCoTen
from guardrail.evaluation.cocoten.methods import as_published
from guardrail.evaluation.cocoten.study import compare, markdown_table
from guardrail.evaluation.cocoten.trials import Result
from guardrail.io import read_examples

DRAWS, SEED = 10, 0  # with five folds, the paper's 50 runs. The defaults were chosen on seeds from 100.
# Copied from Table 2 of the paper: F1 and its deviation in hundredths, and seconds.
PAPER = {
    "ds1": {
        "CoCoTen": ([91, 89, 93, 86, 83, 79, 78], [0, 5, 7, 9, 9, 16, 3], 18),
        "SVM": ([90, 86, 90, 78, 43, 32, 32], [2, 2, 2, 11, 18, 0, 0], 98),
        "random forest": ([92, 89, 84, 79, 71, 38, 33], [2, 1, 3, 4, 4, 4, 1], 58),
    },
    "ds2": {
        "CoCoTen": ([69, 67, 66, 69, 69, 65, 65], [3, 4, 5, 4, 8, 15, 19], 44),
        "SVM": ([79, 78, 77, 72, 70, 37, 34], [1, 2, 4, 5, 3, 1, 0], 1247),
        "random forest": ([79, 78, 77, 73, 71, 58, 35], [2, 2, 2, 3, 2, 8, 1], 107),
    },
    "ds3": {
        "CoCoTen": ([89, 88, 88, 88, 86, 82, 83], [2, 2, 3, 5, 6, 11, 11], 48),
        "SVM": ([89, 87, 83, 83, 86, 44, 34], [2, 1, 2, 2, 1, 21, 1], 360),
        "random forest": ([91, 90, 88, 86, 81, 73, 42], [2, 2, 2, 2, 3, 4, 7], 112),
    },
    "ds4": {
        "CoCoTen": ([73, 72, 73, 71, 70, 73, 70], [2, 3, 4, 4, 6, 7, 10], 22),
        "SVM": ([79, 79, 78, 78, 73, 42, 33], [2, 2, 2, 1, 1, 18, 0], 2826),
        "random forest": ([79, 79, 78, 77, 77, 70, 39], [2, 2, 2, 2, 1, 5, 5], 74),
    },
}


def report(folder: Path, name: str) -> None:
    examples = list(read_examples([folder / f"{name}.jsonl.gz"]))
    paper = {
        f"the paper's {method}": Result([score / 100 for score in f1], [spread / 100 for spread in deviation], seconds)
        for method, (f1, deviation, seconds) in PAPER[name].items()
    }
    results = compare(examples, DRAWS, SEED, progress=lambda _: None)
    print(f"\n{name}: {len(examples):,} texts\n\n{markdown_table(paper | results)}\n")
    for method in ("ours, transductive", "ours, folded in"):
        lead = np.subtract(results[method].f1, paper["the paper's CoCoTen"].f1).min()
        print(f"{method}: in its worst cell, {lead:+.3f} from the paper's CoCoTen")
    texts, is_attack = [row.text for row in examples], [row.label == "attack" for row in examples]
    for form, model in {"ours": CoCoTen(random_state=SEED), "as published": as_published(SEED)}.items():
        area = roc_auc_score(is_attack, model.fit(texts).centrality_)
        print(f"{form}: distance from the corpus's centroid has AUROC {area:.2f}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[2:] or PAPER:
        report(Path(sys.argv[1]), name)
