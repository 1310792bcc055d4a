"""A page says what it cannot show, since it would otherwise seem to load for ever, or to be complete."""

import errno

import pytest
from dash.exceptions import PreventUpdate

from controlplane.access import users
from controlplane.access.actors import COMMAND_LINE
from controlplane.tokens import services as tokens
from dashboard import context, routes
from dashboard.app import show_page
from dashboard.cluster import load_and_faults, timeline
from dashboard.pages import access, overview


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


def test_a_page_that_meets_a_full_disk_says_so(db, monkeypatch):
    def layout_on_a_full_disk(actor, query):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setitem(routes.ROUTES, "/whatif", layout_on_a_full_disk)
    assert "disk is full" in shown("/whatif")


def test_an_address_that_names_nothing_says_why(db):
    assert "no simulation has the id 7" in shown("/whatif", "?edit=7")
    assert "no simulation has the id 7" in shown("/whatif", "?run=7&choice=0")
    assert "where a number should be" in shown("/runs/compare", "?id=x")


@pytest.mark.parametrize(
    "refresh",
    [
        lambda: timeline.refresh(1, "deleted", ""),
        lambda: load_and_faults.refresh_card([], "deleted", None, None),
        lambda: overview.redraw_charts(1, "deleted", "", ""),
        lambda: overview.redraw_slow_panels(1, "deleted", "", ""),
    ],
)
def test_the_timers_of_a_deleted_clusters_overview_raise_no_refusal(db, refresh):
    context.actor.set(COMMAND_LINE)
    with pytest.raises(PreventUpdate):
        refresh()


def test_the_access_page_says_how_many_tokens_and_users_it_leaves_out(db, monkeypatch):
    monkeypatch.setattr(access, "MAX_ROWS", 1)
    for name in "ab":
        tokens.create(COMMAND_LINE, name, "viewer")
    for name in "abc":
        users.save(COMMAND_LINE, name, "viewer")
    page = shown("/access")
    assert "1 more is not shown. The command “twinpath token list”" in page
    assert "2 more are not shown. The command “twinpath user list”" in page
