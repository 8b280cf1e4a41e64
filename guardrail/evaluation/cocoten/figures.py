"""The study's pictures. None shows any of the texts."""

from collections.abc import Sequence

import numpy as np
from sklearn.manifold import TSNE

from guardrail._utils.extras import needing
from guardrail.detectors.cocoten.neighbours import directions
from guardrail.evaluation.cocoten.methods import as_published
from guardrail.evaluation.cocoten.study import SWEEP_SHARE, Sweeps
from guardrail.io import Example
from guardrail.training.estimators.cocoten import CoCoTen
from guardrail.verdict import Label

with needing("plots"):
    from matplotlib.figure import Figure

_MAX_POINTS = 3_000  # more would only slow t-SNE and crowd the plot
_COLOURS = {None: "#aab1bb", Label.BENIGN: "#0072b2", Label.ATTACK: "#d55e00"}


def sweep_figure(sweeps: Sweeps) -> Figure:
    """Figure 3: macro F1 over each parameter, with a band of one deviation."""
    figure = Figure((9, 3.2), layout="constrained")
    for axes, (parameter, forms) in zip(figure.subplots(1, len(sweeps), sharey=True), sweeps.items(), strict=True):
        for form, results in forms.items():
            f1, deviation = np.transpose([(*result.f1, *result.deviation) for result in results.values()])
            axes.plot(list(results), f1, "o-", markersize=4, label=form)
            axes.fill_between(list(results), f1 - deviation, f1 + deviation, alpha=0.15)
        axes.set(xlabel=parameter, xticks=list(results))
        axes.grid(axis="y", alpha=0.25)
    figure.axes[0].set_ylabel(f"macro F1 with {SWEEP_SHARE:.0%} of the labels")
    figure.axes[0].legend(loc="lower right")
    return figure


def tsne_figure(examples: Sequence[Example], seed: int) -> Figure:
    """Figure 2: t-SNE of the text embeddings, for each form of CoCoTen. The labels only colour the points."""
    texts = [example.text for example in examples]
    spaces = {
        "as published": as_published(seed).fit_transform(texts),
        "ours": directions(CoCoTen(random_state=seed).fit_transform(texts)),
    }
    shown = np.random.default_rng(seed).permutation(len(texts))[:_MAX_POINTS]
    labels = np.array([examples[row].label for row in shown], object)
    figure = Figure((9, 4.2), layout="constrained")
    for axes, (form, embedding) in zip(figure.subplots(1, len(spaces)), spaces.items(), strict=True):
        points = TSNE(perplexity=min(30, len(shown) / 3), random_state=seed).fit_transform(embedding[shown])
        for label, colour in _COLOURS.items():
            if label in labels:
                axes.scatter(*points[labels == label].T, s=7, color=colour, lw=0, label=label or "unlabelled")
        axes.set(title=form, xticks=[], yticks=[])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(_COLOURS), markerscale=2)
    return figure
