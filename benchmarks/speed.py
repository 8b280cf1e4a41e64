"""Time each way of screening a text, beside StackOne Defender in the same process.

pip install "stackone-defender[onnx]==0.9.4" "tokenizers<1"
python benchmarks/speed.py FOLDER

The texts are drawn from FOLDER's sets. Each is new to the guard, and the time to write the queue is counted.
"""

import asyncio
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from data import Row, read_sets
from stackone_defender import create_prompt_defense

from guardrail import Guard

BANDS = {"under 200": (0, 199, 600), "200 to 2,000": (200, 1999, 300), "2,000 to 10,000": (2000, 10_000, 80)}


async def check_async(guard: Guard, rows: list[Row]) -> None:
    for row in rows:
        await guard.acheck(row["text"], row["channel"])


def check_batches(guard: Guard, rows: list[Row]) -> None:
    for channel in {row["channel"] for row in rows}:
        guard.check_many([row["text"] for row in rows if row["channel"] == channel], channel)


WAYS: dict[str, Callable[[Guard, list[Row]], object]] = {
    "check": lambda guard, rows: [guard.check(row["text"], row["channel"]) for row in rows],
    "acheck": lambda guard, rows: asyncio.run(check_async(guard, rows)),
    "check_many": check_batches,
    "explain": lambda guard, rows: [guard.explain(row["text"], row["channel"]) for row in rows],
}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def ours(way: str, rows: list[Row]) -> float:
    with TemporaryDirectory() as folder:
        guard = Guard(queue=Path(folder, "queue.db"))
        with guard.queue:
            return seconds(lambda: (WAYS[way](guard, rows), guard.queue.flush())) / len(rows)


def main(folder: Path) -> None:
    rows = list({row["text"]: row for rows in read_sets(folder).values() for row in rows}.values())
    Random(0).shuffle(rows)
    bands = {
        name: [r for r in rows if low <= len(r["text"]) <= high][:count] for name, (low, high, count) in BANDS.items()
    }
    peer = create_prompt_defense(block_high_risk=True, require_tier2=True)
    peer.warmup_tier2()
    ours("check", rows[-200:])

    print("| characters | peer |", " | ".join(WAYS), "|\n" + "|---" * (len(WAYS) + 2) + "|")
    for name, band in bands.items():
        theirs = sum(
            seconds(lambda r=r: peer.defend_tool_result({"content": r["text"]}, "documents_get")) for r in band
        )
        theirs /= len(band)
        time.sleep(1)  # the peer's threads spin for a while after its last call
        cells = (f"{each * 1e3:.2f} ms ({theirs / each:.0f}x)" for each in (ours(way, band) for way in WAYS))
        print(f"| {name} | {theirs * 1e3:.1f} ms |", " | ".join(cells), "|")

    clean = " ".join(row["text"] for row in rows if not row["label"] and row["channel"] == "document")
    for size in (100_000, 5_000_000):
        text = (clean * (size // len(clean) + 1))[:size]
        print(f"one text of {size:,} characters: {ours('check', [{'text': text, 'channel': 'document'}]):.2f} s")
    command = [sys.executable, "-c", "from guardrail.cli import app; app()", "scan", "--no-queue"]
    cold = min(
        seconds(lambda: subprocess.run(command, input=b"Hello", capture_output=True, check=True)) for _ in range(5)
    )
    print(f"guardrail scan, from a cold process: {cold:.2f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
