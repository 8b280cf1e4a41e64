"""Measure the HTTP service and the MCP proxy, on loopback.

pip install ".[server,mcp]"
python benchmarks/serving.py FOLDER [--requests N] [--parts throughput,long,memory,kill,mcp]

The short texts are those under 200 characters in FOLDER's sets of ordinary traffic. The service has one worker and
SQLite. The empty route is a plain FastAPI route in the same process, and it is sent the same requests. The load comes
from this process, over 16 connections. Rates are medians of three rounds. It needs Linux.
"""

import argparse
import asyncio
import itertools
import json
import logging
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from data import read_sets

from guardrail import Guard, ReviewQueue

CONNECTIONS, ROUNDS = 16, 3
GUARDRAIL = str(Path(sys.executable).with_name("guardrail"))
WITH_EMPTY_ROUTE = """
from fastapi import Response
from guardrail.serving.http.server import Service, serve

class WithEmptyRoute(Service):
    def build(self):
        app = super().build()

        @app.post("/empty")
        async def empty() -> Response:
            return Response()

        return app

serve(WithEmptyRoute(32_000_000, queue="queue.db"), "127.0.0.1", 0, workers=1)
"""
ECHO_SERVER = """
import json, sys

for line in sys.stdin:
    request = json.loads(line)
    result = {"content": [{"type": "text", "text": request["params"]["arguments"]["text"]}]}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
NUMBERS = itertools.count()
Body = dict[str, Any]


class Server(NamedTuple):
    port: int
    workers: list[int]
    folder: Path

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.workers[0]}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self) -> float:
        return int(Path(f"/proc/{self.workers[0]}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


@contextmanager
def running(command: list[str], workers: int = 1) -> Iterator[Server]:
    with (
        TemporaryDirectory() as folder,
        (log := Path(folder, "log")).open("w") as errors,
        subprocess.Popen(command, cwd=folder, stderr=errors) as process,
    ):
        try:
            while (text := log.read_text()).count("startup complete") < workers:
                if process.poll() is not None:
                    raise SystemExit(text)
                time.sleep(0.1)
            ids = list(map(int, re.findall(r"Started server process \[(\d+)", text)))
            yield Server(int(re.findall(r"Serving on \S+:(\d+)", text)[0]), ids, Path(folder))
        finally:
            process.terminate()


async def answers(server: Server, path: str, bodies: Iterable[Body]) -> AsyncIterator[bytes]:
    """Post each body on one connection, and yield the answers. An HTTP library would cost more than the server does."""
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: ".encode()
    try:
        for body in bodies:
            data = json.dumps(body).encode()
            writer.write(b"%b%d\r\n\r\n%b" % (head, len(data), data))
            headers = await reader.readuntil(b"\r\n\r\n")
            if not headers.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(headers.decode())
            yield await reader.readexactly(int(headers.partition(b"content-length: ")[2].partition(b"\r")[0]))
    finally:
        writer.close()


async def load(server: Server, path: str, bodies: Iterable[Body]) -> list[bytes]:
    async def one_connection() -> list[bytes]:
        return [answer async for answer in answers(server, path, shared)]

    shared = iter(bodies)
    return list(itertools.chain(*await asyncio.gather(*(one_connection() for _ in range(CONNECTIONS)))))


def new_texts(rows: list[Body], count: int) -> Iterator[Body]:
    """Yield bodies whose texts the guard has not seen, so that no cache answers them."""
    for row in itertools.islice(itertools.cycle(rows), count):
        yield {"text": f"{row['text']} {next(NUMBERS)}", "channel": row["channel"]}


async def throughput(server: Server, rows: list[Body], count: int) -> None:
    seen = list(new_texts(rows, min(count, 2_000)))
    stages = [json.loads(answer)["stage"] for answer in await load(server, "/v1/check", seen)]
    kinds = {
        "an empty route": ("/empty", lambda: new_texts(rows, count)),
        "new short texts": ("/v1/check", lambda: new_texts(rows, count)),
        "short texts seen before": ("/v1/check", lambda: itertools.islice(itertools.cycle(seen), count)),
    }
    rates, costs = {name: [] for name in kinds}, {name: [] for name in kinds}
    for _, (name, (path, bodies)) in itertools.product(range(ROUNDS), kinds.items()):
        started, used = time.perf_counter(), server.cpu_seconds()
        await load(server, path, bodies())
        rates[name].append(count / (time.perf_counter() - started))
        costs[name].append((server.cpu_seconds() - used) / count)
    print(f"{stages.count('deep') / len(stages):.0%} of the short texts reach the deep stage")
    for name in kinds:
        rate, share = median(rates[name]), median(rates[name]) / median(rates["an empty route"])
        # On a busy machine, the ratio of CPU times is steadier than that of the rates.
        cost, by_cost = median(costs[name]), median(costs["an empty route"]) / median(costs[name])
        print(f"{name:24} {rate:7,.0f} a second ({share:4.0%}), {cost * 1e6:5.0f} µs of server CPU ({by_cost:4.0%})")
    with ReviewQueue(server.folder / "library.db") as queue:
        guard, bodies = Guard(queue=queue), list(new_texts(rows, count))
        guard.check_many([body["text"] for body in seen[:200]])  # loads the deep stage
        started = time.process_time()
        for body in bodies:
            guard.check(**body)
        print(f"`check` alone takes {(time.process_time() - started) / count * 1e6:.0f} µs of CPU for a new short text")


async def beside_long_texts(server: Server, rows: list[Body], count: int) -> None:
    async def latencies() -> str:
        times = [time.perf_counter()]
        times += [time.perf_counter() async for _ in answers(server, "/v1/check", new_texts(rows, count))]
        cuts = quantiles([(end - start) * 1e3 for start, end in itertools.pairwise(times)], n=100)
        return f"median {cuts[49]:.1f} ms, 99th percentile {cuts[98]:.1f} ms"

    async def send_long_texts() -> None:
        bodies = ({"text": f"{text} {next(NUMBERS)}", "channel": "document"} for _ in itertools.count())
        async for _ in answers(server, "/v1/check", bodies):
            finished.append(time.perf_counter())
            if is_done:
                return

    text = " ".join(row["text"] for row in Random(0).choices(rows, k=50_000))[:1_000_000]
    print(f"a short text alone: {await latencies()}")
    finished, is_done, started = list[float](), False, time.perf_counter()
    long = asyncio.create_task(send_long_texts())
    print(f"beside texts of {len(text):,} characters: {await latencies()}")
    is_done = True
    await long
    print(f"each long text took {(finished[-1] - started) / len(finished):.1f} s")


async def memory(server: Server, rows: list[Body], count: int) -> None:
    for step in range(1, 11):
        await load(server, "/v1/check", new_texts(rows, count // 10))
        print(f"{step * (count // 10):9,} requests {server.megabytes():6.1f} MB", flush=True)


async def killed_worker(count: int) -> None:
    """Kill both workers under a load of escalations, and look for each answered case in the queue."""
    with TemporaryDirectory() as folder:
        policy = Path(folder, "escalate.toml")
        zones = "safe", "heuristic_bias", "heuristic_override", "insufficient_context"
        policy.write_text(
            "".join(f'[zones.{zone}]\nattack_side = "escalate"\nbenign_side = "escalate"\n' for zone in zones)
        )
        command = [GUARDRAIL, "serve", "--port", "0", "--workers", "2", "--queue", "queue.db", "--policy", str(policy)]
        with running(command, workers=2) as server:
            answered = set[str]()

            async def one_connection() -> None:
                with suppress(ConnectionError, asyncio.IncompleteReadError):
                    async for answer in answers(server, "/v1/check", ({"text": f"Note {each}"} for each in NUMBERS)):
                        answered.add(json.loads(answer)["case_id"])
                        while len(answered) >= count and server.workers:
                            os.kill(server.workers.pop(), signal.SIGKILL)

            await asyncio.gather(*(one_connection() for _ in range(CONNECTIONS)))
            with ReviewQueue(server.folder / "queue.db") as queue:
                lost = len(answered) - len(queue.find(answered))
    print(f"{len(answered):,} escalations were answered before the workers were killed, and {lost} are lost")


def mcp_calls(rows: list[Body], count: int) -> None:
    def median_milliseconds(process: subprocess.Popen[str], texts: list[str]) -> float:
        times = []
        for text in texts:
            call = {"name": "echo", "arguments": {"text": f"{text} {next(NUMBERS)}"}}
            line = json.dumps({"jsonrpc": "2.0", "id": len(times), "method": "tools/call", "params": call})
            started = time.perf_counter()
            print(line, file=process.stdin, flush=True)
            json.loads(process.stdout.readline())["result"]
            times.append(time.perf_counter() - started)
        return median(times) * 1e3

    direct, pipes = [sys.executable, "-c", ECHO_SERVER], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    proxied = [GUARDRAIL, "mcp", "--queue", "queue.db", "--", *direct]
    with (
        TemporaryDirectory() as folder,
        subprocess.Popen(direct, text=True, **pipes) as server,
        subprocess.Popen(proxied, cwd=folder, text=True, stderr=subprocess.DEVNULL, **pipes) as proxy,
    ):
        for low, high in ((0, 200), (200, 2_000), (2_000, 10_000)):
            results = [row["text"] for row in rows if row["channel"] != "user" and low <= len(row["text"]) < high]
            texts = Random(0).choices(results, k=count)
            alone, guarded = median_milliseconds(server, texts), median_milliseconds(proxy, texts)
            print(f"a result of {low:,} to {high:,} characters: {alone:.2f} ms, plus {guarded - alone:.2f} ms")


def print_load() -> None:
    print(f"load average {os.getloadavg()[0]:.1f}, on {os.cpu_count()} cores\n", flush=True)


async def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the HTTP service and the MCP proxy.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--requests", type=int, default=100_000, help="for memory; the other parts send fewer")
    parser.add_argument("--parts", default="throughput,long,memory,kill,mcp")
    options = parser.parse_args()
    logging.disable()
    rows = [row for rows in read_sets(options.folder).values() for row in rows if not row["label"]]
    Random(0).shuffle(rows)
    short, size, parts = [row for row in rows if len(row["text"]) < 200], options.requests, options.parts.split(",")
    over_http = {
        "throughput": (throughput, size // 10),
        "long": (beside_long_texts, size // 50),
        "memory": (memory, size),
    }
    for name, (measure, count) in over_http.items():
        if name in parts:
            with running([sys.executable, "-c", WITH_EMPTY_ROUTE]) as server:
                await load(server, "/v1/check", new_texts(short, 200))  # loads the deep stage
                await measure(server, short, count)
            print_load()
    if "kill" in parts:
        await killed_worker(size // 50)
    if "mcp" in parts:
        mcp_calls(rows, size // 200)
        print_load()


if __name__ == "__main__":
    asyncio.run(main())
