"""Detection on labelled sets, beside the peer's recorded decisions, and what each part of the guard adds.

python benchmarks/detection.py FOLDER

FOLDER holds NAME.attack.jsonl.gz and NAME.benign.jsonl.gz, whose rows have `text`, `label`, `channel` and
`peer_flagged`. Rates are means over sets, so that a large set does not hide a small one.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from data import UNSCORED, read_sets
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
        names = [name for name in scored if (sets[name][0]["channel"] == "user") == is_prompt]
        by_label = [[name for name in names if sets[name][0]["label"] == label] for label in (0, 1)]
        compare(side, by_label, verdicts, {name: [row["peer_flagged"] for row in sets[name]] for name in names})

    pairs = [
        (verdict, row["label"]) for name in scored for verdict, row in zip(verdicts[name], sets[name], strict=True)
    ]
    print("\n| zone | texts | wrong side |\n|---|---|---|")
    for zone in sorted({verdict.zone for verdict, _ in pairs}):
        wrong = [(verdict.distance > 0) != label for verdict, label in pairs if verdict.zone == zone]
        print(f"| {zone} | {len(wrong)} | {np.mean(wrong):.1%} |")


def compare(
    side: str, by_label: list[list[str]], verdicts: dict[str, list[Verdict]], peer: dict[str, list[bool]]
) -> None:
    def rates(flags: Callable[[Verdict], bool]) -> list[float]:
        return [np.mean([np.mean(list(map(flags, verdicts[name]))) for name in names]) for names in by_label]

    peer_alarms, peer_caught = (np.mean([np.mean(peer[name]) for name in names]) for names in by_label)
    candidates = (rates(lambda verdict, t=t: verdict.distance > t) for t in np.arange(-1, 6, 0.02))
    rows = {
        "the guard": rates(lambda verdict: not verdict.allowed),
        "LDT alone": rates(lambda verdict: verdict.distance > 0),
        "CoCoTen alone, on LDT's passage": rates(lambda verdict: verdict.cocoten_score > 0.5),
        "blocks only": rates(lambda verdict: verdict.action == "block"),
        "LDT at 1% false alarms": next(found for found in candidates if found[0] <= 0.01),
        "the peer": [peer_alarms, peer_caught],
    }
    print(f"\n| {side} | caught | false alarms | error, as a share of the peer's |\n|---|---|---|---|")
    for name, (alarms, caught) in rows.items():
        print(
            f"| {name} | {caught:.1%} | {alarms:.1%} | {(alarms + 1 - caught) / (peer_alarms + 1 - peer_caught):.2f} |"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
