"""Screen a stream of texts on many cores or machines, in order and in constant memory.

Workers only compute scores. This process applies the policy and reviewers' decisions, and writes the queue. So a
worker that dies takes no case with it, a batch that is run again queues nothing twice, and no worker needs the queue.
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
from guardrail.guard import Guard
from guardrail.policy import Policy
from guardrail.review import ReviewQueue
from guardrail.ruling import Origin, Request
from guardrail.verdict import Verdict

Item = TypeVar("Item")

# Work is counted in characters.
_WORK_OF_A_CALL = 250
_WORK_OF_A_BATCH = 200_000
_WORK_WORTH_WORKERS = 25 * _WORK_OF_A_BATCH  # less is about done by the time that they have started
_BATCHES_AHEAD = 64  # for each worker
_BATCH_SECONDS = 600  # or a cluster that has lost all its workers would be waited on for ever
_CONNECT_SECONDS = 10


class Text(NamedTuple):
    text: str
    channel: Channel
    source: str | None

    @property
    def work(self) -> int:
        return len(self.text) + _WORK_OF_A_CALL


Batch: TypeAlias = list[tuple[Item, Text]]
Task: TypeAlias = Callable[[], list[Finding | None]]
Run: TypeAlias = Callable[[Iterable[Task]], Iterator[list[Finding | None]]]


class Scanner(Guard):
    """A guard whose scores can come from other processes."""

    def __init__(self, model: Path | None, policy: Policy | Path | None, queue: ReviewQueue | None = None) -> None:
        super().__init__(model=model, policy=policy, queue=queue)
        self._folder = model and model.absolute()

    def scan(
        self,
        items: Iterable[Item],
        text_of: Callable[[Item], Text],
        *,
        scope: str | None = None,
        jobs: int | None = None,
        scheduler: str | None = None,
    ) -> Iterator[list[tuple[Item, Verdict]]]:
        """Each item with the verdict that `check` gives its text, a batch at a time.

        Args:
            jobs: The number of processes. By default one for each core.
            scheduler: The address of a Dask cluster, to be used in their place.
        """
        batches = _batched(items, text_of)
        first = [] if jobs == 1 else _start_of(batches)
        batches = chain(first, batches)
        if scheduler or _is_worth_workers(first):
            scored = self._scored_by_workers(batches, jobs, scheduler)
        else:
            scored = ((batch, []) for batch in batches)
        for batch, findings in scored:
            requests = self._requests((text for _, text in batch), scope)
            for request, finding in zip(requests, findings, strict=False):
                if finding:
                    self._arbiter.remember(request, finding)
            verdicts = chain.from_iterable(map(self._check_all, _runs(requests)))
            yield [(item, verdict) for (item, _), verdict in zip(batch, verdicts, strict=True)]

    def longest(self, channel: Channel, source: str) -> int:
        """The policy's size limit, in characters."""
        return self._request("", channel, Origin(source)).terms.max_characters

    def score(self, texts: Iterable[Text]) -> list[Finding | None]:
        """A worker's part of the checks. None stands for a text that was not read."""
        findings = (ruling.finding for run in _runs(self._requests(texts)) for ruling in self._arbiter.rule_many(run))
        return [None if finding is UNREAD else finding for finding in findings]

    def _requests(self, texts: Iterable[Text], scope: str | None = None) -> list[Request]:
        return [self._request(text, channel, Origin(source, scope)) for text, channel, source in texts]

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
                # Workers would run ahead of a slow consumer without limit, so they are given a stretch at a time.
                for start in batches:
                    for findings in run(map(task, chain([start], islice(batches, _BATCHES_AHEAD * workers)))):
                        yield sent.popleft(), findings
            except (OSError, ValueError, MissingExtraError):
                raise
            except Exception as error:
                raise ChildProcessError(
                    f"the workers failed with {type(error).__name__}; the scan is incomplete"
                ) from error


def _runs(requests: list[Request]) -> Iterator[list[Request]]:
    return (list(run) for _, run in groupby(requests, key=lambda request: request.terms))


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


def _start_of(batches: Iterator[Batch[Item]]) -> list[Batch[Item]]:
    """As many batches as it takes to tell whether workers would pay."""
    first: list[Batch[Item]] = []
    while not _is_worth_workers(first) and (batch := next(batches, None)):
        first.append(batch)
    return first


def _is_worth_workers(batches: list[Batch[Item]]) -> bool:
    return len(batches) > 1 and sum(text.work for batch in batches for _, text in batch) > _WORK_WORTH_WORKERS


def _processes(jobs: int | None) -> tuple[Run, int]:
    """How to run tasks on this machine, and how many run at once."""
    from joblib import Parallel, delayed, effective_n_jobs

    warnings.filterwarnings("ignore", r"\d+ tasks ", module="joblib")  # its advice when the consumer stops early
    parallel = Parallel(jobs or -1, return_as="generator", batch_size=1, timeout=_BATCH_SECONDS)
    return lambda tasks: parallel(delayed(task)() for task in tasks), effective_n_jobs(jobs or -1)


def _cluster(scheduler: str, stack: ExitStack) -> tuple[Run, int]:
    """The same for Dask. Through joblib, the tasks of a cluster with one thread would run in this process."""
    with needing("dask"):
        from distributed import Client
        from distributed.comm.addressing import get_address_host

    get_address_host(scheduler)  # a client that is given a malformed address hangs at exit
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
