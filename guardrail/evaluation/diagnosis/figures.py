"""The study's plots. None is given any of the texts, so nothing in those can be read as mathtext or markup."""

import io
from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np

from guardrail._utils.extras import needing
from guardrail.detectors.ldt.zones import MARGIN, Zone, zone_of
from guardrail.evaluation.diagnosis.study import Study

with needing("plots"):
    from matplotlib import style
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = {
    Zone.SAFE: "#009e73",
    Zone.HEURISTIC_BIAS: "#d55e00",
    Zone.HEURISTIC_OVERRIDE: "#e69f00",
    Zone.INSUFFICIENT_CONTEXT: "#0072b2",
}
NAMES = {zone: zone.replace("_", " ").title() for zone in Zone}
_INK = "#39424e"
_WIDTH = 9.6  # inches
_STYLE = {
    "axes.edgecolor": "#aab1bb",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
    "svg.hashsalt": "ldt",  # the same study gives the same bytes
    **dict.fromkeys(["axes.labelcolor", "text.color", "xtick.color", "ytick.color"], _INK),
}


def draw(plot: Callable[[Study], Figure], study: Study, image_format: str = "svg", dpi: int = 160) -> bytes:
    image = io.BytesIO()
    with style.context(["default", _STYLE]):
        plot(study).savefig(image, format=image_format, dpi=dpi, metadata={"Date": None})
    return image.getvalue()


def size_curve(study: Study) -> Figure:
    """Cross-validated balanced accuracy over the PCA size."""
    ldt, figure = study.ldt, Figure((_WIDTH, 3))
    sizes = list(ldt.cv_scores_)
    scores, deviations = (np.array(list(by_size.values())) for by_size in (ldt.cv_scores_, ldt.cv_deviations_))
    axes = figure.subplots()
    axes.fill_between(sizes, scores - deviations, np.minimum(scores + deviations, 1), color=_INK, alpha=0.1, lw=0)
    axes.plot(sizes, scores, "o-", color=_INK, markersize=4)
    chosen = ldt.n_components_
    axes.plot(chosen, ldt.cv_scores_[chosen], "o", color=COLOURS[Zone.SAFE], markersize=10, label=f"chosen: {chosen}")
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, [str(size) for size in sizes])
    axes.set(xlabel="PCA size", ylabel="balanced accuracy")
    axes.minorticks_off()
    axes.grid(axis="y", alpha=0.25)
    axes.legend(loc="lower right")
    return figure


def zone_map(study: Study) -> Figure:
    """A(z,x) against D(x), one point for each token of each sampled support vector."""
    figure = Figure((_WIDTH, 5.4))
    axes = figure.subplots()
    pairs = [(vector.distance, token) for vector in study.sample for token in vector.occlusions]
    for zone, colour in COLOURS.items():
        points = np.reshape([(distance, token.magnitude) for distance, token in pairs if token.zone is zone], (-1, 2))
        label = f"{NAMES[zone]} ({len(points):,})"
        # As pixels: a shape for each of many thousand tokens would make a heavy page.
        axes.plot(*points.T, "o", color=colour, markersize=3, mew=0, alpha=0.65, label=label, rasterized=True)
    width, height = _reach(axes.get_xlim()), _reach(axes.get_ylim())
    for left, right in pairwise([-width, -MARGIN, 0, MARGIN, width]):
        for side in (-1, 1):  # below the flip boundary D(z,x) is negative, and above it positive
            colour, edge = COLOURS[zone_of((left + right) / 2, side)], side * max(width, height)
            axes.fill_between([left, right], [-left, -right], edge, color=colour, alpha=0.11, lw=0)
    axes.axline((0, 0), slope=-1, color=_INK, lw=1)
    _mark_margins(axes)
    axes.set(xlim=(-width, width), ylim=(-height, height), ylabel="A(z,x): what removing the token adds")
    axes.set_xlabel("← benign          D(x)          attack →")
    figure.legend(loc="outside upper center", ncols=len(COLOURS), markerscale=3, handletextpad=0)
    return figure


def distributions(study: Study) -> Figure:
    """Histograms of D(x), D(z,x) and A(z,x)."""
    figure = Figure((_WIDTH, 2.8))
    tokens = [token for vector in study.sample for token in vector.occlusions]
    panels = [
        ("D(x)", "support vectors", [(vector.zone, vector.distance) for vector in study.sample]),
        ("D(z,x)", "tokens", [(token.zone, token.distance) for token in tokens]),
        ("A(z,x)", "tokens", [(token.zone, token.magnitude) for token in tokens]),
    ]
    before, after, change = figure.subplots(1, 3)
    for axes, (name, unit, values) in zip((before, after, change), panels, strict=True):
        by_zone = [[value for own, value in values if own is zone] for zone in COLOURS]
        reach = _reach(value for _, value in values)
        axes.hist(by_zone, bins=41, range=(-reach, reach), stacked=True, color=list(COLOURS.values()))
        axes.set(xlabel=name, ylabel=unit)
    _mark_margins(before)
    _mark_margins(after)
    return figure


def _reach(values: Iterable[float]) -> float:
    """Half the length of an axis, centred on the boundary, that shows the values and the margin."""
    return max([1.5 * MARGIN, *map(abs, values)])


def _mark_margins(axes: Axes) -> None:
    for margin in (-MARGIN, MARGIN):
        axes.axvline(margin, color=_INK, lw=0.8, linestyle="--", zorder=1)
