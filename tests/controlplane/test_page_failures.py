"""A page that cannot be built says so, since it would otherwise seem to load for ever."""

from controlplane.access.actors import COMMAND_LINE
from dashboard import context, routes
from dashboard.app import show_page


def shown(path, search=""):
    context.actor.set(COMMAND_LINE)
    context.csrf_token.set("token")
    _, page = show_page({"pathname": path, "search": search, "reloaded_at": None, "draft": {}})
    return str(page)


def test_a_page_that_fails_shows_an_error(db, monkeypatch, caplog):
    def broken_layout(actor, query):
        raise TypeError("a detail for the log")

    monkeypatch.setitem(routes.ROUTES, "/whatif", broken_layout)
    page = shown("/whatif")
    assert "This page cannot be shown" in page
    assert "internal error (TypeError)" in page
    assert "a detail for the log" in caplog.text
    assert "a detail for the log" not in page


def test_an_address_that_names_nothing_says_why(db):
    assert "no simulation has the id 7" in shown("/whatif", "?edit=7")
    assert "no simulation has the id 7" in shown("/whatif", "?run=7&choice=0")
    assert "where a number should be" in shown("/runs/compare", "?id=x")
