"""The Dash application: a bar of clusters, and the page that the URL names."""

from typing import Any

from dash import Dash, Input, Output, dcc, html

from controlplane.clusters import services as clusters
from controlplane.errors import Refusal
from dashboard import cluster_page, context

app = Dash(
    __name__,
    title="Twinpath",
    update_title="",
    use_async=False,
    csrf_token_name="csrftoken",
    suppress_callback_exceptions=True,
)
app.layout = html.Div([dcc.Location(id="url"), html.Div(id="page")])

_FIRST_STEPS = """twinpath token create hosts --role agent --cluster fleet
TWINPATH_TOKEN=... twinpath-agent run --server URL --cluster fleet --role prefill"""


@app.callback(Output("page", "children"), Input("url", "pathname"))
def route(path: str) -> list[Any]:
    actor, names, name = context.actor.get(), list[str](), path.removeprefix("/clusters").strip("/")
    try:
        names = list(clusters.every(actor).values_list("name", flat=True))
        name = name or next(iter(names), "")
        body = cluster_page.layout(actor, name) if name else _notice("No cluster yet", html.Pre(_FIRST_STEPS))
    except Refusal as refusal:
        body = _notice("Nothing to show", html.P(str(refusal)))
    return [_bar(names, name), body]


def _bar(names: list[str], current: str) -> html.Header:
    links = [
        html.A(name, href=f"/clusters/{name}", className="current" * (name == current)) for name in names
    ]
    token = dcc.Input(type="hidden", name="csrfmiddlewaretoken", value=context.csrf_token.get())
    sign_out = html.Form([token, html.Button("Sign out")], action="/logout", method="POST")
    return html.Header([html.Strong("Twinpath"), html.Nav(links), sign_out])


def _notice(title: str, detail: Any) -> html.Main:
    return html.Main([html.H1(title), detail])
