"""These tests sign in, manage accounts and read the audit log in a browser."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from benchmarks.stack import Stack
from tests.e2e.browsing import press
from tests.e2e.wire import agent_socket, report, sample
from tests.support import program

PASSWORD = "a long enough phrase"
NEW_PASSWORD = "another long phrase"
PHONE = {"width": 390, "height": 800}
RACES = 10


@pytest.fixture(scope="module")
def embedded():
    with Stack(TWINPATH_ALERT_AFTER_S="0") as stack:
        stack.start_twinpath_up()
        yield stack


def fits_its_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def sign_in(page, name, password):
    page.get_by_label("User name").fill(name)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")


def test_an_admin_manages_tokens_and_users(embedded, visit, page):
    visit("/access")
    page.fill("#token-name", "from-the-page")
    press(page, "Create token")
    client = embedded.client(page.locator("#new-token pre").inner_text())
    assert client.get("clusters").status_code == 200
    page.get_by_role("row", name="from-the-page").get_by_role("button", name="Revoke").click()
    expect(page.locator("#tokens")).not_to_contain_text("from-the-page")
    assert client.get("clusters").status_code == 401

    page.fill("#token-days", "-1")
    press(page, "Create token")
    expect(page.locator("#notice")).to_contain_text("more than 0 days")
    page.fill("#token-days", "0.000001")
    press(page, "Create token")
    expect(page.locator("#tokens")).to_contain_text("from-the-page")
    page.reload()
    expect(page.get_by_role("row", name="from-the-page")).to_contain_text("expired")

    page.fill("#user-name", "Admin")
    page.fill("#user-password", PASSWORD)
    press(page, "Save user")
    expect(page.locator("#notice")).to_contain_text("The user admin is saved, with the role admin")
    expect(page.locator("#users")).to_contain_text("The only admin")

    page.fill("#user-name", "newcomer")
    press(page, "Save user")
    newcomer = page.get_by_role("row", name="newcomer")
    newcomer.get_by_role("button", name="Make a login link").click()
    expect(page.locator("#new-link")).to_contain_text("/login/")
    newcomer.get_by_role("button", name="Delete").click()
    expect(page.locator("#users")).not_to_contain_text("newcomer")

    page.route("**/session", lambda route: route.fulfill(status=204))  # The press is the first to find out.
    embedded.client(embedded.token("admin")).put(
        "users/admin", json={"password": NEW_PASSWORD}
    ).raise_for_status()
    press(page, "Create token")
    expect(page.get_by_role("status")).to_contain_text("Your session has ended")
    sign_in(page, "admin", NEW_PASSWORD)
    expect(page.locator("h1")).to_have_text("Access")


def test_a_viewer_sees_every_page_and_no_control(embedded, api, page):
    embedded.output("user", "set", "watcher", "--role", "viewer")
    page.goto(embedded.output("login", "--user", "watcher"))
    tabs = ["", "/topology", "/scheduler", "/policy", "/fabric", "/nodes/decode-0"]
    for path in ["/", "/whatif", "/planner", "/alerts", "/audit", *(f"/clusters/c{tab}" for tab in tabs)]:
        page.goto(embedded.urls[0] + path)
        expect(page.locator("h1")).to_be_visible()
        buttons = page.locator("main button[id*=action], main button[id^=policy]").all_text_contents()
        assert set(buttons) <= {"Pause", "Show", "Ask", "Compare those ticked"}, path
    for path in "/access", "/new":
        page.goto(embedded.urls[0] + path)
        expect(page.locator("main")).to_contain_text("needs the role")


def test_a_user_sets_a_password_and_signs_in_and_out_from_old_tabs(embedded, page):
    embedded.output("user", "set", "vera", "--role", "viewer")
    page.goto(embedded.output("login", "--user", "vera"))
    page.set_viewport_size(PHONE)
    press(page, "Theme")
    page.get_by_role("link", name="vera (viewer)").click()
    page.fill("#new-password", PASSWORD)
    page.fill("#repeated-password", PASSWORD)
    press(page, "Set password")
    page.get_by_label("Current password").fill(PASSWORD)
    page.fill("#new-password", NEW_PASSWORD)
    page.fill("#repeated-password", NEW_PASSWORD)
    press(page, "Change password")
    expect(page.locator("#new-password")).to_have_value("")
    assert fits_its_window(page)
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")

    press(page, "Sign out")
    expect(page.locator("h1")).to_have_text("Sign in")
    expect(page.locator("body")).to_have_css("background-color", background)
    assert fits_its_window(page)
    with page.expect_popup() as opened:
        page.evaluate("void open('/audit')")
    second_tab = opened.value
    sign_in(second_tab, "vera", PASSWORD)
    expect(second_tab.get_by_role("alert")).to_have_text("The user name or the password is wrong.")
    sign_in(page, "Vera", NEW_PASSWORD)
    expect(page.locator("#account-link")).to_have_text("vera (viewer)")
    sign_in(second_tab, "vera", NEW_PASSWORD)
    expect(second_tab.locator("h1")).to_have_text("Audit log")
    second_tab.close()

    page.context.clear_cookies(name="csrftoken")
    page.request.get(f"{embedded.urls[0]}/login")  # This outdates the page's token, as another sign-in would.
    press(page, "Sign out")
    expect(page.locator("h1")).to_have_text("Sign in")


def test_the_audit_log_is_searched_and_shows_effective_values(api, visit, page):
    api.put("clusters/c/policy", json={"preset": "basic", "beta_s": 2}).raise_for_status()
    page.set_viewport_size(PHONE)
    visit("/audit?since=yesterday")
    expect(page.locator(".problem")).to_contain_text("Since must be a time")
    page.get_by_label("Since (UTC)").fill("2020-01-01")
    page.get_by_label("Search").fill("beta_s")
    page.get_by_label("Action").fill("policy")
    page.keyboard.press("Enter")
    entry = page.locator(".audit tbody tr")
    expect(entry).to_have_count(1)
    for text in "beta_s: 5 → 2", "second_path: true → false":
        expect(entry).to_contain_text(text)
    assert fits_its_window(page)
    page.get_by_role("link", name="Whole before and after").click()
    expect(page.get_by_role("row", name="alpha_s").get_by_role("cell")).to_have_text(["alpha_s", "3", "3"])
    assert fits_its_window(page)


def test_the_count_of_alerts_changes_on_an_open_page(embedded, api, visit, page):
    visit("/account")
    expect(page.locator("#alerts-link")).to_have_text("Alerts")
    page.fill("#new-password", "half typed")
    with agent_socket(embedded, embedded.token("agent"), "silent") as socket:
        report(socket, sample(1) | {"collectors": {"router": {"state": "failed", "detail": "refused"}}})
    expect(page.locator("#alerts-link")).to_have_text(re.compile(r"Alerts \(\d\)"))
    api.delete("clusters/silent").raise_for_status()
    expect(page.locator("#alerts-link")).to_have_text("Alerts")
    expect(page.locator("#new-password")).to_have_value("half typed")


def test_on_postgresql_two_admins_cannot_demote_each_other_at_once(stack):
    program("initdb")
    program("redis-server")
    stack.start_stores()
    stack.output("migrate")
    stack.start_web("web", "twinpath", "serve", "web")
    assert stack.output("login").startswith(stack.urls[0])
    api = stack.client(stack.token("admin"))

    def set_role(name, role="viewer"):
        return api.put(f"users/{name}", json={"role": role}).status_code

    with ThreadPoolExecutor() as threads:
        for _ in range(RACES):
            assert [set_role(name, "admin") for name in ("admin", "vera")] == [200, 200]
            assert sorted(threads.map(set_role, ["admin", "vera"])) == [200, 409]
    assert api.get("audit?q=VERA admin&action=user.create&since=2020-01-01").json()["count"] == 1
