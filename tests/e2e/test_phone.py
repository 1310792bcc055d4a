"""Every page that a link leads to fits a phone."""

import re

import pytest
from playwright.sync_api import expect

from benchmarks.stack import eventually
from tests.e2e.phone import PHONE, phone_misfits

NAME = "a-cluster-with-quite-a-long-name.eu-west-1.example"
LINKS = "[...document.querySelectorAll('a[href^=\"/\"]:not([href$=deployment])')].map(link => link.pathname)"
BENCHMARK = {"benchmark": {"input_tokens": 2000, "output_tokens": 20}, "agents": 2, "duration_s": 2}


def kind_of(path):
    """Return the path without the names and numbers in it."""
    return re.sub(r"(?<=/clusters/)[^/]+|(?<=/nodes/)[^/]+|\d+", "*", path)


@pytest.fixture(scope="module")
def run(api):
    """Start a simulated cluster that has a fault, and return the id of a what-if that has ended."""
    classes = [{"name": name, "preset": "agent-32k", "agents": 4} for name in ("people", "rollouts")]
    pool = {"nodes": 1, "hardware": "hgx-h200"}
    cluster = {"model": "qwen2.5-32b", "prefill": pool, "decode": pool}
    definition = {"name": NAME, "simulated": True, "cluster": cluster, "workload": {"classes": classes}}
    api.post("clusters", json=definition).raise_for_status()
    api.put(f"clusters/{NAME}/policy", json={"preset": "stock"}).raise_for_status()
    fault = {"kind": "nic", "node": "decode-0", "speed": 0.5}
    api.post(f"clusters/{NAME}/faults", json=fault).raise_for_status()
    what_if = {
        "scenario": {"cluster": cluster, "workload": BENCHMARK},
        "vary": {"policy": ["basic", "stock"]},
        "faults": [fault | {"at_s": 0.5, "for_s": 1}, {"kind": "flush", "at_s": 0.6}],
    }
    run = api.post("simulations", json=what_if).raise_for_status().json()["id"]
    eventually(lambda: api.get(f"simulations/{run}").json()["state"] == "done")
    eventually(lambda: api.get(f"clusters/{NAME}/status").json()["at"])
    return run


def test_every_page_fits_and_the_overview_starts_with_the_diagnosis(run, visit, page):
    page.set_viewport_size(PHONE)
    visit(f"/clusters/{NAME}")
    expect(page.locator("#diagnosis")).to_be_in_viewport(ratio=1)
    tops = [page.locator(part).bounding_box()["y"] for part in ("#diagnosis", "#tiles", "#faults", "#split")]
    assert tops == sorted(tops)

    misfits = {}
    paths = [f"/runs/compare?id={run}", f"/clusters/{NAME}", "/"]
    while paths:
        path = paths.pop(0)
        if kind_of(path) in misfits:
            continue
        # This is what a link does. Loading each page anew would take several times as long.
        page.evaluate("document.querySelector('main > .page').dataset.left = true")
        page.evaluate("href => dash_clientside.set_props('url', {href})", path)
        expect(page.locator("main > .page:not([data-left])")).to_be_visible()
        expect(page.locator("#summary:empty")).to_have_count(0)
        misfits[kind_of(path)] = phone_misfits(page)
        paths += page.evaluate(LINKS)
    assert {path: found for path, found in misfits.items() if found} == {}
    assert {"/audit", "/runs/*", "/clusters/*/nodes/*", "/clusters/*/policy", "/new"} <= set(misfits)


def test_a_tap_names_a_mark_and_a_swipe_over_a_chart_scrolls_the_page(embedded, run, visit, page):
    signed_in = page.context.storage_state()
    context = page.context.browser.new_context(viewport=PHONE, has_touch=True, storage_state=signed_in)
    phone = context.new_page()
    phone.goto(f"{embedded.urls[0]}/clusters/{NAME}?last=3600")
    chart = phone.locator(".plot", has=phone.locator("#split"))
    chart.locator(".marks .fault").tap()
    expect(phone.get_by_role("tooltip")).to_contain_text("decode-0's storage NIC at 50%")

    box = chart.bounding_box()
    scrolled_px = phone.evaluate("scrollY")
    devtools = context.new_cdp_session(phone)
    for step, kind in enumerate(["touchStart", "touchMove", "touchMove", "touchMove"]):
        finger = {"x": box["x"] + 60, "y": box["y"] + 140 - 30 * step}
        devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
    phone.wait_for_function(f"scrollY > {scrolled_px + 40}")
