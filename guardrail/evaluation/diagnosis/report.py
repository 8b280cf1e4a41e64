"""The study as one HTML page that loads nothing and runs no script."""

from base64 import b64encode

from guardrail._utils.extras import needing
from guardrail.detectors.ldt.zones import MARGIN, MEANINGS
from guardrail.evaluation.diagnosis import figures
from guardrail.evaluation.diagnosis.study import PAPER_FLIP_SHARE, PAPER_SUPPORT_SHARE, Study
from guardrail.text.characters import printable

with needing("plots"):
    from jinja2 import Environment, PackageLoader, StrictUndefined


def render_report(study: Study, title: str, embeddings: str | None) -> str:
    """Return the page. `title` names the data, and `embeddings` the embedding model, or None for the shipped one."""
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        printable=printable, percent="{:.0%}".format, signed="{:+.2f}".format, number="{:,}".format
    )
    plots = (figures.size_curve, figures.zone_map, figures.distributions)
    return templates.get_template("report.html").render(
        study=study,
        title=title,
        embeddings=embeddings,
        plots={plot.__name__: b64encode(figures.draw(plot, study)).decode() for plot in plots},
        names=figures.NAMES,
        colours=figures.COLOURS,
        meanings=MEANINGS,
        margin=MARGIN,
        paper={"support_share": PAPER_SUPPORT_SHARE, "flip_share": PAPER_FLIP_SHARE},
    )
