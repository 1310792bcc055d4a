"""Someone who is paged follows an incident from its alert to its charts, in a browser."""

import re

import pytest
from playwright.sync_api import expect

from benchmarks.stack import Stack, eventually
from tests.e2e.browsing import press

CLUSTER = {
    "name": "sim",
    "simulated": True,
    "preset": "paper-27b",
    "cluster": {"prefill": {"nodes": 2}, "decode": {"nodes": 2}},
    "workload": {"agents": 200, "tool_s": 10},
}


@pytest.fixture(scope="module")
def embedded():
    with Stack(TWINPATH_ALERT_AFTER_S="4") as stack:
        stack.start_twinpath_up()
        yield stack


def test_a_lost_node_is_named_live_by_its_alert_and_on_the_timeline_afterwards(api, visit, page):
    api.post("clusters", json=CLUSTER).raise_for_status()
    visit("/clusters/sim")
    expect(page.locator("#diagnosis")).to_contain_text("Nothing limits")
    expect(page.locator("#timeline")).to_contain_text("no incident, change or fault")

    fault = api.post("clusters/sim/faults", json={"kind": "node", "node": "decode-1"}).json()
    expect(page.locator("#diagnosis")).to_contain_text("The node decode-1 is lost.")
    expect(page.locator("#timeline .entry.incident")).to_contain_text(re.compile("decode-1 is lost.*ongoing"))
    expect(page.locator("#timeline .entry.fault")).to_contain_text("Injected: decode-1 lost.")
    expect(page.get_by_role("link", name="Alerts (1)")).to_be_visible()

    api.delete(f"clusters/sim/faults/{fault['id']}").raise_for_status()
    eventually(lambda: api.get("alerts", params={"state": "resolved"}).json()["count"])
    # A newer incident within the same minute must not take the alert's place.
    api.post("clusters/sim/faults", json={"kind": "nic", "node": "prefill-0", "speed": 0}).raise_for_status()
    expect(page.locator("#diagnosis")).to_contain_text("degraded on prefill-0")
    press(page, "adaptive")
    expect(page.locator("#timeline")).to_contain_text("The preset was set to adaptive (admin).")

    page.get_by_role("link", name=re.compile("^Alerts")).click()
    page.get_by_role("row", name="The node decode-1 is lost").get_by_role(
        "link", name=re.compile(r"\d:\d")
    ).click()
    expect(page.locator("#diagnosis")).to_contain_text("The node decode-1 is lost.")
    expect(page.locator("#diagnosis")).to_contain_text("has taken the instance d1 with it")
    page.locator("#timeline .bar.incident[title*='prefill-0']").click()
    expect(page.locator("#diagnosis")).to_contain_text("prefill-0: storage0 is down")
