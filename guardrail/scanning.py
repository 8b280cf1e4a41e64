"""Screen a stream of texts on many cores or machines, in order and in constant memory.

Workers only compute scores. This process applies the policy and reviewers' decisions, and writes the queue. So
workers need no access to the queue, a dead worker loses no case, and a batch that is run again queues nothing twice.
"""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

from guardrail._utils.extras import MissingExtraError, needing
from guardrail.channels import Channel
from guardrail.detectors.detector import UNREAD, Finding
from guardrail.engine import Engine, Origin, Request
from guardrail.guard import load_model, load_policy
from guardrail.policy import Policy
from guardrail.review import ReviewQueue
from guardrail.verdict import Verdict

Item = TypeVar("Item")

# Work is counted in characters.
_WORK_OF_A_CALL = 250
_WORK_OF_A_BATCH = 200_000
_WORK_WORTH_WORKERS = 25 * _WORK_OF_A_BATCH  # less than this is done before workers would have started
_BATCHES_AHEAD = 64  # for each worker
_BATCH_SECONDS = 600  # a timeout, in case a cluster loses all its workers
_CONNECT_SECONDS = 10


class Text(NamedTuple):
    """One text to scan."""

    text: str
    channel: Channel
    source: str | None
    scope: str | None = None

    @property
    def work(self) -> int:
        return len(self.text) + _WORK_OF_A_CALL


Batch: TypeAlias = list[tuple[Item, Text]]
Task: TypeAlias = Callable[[], list[Finding | None]]
Run: TypeAlias = Callable[[Iterable[Task]], Iterator[list[Finding | None]]]


class Scanner:
    """Checks texts as a `Guard` does, with the scores computed by other processes.

    Args:
        model: A model's folder, which every worker must be able to read. By default the shipped model.
        policy: A policy, or the path of a policy file.
        queue: Where review cases go. None turns the queue off.
    """

    def __init__(self, model: Path | None, policy: Policy | Path | None, queue: ReviewQueue | None = None) -> None:
        self._engine = Engine(load_model(model), load_policy(policy), queue)
        self._folder = model and model.absolute()
        self.model, self.policy = self._engine.model, self._engine.policy

    def scan(
        self,
        items: Iterable[Item],
        text_of: Callable[[Item], Text],
        *,
        jobs: int | None = None,
        scheduler: str | None = None,
    ) -> Iterator[list[tuple[Item, Verdict]]]:
        """Yield batches of items, in order, each with the verdict that `Guard.check` would give its text.

        Args:
            items: Read lazily, so there may be more than fit in memory.
            text_of: Returns an item's text, channel, source and tenant.
            jobs: The number of processes. By default one for each core.
            scheduler: The address of a Dask cluster, to use in place of local processes.

        Raises:
            ChildProcessError: A worker failed.
            TimeoutError: The cluster did not answer.
            ValueError: A worker has another model.
        """
        batches = _batched(items, text_of)
        first = [] if jobs == 1 else _first_batches(batches)
        batches = chain(first, batches)
        if scheduler or _is_worth_workers(first):
            scored = self._scored_by_workers(batches, jobs, scheduler)
        else:
            scored = ((batch, []) for batch in batches)
        for batch, findings in scored:
            requests = self._requests(text for _, text in batch)
            for request, finding in zip(requests, findings, strict=False):
                if finding:
                    self._engine.cache_finding(request, finding)
            verdicts = chain.from_iterable(map(self._engine.check_batch, _group_by_settings(requests)))
            yield [(item, verdict) for (item, _), verdict in zip(batch, verdicts, strict=True)]

    def max_characters(self, channel: Channel, source: str, scope: str | None) -> int:
        """Return the policy's limit on the length of a text."""
        return self._engine.settings_for(channel, source, scope).max_characters

    def score(self, texts: Iterable[Text]) -> list[Finding | None]:
        """Return each text's scores, or None for a text that was not read. This is what a worker runs."""
        outcomes = chain.from_iterable(map(self._engine.assess_batch, _group_by_settings(self._requests(texts))))
        return [None if outcome.finding is UNREAD else outcome.finding for outcome in outcomes]

    def _requests(self, texts: Iterable[Text]) -> list[Request]:
        return [self._engine.request(text, channel, Origin(source, scope)) for text, channel, source, scope in texts]

    def _scored_by_workers(
        self, batches: Iterator[Batch[Item]], jobs: int | None, scheduler: str | None
    ) -> Iterator[tuple[Batch[Item], list[Finding | None]]]:
        policy = self.policy.model_dump_json()
        sent: deque[Batch[Item]] = deque()

        def task(batch: Batch[Item]) -> Task:
            sent.append(batch)
            return partial(_score, self._folder, self.model.id, policy, [text for _, text in batch])

        with ExitStack() as stack:
            try:
                run, workers = _cluster(scheduler, stack) if scheduler else _processes(jobs)
                # Submit a limited number of batches at a time, or results would pile up behind a slow consumer.
                for start in batches:
                    for findings in run(map(task, chain([start], islice(batches, _BATCHES_AHEAD * workers)))):
                        yield sent.popleft(), findings
            except (OSError, ValueError, MissingExtraError):
                raise
            except Exception as error:
                raise ChildProcessError(
                    f"the workers failed with {type(error).__name__}; the scan is incomplete"
                ) from error


def _group_by_settings(requests: list[Request]) -> Iterator[list[Request]]:
    return (list(run) for _, run in groupby(requests, key=lambda request: request.settings))


def _batched(items: Iterable[Item], text_of: Callable[[Item], Text]) -> Iterator[Batch[Item]]:
    batch, work = [], 0
    for item in items:
        batch.append((item, text := text_of(item)))
        work += text.work
        if work >= _WORK_OF_A_BATCH:
            yield batch
            batch, work = [], 0
    if batch:
        yield batch


def _first_batches(batches: Iterator[Batch[Item]]) -> list[Batch[Item]]:
    """Read just enough batches to tell whether starting workers is worth it."""
    first: list[Batch[Item]] = []
    while not _is_worth_workers(first) and (batch := next(batches, None)):
        first.append(batch)
    return first


def _is_worth_workers(batches: list[Batch[Item]]) -> bool:
    return len(batches) > 1 and sum(text.work for batch in batches for _, text in batch) > _WORK_WORTH_WORKERS


def _processes(jobs: int | None) -> tuple[Run, int]:
    """Return a function that runs tasks in local processes, and the number of processes."""
    from joblib import Parallel, delayed, effective_n_jobs

    warnings.filterwarnings("ignore", r"\d+ tasks ", module="joblib")  # joblib warns when the consumer stops early
    parallel = Parallel(jobs or -1, return_as="generator", batch_size=1, timeout=_BATCH_SECONDS)
    return lambda tasks: parallel(delayed(task)() for task in tasks), effective_n_jobs(jobs or -1)


def _cluster(scheduler: str, stack: ExitStack) -> tuple[Run, int]:
    """`_processes` for a Dask cluster. joblib's Dask backend would run a one-thread cluster's tasks in this process."""
    with needing("dask"):
        from distributed import Client
        from distributed.comm.addressing import get_address_host

    get_address_host(scheduler)  # validates it: a client with a malformed address hangs at exit
    client = stack.enter_context(Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False))

    def answer(future: Any, seconds: int) -> Any:
        try:
            return future.result(seconds)
        except TimeoutError:
            raise TimeoutError(f"no worker of {scheduler} answered in {seconds} s; the scan is incomplete") from None

    def run(tasks: Iterable[Task]) -> Iterator[list[Finding | None]]:
        for future in [client.submit(task, pure=False) for task in tasks]:
            yield answer(future, _BATCH_SECONDS)

    if not client.nthreads():
        answer(client.submit(int), _CONNECT_SECONDS)  # a task makes an adaptive cluster start a worker
    return run, sum(client.nthreads().values())


def _score(model: Path | None, model_id: str, policy: str, texts: list[Text]) -> list[Finding | None]:
    scanner = _workers_scanner(model, policy)
    if scanner.model.id != model_id:
        raise ValueError(f"a worker has the model {scanner.model.id}, and this scan uses {model_id}")
    return scanner.score(texts)


@lru_cache(maxsize=1)
def _workers_scanner(model: Path | None, policy: str) -> Scanner:
    return Scanner(model, Policy.model_validate_json(policy))
