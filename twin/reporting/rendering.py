"""This module renders the HTML reports. Each is one file that loads nothing from elsewhere."""

from collections.abc import Iterable

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from plotly.io import to_html

from twin.reporting.charts import PlotlyJson

CHART_HEIGHT_PX = 380

_templates = Environment(
    loader=PackageLoader("twin.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: object) -> str:
    """Return the named template of the `templates` folder, filled in. All text is escaped."""
    return _templates.get_template(template).render(values)


def charts_html(figures: Iterable[PlotlyJson]) -> list[Markup]:
    """Return a report's figures as HTML. Only the first includes Plotly's script, of several MB."""
    return [_chart_html(figure, include_plotly=position == 0) for position, figure in enumerate(figures)]


def _chart_html(figure: PlotlyJson, include_plotly: bool) -> Markup:
    html = to_html(
        figure,
        config={"displaylogo": False},
        include_plotlyjs=include_plotly,
        full_html=False,
        default_height=f"{figure['layout'].get('height', CHART_HEIGHT_PX)}px",
        validate=False,
    )
    return Markup(html)
