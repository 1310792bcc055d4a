"""The Dash application: the frame that every page shares, and the callback that fills it from the URL."""

from typing import Any, TypedDict
from urllib.parse import unquote

from dash import ClientsideFunction, Dash, Input, Output, clientside_callback, dcc, html, no_update

from dashboard import context
from dashboard.actions import on_error, report_failure
from dashboard.drafts import FormValues
from dashboard.glossary import glossary
from dashboard.query import parse_query
from dashboard.routes import cannot_be_shown, page_at
from dashboard.top_bar import top_bar

_INDEX_HTML = """<!doctype html><html lang="en">
<head>{%metas%}<title>{%title%}</title>{%favicon%}{%css%}</head>
<body>{%app_entry%}{%config%}{%scripts%}{%renderer%}</body></html>"""

app = Dash(
    __name__,
    title="Twinpath",
    update_title="",
    use_async=False,
    csrf_token_name="csrftoken",
    suppress_callback_exceptions=True,  # Most callbacks name elements that only their own page has.
    on_error=on_error,
    index_string=_INDEX_HTML,
)
app.layout = html.Div(
    [
        dcc.Location(id="url", refresh="callback-nav"),
        dcc.Store(id="reload"),
        dcc.Store(id="session-ended"),
        dcc.Store(id="visit"),
        html.Header(id="bar"),
        html.Div(id="connection", role="status"),
        html.Div(id="notice", role="alert"),
        html.Main(html.P("Loading…", className="empty"), id="page"),
        html.Footer(glossary()),
    ]
)


class Visit(TypedDict):
    """The browser asks for a page with this, which assets/drafts.js puts together."""

    pathname: str
    search: str | None
    reloaded_at: float | None
    draft: FormValues


clientside_callback(
    ClientsideFunction("drafts", "visit"),
    Output("visit", "data"),
    Input("url", "pathname"),
    Input("url", "search"),
    Input("reload", "data"),
)
# dashboard/views.py sets this store. Loading the address again leads to the sign-in page, and then back.
clientside_callback(
    "(ended) => { if (ended) location.reload(); }", Input("session-ended", "data"), prevent_initial_call=True
)


@app.callback(Output("bar", "children"), Output("page", "children"), Input("visit", "data"))
def show_page(visit: Visit) -> tuple[list[Any], html.Div]:
    actor = context.actor.get()
    context.draft.set(visit["draft"])
    path = unquote(visit["pathname"]).rstrip("/")
    bar: Any = no_update
    try:
        bar = top_bar(actor, path)
        content = page_at(actor, path, parse_query(visit["search"]))
    except Exception as error:  # With nothing to put in its place, "Loading…" would stay for ever.
        content = cannot_be_shown(report_failure(error))
    # A new key makes React build the page anew, so that nothing typed into the last one is carried over.
    page = html.Div(content, className="page", key=f"{path}{visit['search']}{visit['reloaded_at']}")
    return bar, page
