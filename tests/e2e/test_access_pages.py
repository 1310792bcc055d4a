"""These tests sign in, manage accounts and read the audit log in a browser."""

from playwright.sync_api import expect

from tests.e2e.browsing import press


def test_an_admin_manages_tokens_and_users(embedded, visit, page):
    visit("/access")
    page.fill("#token-name", "from-the-page")
    press(page, "Create token")
    client = embedded.client(page.locator("#new-token pre").inner_text())
    assert client.get("clusters").status_code == 200
    page.get_by_role("row", name="from-the-page").get_by_role("button", name="Revoke").click()
    expect(page.locator("#tokens")).not_to_contain_text("from-the-page")
    assert client.get("clusters").status_code == 401

    page.fill("#user-name", "newcomer")
    press(page, "Save user")
    newcomer = page.get_by_role("row", name="newcomer")
    newcomer.get_by_role("button", name="Make a login link").click()
    expect(page.locator("#new-link")).to_contain_text("/login/")
    newcomer.get_by_role("button", name="Delete").click()
    expect(page.locator("#users")).not_to_contain_text("newcomer")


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
