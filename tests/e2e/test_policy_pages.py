"""These tests change a cluster's policy in a browser."""

import pytest
from playwright.sync_api import expect

from benchmarks.stack import eventually
from tests.e2e.browsing import press

TYPE_AND_APPLY = """() => {
    const input = document.querySelector("#switch-beta_s");
    Object.getOwnPropertyDescriptor(HTMLInputElement.prototype, "value").set.call(input, "9");
    input.dispatchEvent(new Event("input", { bubbles: true }));
    const apply = [...document.querySelectorAll("button")].find((button) => button.textContent === "Apply");
    setTimeout(() => apply.click(), 20);
}"""


@pytest.fixture(autouse=True)
def default_policy(api):
    set_policy(api, preset="dualpath")


def set_policy(api, **policy):
    api.put("clusters/c/policy", json=policy).raise_for_status()


def revisions(api):
    return api.get("clusters/c/policy/revisions").json()["items"]


def test_a_concurrent_edit_is_merged_and_its_clashes_are_named(api, visit, page):
    visit("/clusters/c/policy")
    page.fill("#switch-alpha_s", "-1")
    expect(page.locator("#diff")).to_contain_text("must be greater than 0")
    page.fill("#switch-alpha_s", "7")
    page.fill("#switch-retries", "4")
    expect(page.locator("#diff td").last).to_have_text("7")
    set_policy(api, preset="stock", beta_s=8, retries=5, kv_dscp=20)
    theirs = revisions(api)[0]["revision"]
    expect(page.locator("#in-force")).to_contain_text(f"Revision {theirs} is in force")
    press(page, "Apply")
    expect(page.locator("#notice")).to_contain_text("has just set stock")
    expect(page.locator("#notice")).to_contain_text("retries: the form has your 4, not their 5")
    expect(page.locator("#switch-beta_s")).to_have_value("8")
    expect(page.locator("#switch-alpha_s")).to_have_value("7")
    press(page, "Apply")
    expect(page.locator("#policy-note")).to_contain_text("alpha_s 7")
    merged = {"preset": "stock", "alpha_s": 7, "beta_s": 8, "retries": 4, "kv_dscp": 20}
    assert api.get("clusters/c/policy").json() == merged
    page.get_by_role("link", name="Policy", exact=True).click()
    page.get_by_role("button", name="Roll back to this").first.click()
    expect(page.locator("#notice")).to_contain_text(f"as a copy of revision {theirs}")


def test_the_form_loses_no_value_and_the_lit_preset_wipes_none(api, visit, page):
    set_policy(api, alpha_s=7, kv_dscp=20)
    before = revisions(api)
    visit("/clusters/c/policy")
    expect(page.get_by_role("link", name="Fabric page")).to_have_attribute("href", "/clusters/c/fabric")
    press(page, "Apply with a guard")
    expect(page.locator("#notice")).to_contain_text("Nothing has changed")
    assert revisions(api) == before

    page.click("#preset")
    page.get_by_role("option", name="adaptive").click()
    expect(page.locator("#switch-alpha_s")).to_have_value("3")
    page.evaluate(TYPE_AND_APPLY)
    expect(page.locator("#policy-adaptive")).to_have_attribute("aria-pressed", "true")
    tuned = revisions(api)
    assert tuned[0]["policy"] == {"preset": "adaptive", "beta_s": 9, "kv_dscp": 20}

    questions = []
    page.on("dialog", lambda dialog: questions.append(dialog.message))
    page.click("#policy-adaptive")
    expect(page.locator("#notice")).to_contain_text("Nothing has changed")
    assert (revisions(api), questions) == (tuned, [])
    page.click("#policy-stock")
    expect(page.locator("#policy-stock")).to_have_attribute("aria-pressed", "true")
    assert questions == ["Switch to stock? That resets beta_s."]
    assert api.get("clusters/c/policy").json() == {"preset": "stock", "kv_dscp": 20}


def test_a_rehearsal_goes_when_the_form_changes_and_an_old_tab_changes_no_new_cluster(api, visit, page):
    small = {"name": "small", "preset": "paper-qwen32b", "workload": {"agents": 8}}
    api.post("clusters", json=small).raise_for_status()
    visit("/clusters/small/policy?rehearse=1")
    expect(page.locator("#rehearsal")).to_contain_text("After, with dualpath")
    page.fill("#switch-batch_sequences", "1")
    expect(page.locator("#rehearsal")).to_contain_text("The form has changed")
    expect(page.locator("#rehearsal")).not_to_contain_text("SLO")
    held = []
    page.route(
        "**/_dash-update-component*",
        lambda route: (
            held.append(route) if "rehearse.n_clicks" in route.request.post_data else route.continue_()
        ),
    )
    with page.expect_request(lambda request: "rehearse.n_clicks" in (request.post_data or "")):
        press(page, "Rehearse")
    expect(page.get_by_text("Simulating the cluster")).to_be_visible()
    expect(page.get_by_text("Press Rehearse")).to_be_hidden()
    held[0].fulfill(status=204)
    page.unroute("**/_dash-update-component*")
    expect(page.get_by_text("Simulating the cluster")).to_be_hidden()

    page.evaluate("dash_clientside.set_props('cluster-clock', {disabled: true})")  # as in a sleeping laptop
    api.delete("clusters/small").raise_for_status()
    api.post("clusters", json=small).raise_for_status()
    press(page, "Apply")
    expect(page.locator("#notice")).to_contain_text("deleted and made again")
    assert api.get("clusters/small/policy").json() == {"preset": "dualpath"}


def test_the_open_overview_shows_a_guard_watch_and_roll_back(api, visit, page):
    live = {
        "name": "live",
        "simulated": True,
        "preset": "paper-qwen32b",
        "workload": {"agents": 60, "tool_s": 5},
    }
    api.post("clusters", json=live).raise_for_status()
    visit("/clusters/live")

    def is_guarded():
        one_at_a_time = {"preset": "dualpath", "batch_sequences": 1, "batch_tokens": 16}
        return api.put("clusters/live/policy", params={"guard_s": 120}, json=one_at_a_time).is_success

    eventually(is_guarded)  # A guard is refused until the cluster has reported a latency.
    note = page.locator("#guard-note")
    expect(note).to_contain_text("A guard is watching revision 2 until")
    page.get_by_role("link", name="Fabric").click()
    page.get_by_label("kv_dscp").fill("10")
    press(page, "Save")
    expect(page.locator("#notice")).to_contain_text("a guard is watching revision 2")
    page.get_by_role("link", name="Overview").click()
    expect(note).to_contain_text("because revision 2 made the cluster worse", timeout=120_000)
    assert api.get("clusters/live/policy").json() == {"preset": "dualpath"}
