"""Detection on labelled sets, beside the peer's recorded decisions, and what each part of the guard adds.

python benchmarks/detection.py FOLDER

FOLDER holds NAME.attack.jsonl.gz and NAME.benign.jsonl.gz, whose rows have `text`, `label`, `channel` and
`peer_flagged`. Rates are means over sets, so that a large set does not hide a small one.
"""

import sys
from pathlib import Path

import numpy as np
from ablation import unmended_distance
from data import UNSCORED, Row, read_sets
from numpy.typing import ArrayLike
from scipy.stats import binomtest

from guardrail import Guard, Verdict


def with_interval(hits: list[bool]) -> str:
    low, high = binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    return f"{np.mean(hits):.1%} ({low:.0%} to {high:.0%})"


def main(folder: Path) -> None:
    guard, sets = Guard(queue=None), read_sets(folder)
    verdicts = {name: [guard.check(row["text"], row["channel"]) for row in rows] for name, rows in sets.items()}
    print("| set | rows | flagged (95% interval) | peer | outside the Safe zone |\n|---|---|---|---|---|")
    for name, rows in sets.items():
        peer = np.mean([row["peer_flagged"] for row in rows])
        unsafe = np.mean([verdict.zone != "safe" for verdict in verdicts[name]])
        flagged = with_interval([not verdict.allowed for verdict in verdicts[name]])
        print(f"| {name} | {len(rows)} | {flagged} | {peer:.1%} | {unsafe:.1%} |")

    scored = [name for name in sets if name not in UNSCORED]
    for side, is_prompt in (("prompts", True), ("documents and tools", False)):
        chosen = {name: sets[name] for name in scored if (sets[name][0]["channel"] == "user") == is_prompt}
        compare(side, chosen, verdicts)

    pairs = [
        (verdict, row["label"]) for name in scored for verdict, row in zip(verdicts[name], sets[name], strict=True)
    ]
    print("\n| zone | texts | wrong side |\n|---|---|---|")
    for zone in sorted({verdict.zone for verdict, _ in pairs}):
        wrong = [(verdict.distance > 0) != label for verdict, label in pairs if verdict.zone == zone]
        print(f"| {zone} | {len(wrong)} | {np.mean(wrong):.1%} |")


def compare(side: str, sets: dict[str, list[Row]], verdicts: dict[str, list[Verdict]]) -> None:
    rows = [row for members in sets.values() for row in members]
    judged = [verdict for name in sets for verdict in verdicts[name]]
    is_attack = np.array([row["label"] == 1 for row in rows])
    weights = np.concatenate([np.full(len(members), 1 / len(members)) for members in sets.values()])
    distances = np.array([verdict.distance for verdict in judged])

    def rates(flags: ArrayLike) -> list[float]:
        return [np.average(flags, weights=weights * chosen) for chosen in (~is_attack, is_attack)]

    def ldt_with(false_alarms: float) -> list[float]:
        candidates = (rates(distances > boundary) for boundary in np.sort(distances[~is_attack]))
        return next(found for found in candidates if found[0] <= false_alarms)

    guard, peer = rates([not verdict.allowed for verdict in judged]), rates([row["peer_flagged"] for row in rows])
    lines = {
        "the guard": guard,
        "the peer": peer,
        "LDT alone": rates(distances > 0),
        "LDT alone, moved to the guard's false alarms": ldt_with(guard[0]),
        "LDT alone, moved to 1% false alarms": ldt_with(0.01),
        "LDT alone, with no decoding or mending": rates([unmended_distance(r["text"], r["channel"]) > 0 for r in rows]),
        "CoCoTen alone, on LDT's passage": rates([verdict.cocoten_score > 0.5 for verdict in judged]),
        "blocks only": rates([verdict.action == "block" for verdict in judged]),
    }
    print(f"\n| {side} | caught | false alarms | error, as a share of the peer's |\n|---|---|---|---|")
    for name, (alarms, caught) in lines.items():
        print(f"| {name} | {caught:.1%} | {alarms:.1%} | {(alarms + 1 - caught) / (peer[0] + 1 - peer[1]):.2f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
