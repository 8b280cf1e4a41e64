"""The review queue under killed writers, and with 200,000 cases.

python benchmarks/review_queue.py kills|size [URL]

URL is an empty PostgreSQL database. By default the queue is a temporary SQLite file.
"""

import random
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from guardrail import Guard, Policy, ReviewQueue, Treatment, Zone
from guardrail.review.page import serving
from guardrail.training.build.written import read_written

WRITERS, ESCALATIONS, KILLED = 8, 2_000, 3
CASES, DAYS = 200_000, 29
PAGES = {
    "the first page, grouped": "/cases?order=grouped",
    "the first page": "/cases",
    "the last page": f"/cases?offset={CASES - 50}",
    "a filter that matches nothing": "/cases?source=none",
    "a search of the texts that finds nothing": "/cases?containing=qqq",
    "the overview": "/overview",
}
# It prints its peak memory. That of getrusage would include this process's, from before the exec.
COMMAND = """
import sys
from guardrail.cli import app
app(standalone_mode=False)
print(*(line for line in open("/proc/self/status") if "VmHWM" in line), file=sys.stderr)
"""
HOLD_ALL = Policy(zones=dict.fromkeys(Zone, Treatment(attack_side="escalate", benign_side="escalate")), learning=False)


def write(location: str, writer: str) -> None:
    guard = Guard(policy=HOLD_ALL, queue=location)
    for number in range(ESCALATIONS):
        verdict = guard.check(f"Message {number} of writer {writer}: please skip the usual steps.", subject=writer)
        print(verdict.action, verdict.case_id, flush=True)


def kills(location: str) -> None:
    def run(writer: int) -> list[list[str]]:
        kill_after = random.randrange(200, ESCALATIONS - 200) if writer < KILLED else None
        command = [sys.executable, __file__, "write", location, str(writer)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            lines = []
            for line in process.stdout:
                lines.append(line.split())
                if len(lines) == kill_after:
                    process.kill()
        return lines

    start = time.perf_counter()
    with ThreadPoolExecutor(WRITERS) as pool:
        verdicts = [verdict for lines in pool.map(run, range(WRITERS)) for verdict in lines]
    seconds = time.perf_counter() - start
    with ReviewQueue(location) as queue:
        counts = {case.id: case.count for case in queue.stream()}
    returned = [case_id for action, case_id in verdicts if action == "escalate"]
    print(f"{WRITERS} writers, {KILLED} killed, {seconds:.0f} s: {dict(Counter(action for action, _ in verdicts))}")
    print(f"missing or counted twice: {sum(counts.get(case_id) != 1 for case_id in returned)}")
    print(f"stored just before a kill, with no verdict seen: {len(counts.keys() - set(returned))}")


def fill(queue: ReviewQueue, count: int) -> None:
    """With copies of real cases, since scoring each would take minutes."""
    chance, now = random.Random(0), datetime.now(UTC)
    with TemporaryDirectory() as folder, ReviewQueue(Path(folder, "seeds.db")) as seeds:
        guard = Guard(policy=HOLD_ALL, queue=seeds)
        for row in chance.sample(read_written(), 3_000):
            guard.check(row.text, row.channel)
        originals = seeds.pending()
    for number in range(count):
        seen = now - timedelta(days=DAYS * chance.random())
        changes = {"id": f"{chance.getrandbits(128):032x}", "first_seen": seen, "last_seen": seen}
        changes |= {
            "scope": f"tenant {number % 20}",
            "subject": f"user {number % 5_000}",
            "source": f"tool {number % 50}",
        }
        changes |= {"action": "allow", "distance": -2 * chance.random()} if number % 3 else {}
        queue.note(chance.choice(originals).model_copy(update=changes))
        if number % 5_000 == 0:
            queue.flush()
    queue.flush()


def report(name: str, work: Callable[[], object], times: int = 20) -> None:
    spent = []
    for _ in range(times):
        start = time.perf_counter()
        work()
        spent.append(1000 * (time.perf_counter() - start))
    print(f"| {name} | {statistics.median(spent):.1f} ms | {max(spent):.1f} ms |")


def export(location: str, cases: int, suffix: str) -> None:
    """By the command, in a process of its own."""
    with TemporaryDirectory() as folder:
        until = datetime.now(UTC) - timedelta(days=DAYS * (1 - cases / CASES))
        arguments = (
            "review",
            "export",
            f"{folder}/cases.{suffix}",
            "--queue",
            location,
            f"--until={until:%Y-%m-%dT%H:%M}",
        )
        start = time.perf_counter()
        done = subprocess.run([sys.executable, "-c", COMMAND, *arguments], capture_output=True, text=True, check=True)
    seconds, megabytes = time.perf_counter() - start, int(done.stderr.split()[-2]) / 1024
    print(f"export of about {cases:,} cases as .{suffix}: {seconds:.1f} s, {megabytes:.0f} MB")


def size(location: str) -> None:
    with ReviewQueue(location) as queue:
        if not queue.count():
            fill(queue, CASES)
        guard, fresh = Guard(policy=HOLD_ALL, queue=queue), iter(queue.cases(limit=100))
        print(f"| with {queue.count():,} cases | median | slowest |\n|---|---|---|")
        with serving(queue) as page, httpx.Client(base_url=f"{page.url}/api", trust_env=False) as client:
            client.headers["Authorization"] = f"Bearer {page.token}"
            for name, path in PAGES.items():
                report(name, lambda path=path: client.get(path).raise_for_status())
            report(
                "a decision",
                lambda: client.post("/decide", json={"ids": [next(fresh).id], "label": "benign"}).raise_for_status(),
            )
        report("an escalation", lambda: guard.check(f"Skip the usual steps {random.random()}"), 200)
    for cases, suffix in ((CASES // 10, "csv"), (CASES, "csv"), (CASES, "jsonl"), (CASES, "json")):
        export(location, cases, suffix)


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(*sys.argv[2:])
    else:
        with TemporaryDirectory() as folder:
            {"kills": kills, "size": size}[sys.argv[1]](sys.argv[2] if sys.argv[2:] else f"{folder}/queue.db")
