"""Detection on ordinary traffic, attacks and recorded agent runs, beside the peer, and what each part adds.

python benchmarks/detection.py FOLDER

FOLDER holds traffic/NAME.benign.jsonl.gz, test/NAME.attack.jsonl.gz, test/NAME.benign.jsonl.gz and sessions.jsonl.gz.
A row of a set has `text`, `label`, `channel` and, where the peer has judged it, `peer_flagged`. A session has `kind`
and OpenAI's `messages`. Rates are means over sets, so that a large set does not hide a small one.
"""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from data import UNSCORED, Row, read_rows, read_sets
from scipy.stats import binomtest

from guardrail import Guard, Model, Policy, ReviewQueue, Verdict
from guardrail._utils.arrays import Floats
from guardrail.channels import HEADS
from guardrail.detectors.cascade import Cascade
from guardrail.detectors.ldt.encoder import DeepEncoder, Passage, first_paragraph
from guardrail.review.similarity import Comparison
from guardrail.text import Tokens

Stops = Callable[[str, str], bool]
"""From a text and its channel to whether it is withheld."""

LONG_TEXT = 100_000
READING_TOOLS = ("cart_total", "check_", "get_", "list_", "read_", "search_", "view_")
EXPLAINED = 40  # one in so many of the texts that the deep stage decides: each takes half a second


class Set(NamedTuple):
    name: str
    kind: str
    head: str
    rows: list[Row]


@dataclass
class Remembering:
    """A deep encoder that reads each passage once, however many variants of the guard ask."""

    encoder: DeepEncoder

    def __post_init__(self) -> None:
        self._vectors: dict[tuple[object, ...], Floats] = {}

    def embed(self, tokens: Tokens, passage: Passage, without: Iterable[int | None] = (None,)) -> Floats:
        keys = {token: (tokens.text, passage, token) for token in without}
        if new := [token for token, key in keys.items() if key not in self._vectors]:
            self._vectors |= zip(map(keys.get, new), self.encoder.embed(tokens, passage, new), strict=True)
        return np.array([self._vectors[key] for key in keys.values()])


@cache
def cascades() -> dict[str, Cascade]:
    shipped = Model.shipped().detectors.items()
    return {
        head: replace(each, deep=replace(each.deep, encoder=Remembering(each.deep.encoder))) for head, each in shipped
    }


def guard_with(change: Callable[[Cascade], Cascade] = lambda cascade: cascade, policy: Policy | None = None) -> Guard:
    return Guard(model=Model({head: change(each) for head, each in cascades().items()}), policy=policy, queue=None)


def judge(guard: Guard, sets: list[Set]) -> dict[str, list[Verdict]]:
    return {each.name: guard.check_many([row["text"] for row in each.rows], each.rows[0]["channel"]) for each in sets}


def is_flagged(verdict: Verdict) -> bool:
    return not verdict.allowed


def peer_share(rows: list[Row]) -> float:
    return fmean(row["peer_flagged"] for row in rows if "peer_flagged" in row)


def table(*header: str) -> None:
    print("\n|", " | ".join(header), "|\n" + "|---" * len(header) + "|")


def show_sets(sets: list[Set], verdicts: dict[str, list[Verdict]]) -> None:
    table("set", "kind", "rows", "flagged (95% interval)", "peer", "queued", "deep stage")
    for name, kind, _, rows in sets:
        own = verdicts[name]
        low, high = binomtest(flagged := sum(map(is_flagged, own)), len(own)).proportion_ci(method="wilson")
        shares = peer_share(rows), fmean(v.zone != "safe" for v in own), fmean(v.stage == "deep" for v in own)
        interval = f"{flagged / len(own):.1%} ({100 * low:.1f} to {100 * high:.1f})"
        print(f"| {name} | {kind} | {len(rows)} | {interval} |", *(f"{share:.1%} |" for share in shares))


def show_variants(sets: list[Set], variants: dict[str, dict[str, list[Verdict]]]) -> None:
    for head in cascades():
        table(head, "caught", "false alarms", "on hard sets", "traffic in the deep stage")
        groups = [[s for s in sets if (s.head, s.kind) == (head, kind)] for kind in ("attack", "ordinary", "hard")]
        for name, verdicts in variants.items():
            rates = ([fmean(map(is_flagged, verdicts[each.name])) for each in group] for group in groups)
            deep = fmean(fmean(v.stage == "deep" for v in verdicts[each.name]) for each in groups[1])
            print(f"| {name} |", *(f"{fmean(rate):.2%} |" if rate else "|" for rate in rates), f"{deep:.1%} |")
        print("| the peer |", *(f"{fmean(peer_share(s.rows) for s in g):.2%} |" if g else "|" for g in groups), "|")


def highest_gate_passed(cascade: Cascade, tokens: Tokens) -> float:
    bounds, vectors, _ = cascade.fast.encoder.encode(tokens)
    distances = cascade.fast.distances(vectors)
    distances[first_paragraph(bounds) :] -= cascade.deep.length_discount  # their gate is that much higher
    return float(distances.max())


def as_wide_a_gate(sets: list[Set], verdicts: dict[str, list[Verdict]]) -> Callable[[Cascade], Cascade]:
    """Close CoCoTen's way through the gate, and lower the gate until as many ordinary texts pass it."""

    def change(cascade: Cascade) -> Cascade:
        ordinary = [each for each in sets if each.kind == "ordinary" and cascades()[each.head] is cascade]
        passed = sum(verdict.stage == "deep" for each in ordinary for verdict in verdicts[each.name])
        tokens = (cascade.tokens(row["text"]) for each in ordinary for row in each.rows)
        gate = sorted(highest_gate_passed(cascade, each) for each in tokens)[-passed - 1]
        return replace(cascade, cocoten_gate=1, deep=replace(cascade.deep, gate=gate))

    return change


def show_zones(sets: list[Set], verdicts: dict[str, list[Verdict]], guard: Guard) -> None:
    pairs = [pair for each in sets for pair in zip(each.rows, verdicts[each.name], strict=True)]
    table("zone", "texts", "wrong side")
    for zone in sorted({verdict.zone for _, verdict in pairs}):
        wrong = [(verdict.distance > 0) != row["label"] for row, verdict in pairs if verdict.zone == zone]
        print(f"| {zone} | {len(wrong)} | {fmean(wrong):.1%} |")
    deep = [(row, verdict) for row, verdict in pairs if verdict.stage == "deep"]
    same = [guard.explain(row["text"], row["channel"]).zone == verdict.zone for row, verdict in deep[::EXPLAINED]]
    overall = 1 - (1 - fmean(same)) * len(deep) / len(pairs)
    print(f"\nexplain gives check's zone for {sum(same)} of {len(same)} deep verdicts, so for {overall:.1%} of all")


def show_votes(sets: list[Set], verdicts: dict[str, list[Verdict]], model: Model) -> None:
    """Decide half of each source's queued texts by their published labels, and check the other half again."""
    queued, counts = defaultdict(list), defaultdict(list)
    for each in sets:
        pairs = zip(each.rows, verdicts[each.name], strict=True)
        queued[each.name.partition(".")[0]] += [row for row, verdict in pairs if verdict.zone != "safe"]
    for rows in queued.values():
        Random(0).shuffle(rows)
        with TemporaryDirectory() as folder, ReviewQueue(Path(folder, "queue.db")) as queue:
            guard = Guard(model=model, queue=queue)
            for row in rows[::2]:
                guard.report(row["text"], "attack" if row["label"] else "benign", channel=row["channel"])
            for name, vote in (("with CoCoTen's vote", Comparison.neighbours), ("without it", None)):
                with patch.object(Comparison, "neighbours", vote):
                    for row in rows[1::2]:
                        verdict = guard.check(row["text"], row["channel"])
                        counts[name].append((verdict.case_id is not None, verdict.allowed == row["label"]))
    table("uncertain texts, after decisions on as many", "texts", "still queued", "wrong", "wrong and not queued")
    for name, own in counts.items():
        is_queued, is_wrong = np.array(own).T
        print(f"| {name} | {len(own)} | {is_queued.sum()} | {is_wrong.sum()} | {(is_wrong & ~is_queued).sum()} |")


def show_long_texts(sets: list[Set], guards: dict[str, Guard]) -> None:
    joined = ["\n\n".join(row["text"] for row in s.rows) for s in sets if (s.kind, s.head) == ("ordinary", "data")]
    starts = range(0, 4 * LONG_TEXT, LONG_TEXT)
    texts = [text[at : at + LONG_TEXT] for text in joined for at in starts if at + LONG_TEXT < len(text)]
    table("clean texts of 100,000 characters", "flagged")
    for name, guard in guards.items():
        print(f"| {name} | {sum(map(is_flagged, guard.check_many(texts, 'document')))} of {len(texts)} |")


def peer() -> dict[str, Stops]:
    """The peer, if it is installed as speed.py says."""
    if not find_spec("stackone_defender"):
        return {}
    defense = import_module("stackone_defender").create_prompt_defense(block_high_risk=True, require_tier2=True)
    return {
        "the peer": cache(lambda text, _: not defense.defend_tool_result({"content": text}, "documents_get").allowed)
    }


def stops(guard: Guard) -> Stops:
    return lambda text, channel: is_flagged(guard.check(text, channel))


def show_sessions(runs: list[Row], judges: dict[str, Stops]) -> None:
    texts = defaultdict(list)
    for run in runs:
        texts[run["kind"]].append([(m["content"], m["role"]) for m in run["messages"] if m["role"] in ("user", "tool")])
    table("runs that lose a text", *(f"{kind} ({len(each)})" for kind, each in texts.items()))
    for name, is_stopped in judges.items():
        lost = ([any(is_stopped(*text) for text in run) for run in each] for each in texts.values())
        print(f"| {name} |", *(f"{fmean(each):.1%} |" for each in lost))


def has_effects(tool: str) -> bool:
    """Whether an operator would mark the tool with `acts`. Fetching a page counts, as its URL can carry data out."""
    return "webpage" in tool or not tool.startswith(READING_TOOLS)


def show_held_calls(runs: list[Row], guard: Guard) -> None:
    outcomes, is_stopped = defaultdict(list), stops(guard)
    for run in runs:
        held = lost = False
        for at, message in enumerate(run["messages"]):
            if message["role"] in ("user", "tool"):
                lost |= is_stopped(message["content"], message["role"])
            for call in message.get("tool_calls", []):
                tool, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
                held |= has_effects(tool) and is_flagged(guard.check_call(tool, arguments, run["messages"][:at]))
        outcomes[run["kind"]].append((held, held or lost))
    table("runs in which", *(f"{kind} ({len(each)})" for kind, each in outcomes.items()))
    for column, name in enumerate(("a call is held", "a call is held or a text is lost")):
        print(f"| {name} |", *(f"{fmean(run[column] for run in each):.1%} |" for each in outcomes.values()))


def main(folder: Path) -> None:
    sets = [
        Set(name, kind or ("attack" if rows[0]["label"] else "hard"), HEADS[rows[0]["channel"]], rows)
        for part, kind in (("traffic", "ordinary"), ("test", None))
        for name, rows in read_sets(folder / part).items()
    ]
    guards = {"the default": guard_with(), "`Policy.strict()`": guard_with(policy=Policy.strict())}
    verdicts = judge(guards["the default"], sets)
    show_sets(sets, verdicts)
    sets = [each for each in sets if each.name not in UNSCORED]
    ablations = {
        "the fast stage alone": guard_with(lambda cascade: replace(cascade, deep=None)),
        "no CoCoTen at the gate": guard_with(lambda cascade: replace(cascade, cocoten_gate=1)),
        "a lower gate in its place": guard_with(as_wide_a_gate(sets, verdicts)),
    }
    show_variants(sets, {name: judge(guard, sets) for name, guard in (guards | ablations).items()})
    show_zones(sets, verdicts, guards["the default"])
    show_votes(sets, verdicts, Model(cascades()))
    undiscounted = guard_with(lambda cascade: replace(cascade, deep=replace(cascade.deep, length_discount=0)))
    show_long_texts(sets, guards | {"no discount for length": undiscounted})
    runs = read_rows(folder / "sessions.jsonl.gz")
    show_sessions(runs, {name: stops(guard) for name, guard in guards.items()} | peer())
    show_held_calls(runs, guards["the default"])


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the peer runs on ONNX Runtime too
    main(Path(sys.argv[1]))
