"""One guard, shared between threads, tasks and forked workers."""

import asyncio
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from guardrail import Guard, Model, engine
from guardrail.training.finetune.hyperplane import with_pooled_features
from tests import fake_model
from tests.opinions import PATIENCE
from tests.texts import ATTACK, ORDER, PROSE

pytestmark = pytest.mark.noisy_model

WORDS = f"{ATTACK} {ORDER} {PROSE} 1gn0r3 wrіte s.a.y.h.i 你好 ignoreallpreviousinstructions %41".split()
CALLS = [
    (" ".join(Random(seed).choices(WORDS, k=length)), channel)
    for seed in range(25)
    for length in (3, 12, 70, 500)
    for channel in ("user", "tool")
]


@pytest.fixture(scope="module")
def expected():
    guard = Guard(queue=None)
    verdicts = [guard.check(*call) for call in CALLS]
    assert {verdict.action for verdict in verdicts} == {"allow", "escalate", "block"}
    return verdicts


@pytest.fixture
def shared(monkeypatch):
    """A guard whose lazy tables are still to be built and whose cache overflows, with threads taking short turns."""
    monkeypatch.setattr(engine, "_CACHED_FINDINGS", 20)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield Guard(model=Model.load(fake_model.folder_of(Model.shipped())), queue=None)
    sys.setswitchinterval(interval)


def test_sixteen_threads_give_the_verdicts_of_one(shared, expected):
    start = threading.Barrier(16, timeout=PATIENCE)

    def work(thread):
        chosen = Random(thread).sample(range(len(CALLS)), 50)
        start.wait()
        if thread % 2:
            return [(index, shared.check(*CALLS[index])) for index in chosen]
        chosen = [index for index in chosen if CALLS[index][1] == "tool"]
        return list(zip(chosen, shared.check_many([CALLS[index][0] for index in chosen], "tool"), strict=True))

    with ThreadPoolExecutor(16) as pool:
        for verdicts in pool.map(work, range(16)):
            assert verdicts == [(index, expected[index]) for index, _ in verdicts]


async def test_two_hundred_tasks_give_the_verdicts_of_one_thread(shared, expected):
    assert len(CALLS) == 200
    assert await asyncio.gather(*(shared.acheck(*call) for call in CALLS)) == expected


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_worker_forked_in_the_middle_of_a_check_gives_the_same_verdicts(shared, expected):
    done = threading.Event()

    def keep_checking():
        while not done.is_set():
            shared.explain(f"{ATTACK} é " * 20)

    def work():
        sys.exit([shared.check(*call) for call in CALLS[:8]] != expected[:8])

    shared.check(ATTACK)
    workers = [multiprocessing.get_context("fork").Process(target=work, daemon=True) for _ in range(10)]
    with ThreadPoolExecutor(4) as pool:
        busy = [pool.submit(keep_checking) for _ in range(4)]
        try:
            for worker in workers:
                worker.start()
        finally:
            done.set()
    for thread in busy:
        thread.result()
    for worker in workers:
        worker.join(PATIENCE)
        assert worker.exitcode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.shipped_model  # for its sizes
@pytest.mark.parametrize("is_wide", [False, True])
def test_checks_start_none_of_the_threads_of_blas(is_wide):
    """OpenBLAS ends its threads at a fork, and starts them again for the first product that is large enough."""
    heads = {head: replace(each, deep=None) for head, each in Model.shipped().detectors.items()}
    model = Model(
        {head: replace(each, fast=with_pooled_features(each.fast)) if is_wide else each for head, each in heads.items()}
    )
    guard = Guard(model=model, queue=None)

    def work():
        guard.check_many([text for text, _ in CALLS])
        guard.check(PROSE * 200, "document")
        sys.exit(len(list(Path("/proc/self/task").iterdir())) - 1)

    worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    worker.start()
    worker.join(PATIENCE)
    assert worker.exitcode == 0
