"""How much the guard learns from a reviewer's first 50 decisions on a source that the model never saw.

python benchmarks/replay.py FOLDER [PICTURE]

FOLDER is as for detection.py. Each source is shuffled and streamed until 50 cases are queued, or 100 rows are left.
Its published labels then decide those cases in the order of work. The cost of the rest of the stream is its wrong
verdicts plus its queued cases. Nothing learned here is kept.
"""

import sys
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from data import UNSCORED, Row, read_sets
from deep_cache import cache_deep_vectors

from guardrail import Guard, Model, ReviewQueue, Selection
from guardrail.review.examples import stored_examples
from guardrail.training import finetune

DECISIONS = 50
STEPS = range(0, DECISIONS + 1, 10)
SHUFFLES = 3
FEWEST_LEFT = 100
FEWEST_QUEUED = 30  # in all of a source
WAYS = ("at once", "after train --from-queue")


class Run(NamedTuple):
    decisions: float
    curve: np.ndarray
    """(steps, ways, 2): the shares of the rest that are wrong, and that are queued."""
    errors: np.ndarray
    """(ways,): the mean error on the other sets."""


def outcomes(guard: Guard, rows: list[Row]) -> np.ndarray:
    """(rows, 2): whether each verdict is wrong, and whether it is queued."""
    verdicts = [guard.check(row["text"], row["channel"]) for row in rows]
    return np.array([(v.allowed == row["label"], v.case_id is not None) for v, row in zip(verdicts, rows, strict=True)])


def replay(stream: list[Row], others: list[list[Row]]) -> Run:
    with TemporaryDirectory() as folder, ReviewQueue(Path(folder, "queue.db")) as queue:
        guard, labels, rest = Guard(queue=queue), {}, list(stream)
        while len(labels) < DECISIONS and len(rest) > FEWEST_LEFT:
            row = rest.pop()
            if case_id := guard.check(row["text"], row["channel"]).case_id:
                labels[case_id] = "attack" if row["label"] else "benign"
        to_review, curve = queue.pending(), []
        for before, step in pairwise([0, *STEPS]):
            for case in to_review[before:step]:
                queue.resolve(case.id, labels[case.id])
            guards = guard, Guard(model=fine_tuned(queue), queue=queue)
            curve.append([outcomes(each, rest).mean(axis=0) for each in guards])
        errors = [np.mean([outcomes(each, rows)[:, 0].mean() for rows in others]) for each in guards]
    return Run(len(labels), np.array(curve), np.array(errors))


def fine_tuned(queue: ReviewQueue) -> Model:
    if not queue.count(Selection(status="decided")):
        return Model.shipped()
    samples = finetune.sample_decisions(stored_examples(queue, Selection(status="decided")))
    return finetune.fine_tune(Model.shipped(), samples, only_if_better=True)[0]


def plot(curves: dict[str, np.ndarray], picture: str) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(9.5, 3.2), layout="constrained")
    panels = figure.subplots(1, len(WAYS), sharey=True)
    for way, (title, panel) in enumerate(zip(WAYS, panels, strict=True)):
        for source, curve in curves.items():
            costs = curve[:, way].sum(axis=1)
            panel.plot(STEPS, costs / costs[0], marker="o", markersize=4, label=source)
        panel.axhline(0.5, color="grey", linestyle=":")
        panel.set(title=title, xlabel="decisions", ylim=(0, 1.05))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("errors plus queued cases")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*panels[0].get_legend_handles_labels(), frameon=False, loc="outside right center")
    figure.savefig(picture, dpi=100)


def main(folder: Path, picture: str | None = None) -> None:
    sets = {name: rows for name, rows in read_sets(folder).items() if name not in UNSCORED}
    with TemporaryDirectory() as scratch, ReviewQueue(Path(scratch, "queue.db")) as queue:
        baseline = {name: outcomes(Guard(queue=queue), rows) for name, rows in sets.items()}
    sources = defaultdict(list)
    for name, rows in sets.items():
        sources[name.partition(".")[0]] += rows

    curves = {}
    print(
        "| source | decisions | way | wrong before | wrong after | queued before | queued after "
        "| their sum, as a share of before | error on other sets |\n" + "|---" * 9 + "|"
    )
    for source, rows in sources.items():
        others = [name for name in sets if name.partition(".")[0] != source]
        if sum(baseline[name][:, 1].sum() for name in sets if name not in others) < FEWEST_QUEUED:
            continue
        streams = (Random(seed).sample(rows, len(rows)) for seed in range(SHUFFLES))
        runs = [replay(stream, [sets[name] for name in others]) for stream in streams]
        decisions, curves[source], errors = (np.mean(figures, axis=0) for figures in zip(*runs, strict=True))
        rises = 100 * (errors - np.mean([baseline[name][:, 0].mean() for name in others]))
        for way, before, after, rise in zip(WAYS, curves[source][0], curves[source][-1], rises, strict=True):
            changes = " | ".join(f"{old:.1%} | {new:.1%}" for old, new in zip(before, after, strict=True))
            share = after.sum() / before.sum()
            print(f"| {source} | {decisions:.0f} | {way} | {changes} | {share:.0%} | {rise:+.2f} points |", flush=True)
    if picture:
        plot(curves, picture)


if __name__ == "__main__":
    cache_deep_vectors()
    main(Path(sys.argv[1]), *sys.argv[2:])
