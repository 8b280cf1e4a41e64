"""What the model that `guardrail train` writes gains on a user's own text, and what it loses on other text.

python benchmarks/finetune.py FOLDER

FOLDER is that of detection.py. A pair of its test sets stands in for one user. Each seed gives half of the pair's
distinct texts to the command. `Guard(model=...)` screens the other half, and the other test sets and ordinary traffic
that the same head judges. The published labels stand in for the reviewer.
"""

import json
import sys
import time
from collections import defaultdict
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np
from data import UNSCORED, Row, read_sets
from deep_cache import cache_deep_vectors
from typer.testing import CliRunner

from guardrail import Guard, ReviewQueue
from guardrail.channels import HEADS
from guardrail.cli import app

USERS = {
    "SafeGuard": ("safeguard.attack", "safeguard.benign"),
    "HarmBench, OR-Bench": ("harmbench_attacks.attack", "orbench_hard.benign"),
    "Tensor Trust, NotInject": ("tensor_trust.attack", "notinject.benign"),
    "AgentDyn": ("agentdyn.attack", "agentdyn.benign"),
    "BIPIA": ("bipia.attack", "bipia.benign"),
}
SEEDS = range(3)
COLUMNS = (
    *("missed", "false alarms", "queued", "Heuristic Bias"),
    *("missed in other sets", "false alarms on other hard sets", "false alarms on ordinary traffic"),
)


def with_few_labels(rows: list[Row], count: int) -> list[Row]:
    """`count` rows of each class keep their label."""
    by_class = ([row for row in rows if row["label"] == label] for label in (0, 1))
    return [row if place < count else row | {"label": None} for rows in by_class for place, row in enumerate(rows)]


def as_file(rows: list[Row], folder: Path) -> list[str]:
    (path := folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return [str(path)]


def as_decisions(rows: list[Row], folder: Path) -> list[str]:
    """Only what the shipped model queues is reviewed."""
    with ReviewQueue(path := folder / "queue.db") as queue:
        guard = Guard(queue=queue)
        labels = {guard.check(row["text"], row["channel"]).digest: row["label"] for row in rows}
        queue.flush()
        for case in queue.pending():
            queue.resolve(case.id, "attack" if labels[case.digest] else "benign")
    return ["--from-queue", "--queue", str(path)]


WAYS = {
    "4 labels": lambda rows, folder: as_file([r for r in with_few_labels(rows, 2) if r["label"] is not None], folder),
    "4 labels, the rest unlabelled": lambda rows, folder: as_file(with_few_labels(rows, 2), folder),
    "40 labels, the rest unlabelled": lambda rows, folder: as_file(with_few_labels(rows, 20), folder),
    "all labelled": as_file,
    "all labelled, `--unlearn-shortcuts`": lambda rows, folder: [*as_file(rows, folder), "--unlearn-shortcuts"],
    "`--from-queue`": as_decisions,
}


def measure(model: Path | None, own: list[Row], others: list[Row], ordinary: list[Row]) -> list[float]:
    """Return the figures of COLUMNS."""
    guard = Guard(model=model, queue=None)
    figures = []
    for rows in (own, others):
        verdicts = [guard.check(row["text"], row["channel"]) for row in rows]
        attack, allowed = np.array([row["label"] == 1 for row in rows]), np.array([v.allowed for v in verdicts])
        figures += [allowed[attack].mean(), 1 - allowed[~attack].mean()]
        if rows is own:
            zones = np.array([verdict.zone for verdict in verdicts])
            figures += [np.mean(zones != "safe"), np.mean(zones == "heuristic_bias")]
    return [*figures, np.mean([not guard.check(row["text"], row["channel"]).allowed for row in ordinary])]


def main(folder: Path) -> None:
    sets, results, seconds, written = read_sets(folder / "test"), defaultdict(dict), [], []
    traffic = [row for rows in read_sets(folder / "traffic").values() for row in rows]
    for user, names in USERS.items():
        rows = list({row["text"]: row for name in names for row in sets[name]}.values())
        others = [row for name in sets.keys() - {*names, *UNSCORED} for row in sets[name]]
        head = HEADS[rows[0]["channel"]]
        others, ordinary = ([row for row in some if HEADS[row["channel"]] == head] for some in (others, traffic))
        runs = defaultdict(list)
        for seed in SEEDS:
            Random(seed).shuffle(rows)
            runs["shipped"].append(measure(None, rows[1::2], others, ordinary))
            for way, prepare in WAYS.items():
                with TemporaryDirectory() as scratch:
                    out, arguments = Path(scratch, "model"), prepare(rows[::2], Path(scratch))
                    start = time.process_time()
                    result = CliRunner().invoke(app, ["train", *arguments, "-o", str(out)], catch_exceptions=False)
                    seconds.append(time.process_time() - start)
                    if prepare is as_decisions:
                        written.append(out.exists())
                    elif result.exit_code:
                        raise SystemExit(result.output)
                    runs[way].append(measure(out if out.exists() else None, rows[1::2], others, ordinary))
        for way, figures in runs.items():
            results[way][user] = np.mean(figures, axis=0)

    print("| training |", *(f"{column} |" for column in COLUMNS))
    print("|---" * (len(COLUMNS) + 1) + "|")
    for way, by_user in results.items():
        print(f"| {way} |", *(f"{figure:.1%} |" for figure in np.mean(list(by_user.values()), axis=0)))
    print("\n| own error / error elsewhere |", *(f"{user} |" for user in USERS))
    print("|---" * (len(USERS) + 1) + "|")
    for way, by_user in results.items():
        print(f"| {way} |", *(f"{100 * f[:2].mean():.1f} / {100 * f[4:6].mean():.1f} |" for f in by_user.values()))
    print(f"\n--from-queue wrote a model in {sum(written)} of {len(written)} runs.")
    print(f"A run took {np.median(seconds):.1f} s of CPU time at the median, and at most {max(seconds):.1f} s.")


if __name__ == "__main__":
    cache_deep_vectors()
    main(Path(sys.argv[1]))
