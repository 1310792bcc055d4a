"""Enter submits a form, and a button acts once however often it is clicked."""

import re

from playwright.sync_api import expect


def test_enter_submits_and_a_press_acts_once(api, visit, page):
    definition = {"name": "sim", "preset": "paper-27b", "simulated": True, "workload": {"agents": 5}}
    api.post("clusters", json=definition).raise_for_status()
    visit("/clusters/sim")
    page.fill("#load", "many")
    page.press("#load", "Enter")
    expect(page.locator("#notice")).to_contain_text("Agents: must be a whole number (got 'many')")
    page.fill("#load", "1")
    page.locator("#load").press_sequentially("2\n")
    expect(page.locator("#notice")).to_contain_text("12 agents")
    assert api.get("clusters/sim/faults").json()["count"] == 0

    held = []

    def hold_injections(route):
        if "inject-fault" in "".join(route.request.post_data_json["changedPropIds"]):
            held.append(route)
        else:
            route.continue_()

    page.route("**/_dash-update-component*", hold_injections)
    inject = page.get_by_role("button", name="Inject")
    with page.expect_request(lambda request: "fault-duration" in (request.post_data or "")):
        page.press("#fault-duration", "Enter")
    inject.click(force=True)
    # Dash sends its requests in order, so one for the second click would come before this one.
    page.fill("#load", "13")
    page.press("#load", "Enter")
    expect(page.locator("#notice")).to_contain_text("13 agents")
    [injection] = held
    expect(inject).to_be_disabled()
    injection.continue_()
    expect(inject).to_be_enabled()
    assert api.get("clusters/sim/faults").json()["count"] == 1
    page.unroute("**/_dash-update-component*")

    page.get_by_text("Range", exact=True).click()
    page.fill("#since", "2020-01-01 00:00")
    page.press("#since", "Enter")
    expect(page).to_have_url(re.compile("since=1577836800"))

    visit("/whatif")
    page.fill("#seeds", "few")
    page.press("#seeds", "Enter")
    expect(page.locator("#notice")).to_contain_text("Seeds must be a number, such as 2, with")
    page.fill("#sweep", "nonsense")
    page.press("#sweep", "Control+Enter")
    expect(page.locator("#notice")).to_contain_text("write it as KEY=VALUE")


def test_enter_never_presses_a_button_that_asks_a_question_or_belongs_to_another_card(visit, page):
    visit("/nowhere")
    expect(page.locator("main")).to_contain_text("No page has this address")
    page.evaluate(
        """() => {
        window.pressed = [];
        document.body.insertAdjacentHTML("beforeend", `<div class="page">
            <section><div class="row"><input id="a"><button data-confirm="?">Delete</button></div></section>
            <section><input id="b"></section>
            <section><input id="c"><button>Wipe</button><button class="primary">Save</button></section>
        </div>`);
        document.addEventListener("click", (event) => pressed.push(event.target.textContent));
    }"""
    )
    for field in "#a", "#b", "#c":
        page.press(field, "Enter")
    assert page.wait_for_function("pressed.includes('Save') && pressed").json_value() == ["Save"]
