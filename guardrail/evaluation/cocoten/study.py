"""The paper's table of label shares, and its sweeps over rank and window."""

from collections.abc import Callable, Sequence
from functools import partial

from sklearn.base import clone

from guardrail.evaluation.cocoten.methods import all_methods, as_published, nearest_transductive, spread_transductive
from guardrail.evaluation.cocoten.trials import SHARES, Result, Trials
from guardrail.io import Example
from guardrail.training.estimators.cocoten import CoCoTen

SWEPT = {"rank": (1, 10, 30, 50, 80), "window": (3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 18, 20)}
SWEEP_SHARE = 0.05  # the paper sweeps at its best result on DS1

Sweeps = dict[str, dict[str, dict[int, Result]]]
"""By parameter, method and the parameter's value."""

Progress = Callable[[str], object]


def compare(examples: Sequence[Example], draws: int, seed: int, progress: Progress) -> dict[str, Result]:
    """Table 2: each method at each of `SHARES`."""
    trials, results = Trials(examples, SHARES, draws, seed), {}
    for name, method in all_methods(seed).items():
        progress(name)
        results[name] = trials.run(method)
    return results


def sweep(examples: Sequence[Example], draws: int, seed: int, progress: Progress) -> Sweeps:
    """Figure 3: both forms of CoCoTen, transductive, with one parameter changed at a time."""
    trials = Trials(examples, [SWEEP_SHARE], draws, seed)
    forms = {
        "ours": (spread_transductive, CoCoTen(random_state=seed)),
        "as published": (nearest_transductive, as_published(seed)),
    }

    def run(form: str, parameter: str, value: int) -> Result:
        progress(f"{form}, {parameter} {value}")
        method, settings = forms[form]
        return trials.run(partial(method, clone(settings).set_params(**{parameter: value})))

    return {
        parameter: {form: {value: run(form, parameter, value) for value in values} for form in forms}
        for parameter, values in SWEPT.items()
    }


def markdown_table(results: dict[str, Result]) -> str:
    """Return the results as a Markdown table, padded so that it is readable in a terminal."""
    rows = [["macro F1", *(f"{100 * share:g}%" for share in SHARES), "seconds"]]
    for name, result in results.items():
        cells = (f"{f1:.2f}±{deviation:.2f}" for f1, deviation in zip(result.f1, result.deviation, strict=True))
        rows.append([name, *cells, f"{result.seconds:.1f}"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
