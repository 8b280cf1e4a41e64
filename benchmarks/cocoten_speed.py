"""CoCoTen's solver beside tensorly's, and how a fit grows with the corpus. Times are CPU time; use one BLAS thread.

OPENBLAS_NUM_THREADS=1 python benchmarks/cocoten_speed.py solver FOLDER/ds1.jsonl.gz
OPENBLAS_NUM_THREADS=1 python benchmarks/cocoten_speed.py growth FOLDER/ds3.jsonl.gz
"""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random
from time import process_time

import numpy as np
import tensorly
from tensorly.decomposition import parafac

from guardrail import CoCoTen
from guardrail.detectors.cocoten.decomposition import SparseTensor, decompose
from guardrail.io import read_examples
from guardrail.training.estimators.inputs import tokenize_each, words_of_all

VOCABULARIES = (100, 200, 400)  # at 400 words, DS1's dense tensor takes 0.8 GB
SIZES = (10_000, 30_000, 100_000)
LABEL_SHARE = 0.01


def solver(texts: list[str]) -> None:
    """Both start from the same factors and make the same sweeps, in 32-bit floats."""
    print("words  rank   ours  parafac  ratio  our error  its error")
    words, sweeps = words_of_all(texts), CoCoTen().max_iter
    for size in VOCABULARIES:
        counter = CoCoTen(max_words=size, max_iter=1).fit(texts).scorer_.counter
        tensor = SparseTensor.stack(map(counter.count, words), size)
        dense = np.ascontiguousarray(tensor.cells.toarray().T).reshape(size, size, len(texts))
        for rank in (10, CoCoTen().rank):
            start = decompose(tensor, rank, 0, np.random.RandomState(0))
            began = process_time()
            ours = decompose(tensor, rank, sweeps, np.random.RandomState(0))
            between = process_time()
            theirs = parafac(dense, rank, n_iter_max=sweeps, init=start, tol=0)
            our_time, its_time = between - began, process_time() - between
            errors = (_length(tensorly.cp_to_tensor(found) - dense) / _length(dense) for found in (ours, theirs))
            times = f"{our_time:5.2f}s {its_time:7.2f}s {its_time / our_time:6.0f}"
            print(f"{size:5} {rank:5} {times}", *(f"{error:10.6f}" for error in errors), flush=True)


def _length(tensor: np.ndarray) -> float:
    return np.square(tensor).sum(dtype=np.float64) ** 0.5


def growth(texts: list[str]) -> None:
    print("prompts      tokens     fit  µs a token  peak memory  prediction")
    for size in SIZES:
        with ProcessPoolExecutor(1) as process:  # a fresh one, so that its peak is this fit's
            print(process.submit(_fit, texts, size).result(), flush=True)


def _fit(texts: list[str], size: int) -> str:
    """Each prompt joins the halves of two real ones, so that lengths are real and few prompts are equal."""
    random = Random(0)
    pairs = (random.sample(texts, 2) for _ in range(size))
    prompts = [first[: len(first) // 2] + second[len(second) // 2 :] for first, second in pairs]
    labels = [row % 2 if row < LABEL_SHARE * size else -1 for row in range(size)]
    began = process_time()
    model = CoCoTen().fit(prompts, labels)
    fitted = process_time()
    model.predict(texts)
    seconds, milliseconds = fitted - began, 1e3 * (process_time() - fitted) / len(texts)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts in KiB
    count = sum(len(tokens.words) for tokens in tokenize_each(prompts))
    fit = f"{seconds:6.1f}s {1e6 * seconds / count:11.2f}"
    return f"{size:7,} {count:11,} {fit} {gigabytes:9.2f} GB {milliseconds:8.2f} ms"


if __name__ == "__main__":
    benchmark, path = sys.argv[1:]
    {"solver": solver, "growth": growth}[benchmark]([example.text for example in read_examples([Path(path)])])
