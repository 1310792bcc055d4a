"""A finished what-if or plan as one HTML file, which loads nothing from elsewhere."""

import json

from plotly.io import to_html

from twin.reporting.charts import figures
from twin.reporting.result_report import STYLE, each
from twin.reporting.whatif_tables import Json, summary


def to_report(document: Json) -> str:
    (headings, *lines), notes = summary(document)
    charts = "".join(
        each("h2", [title])
        + to_html(
            figure,
            {"displaylogo": False},
            include_plotlyjs=not number,
            full_html=False,
            default_height="380px",
            validate=False,
        )
        for number, (title, figure) in enumerate(figures(document))
    )
    title = document["name"] or ("Plan" if document.get("answer") else "What-if")
    return f"""<!doctype html><html lang="en"><meta charset="utf-8">
{each("title", [title])}<style>{STYLE}</style>{each("h1", [f"{title}, simulated"])}
<div class="wide"><table><thead><tr>{each("th", headings)}</tr></thead>
<tbody>{"".join(f"<tr>{each('td', line)}</tr>" for line in lines)}</tbody></table></div>
<ul>{each("li", notes)}</ul>{charts}
<details>{each("summary", [f"The input, as Twinpath {document['version']} ran it"])}
{each("pre", [json.dumps(document["input"], indent=1)])}</details></html>"""
