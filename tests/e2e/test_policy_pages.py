"""These tests change a cluster's policy in a browser."""

from playwright.sync_api import expect

from tests.e2e.browsing import press


def test_a_concurrent_edit_is_caught_and_typed_values_survive(api, visit, page):
    visit("/clusters/c/policy")
    page.fill("#switch-alpha_s", "-1")
    expect(page.locator("#diff")).to_contain_text("greater than 0")
    page.fill("#switch-alpha_s", "7")
    expect(page.locator("#diff td").last).to_have_text("7")
    api.put("clusters/c/policy", json={"preset": "stock"}).raise_for_status()
    press(page, "Apply")
    expect(page.locator("#notice")).to_contain_text("has just set stock")
    expect(page.locator("#switch-alpha_s")).to_have_value("7")
    page.get_by_role("button", name="Apply", exact=True).press("Enter")
    expect(page.locator("#policy-note")).to_contain_text("dualpath, alpha_s 7")
    page.get_by_role("link", name="Policy").click()
    page.get_by_role("button", name="Roll back to this").first.click()
    expect(page.locator("#notice")).to_contain_text("as a copy of revision 2")


def test_a_preset_resets_the_form_but_keeps_the_fabrics_values(visit, page):
    visit("/clusters/c/policy")
    page.fill("#switch-beta_s", "9")
    page.fill("#switch-kv_dscp", "20")
    expect(page.locator("#diff")).to_contain_text("kv_dscp")
    page.click("#preset")
    page.get_by_role("option", name="adaptive").click()
    expect(page.locator("#switch-beta_s")).to_have_value("5")
    expect(page.locator("#switch-kv_dscp")).to_have_value("20")
