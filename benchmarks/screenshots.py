"""This script retakes the README's picture of the dashboard. It takes about three minutes.

It runs the cluster `demo` through the changes and faults of `STORY`, so that the overview has a timeline, a
guard at work and a diagnosis to show. The other images in docs/images come from the benchmark `accuracy`.
"""

import shutil
import time
from typing import Any, NamedTuple

import httpx
from playwright.sync_api import expect, sync_playwright

from benchmarks.common import ROOT
from benchmarks.stack import Stack, eventually
from controlplane.demo_clusters import DEMOS

IMAGE = ROOT / "docs/images/dashboard.png"
WIDTH_PX = 1280
BOTTOM_MARGIN_PX = 8
OPENING_S = 20
LOAD_TIMEOUT_MS = 60_000


class Step(NamedTuple):
    """A step is one request about the cluster, and the time for which its effect is then left to show."""

    method: str
    route: str
    body: dict[str, Any]
    wait_s: float


STORY = [
    Step("POST", "faults", {"kind": "node", "node": "decode-1", "for_s": 25}, wait_s=48),
    Step("PUT", "policy", {"preset": "prefill-only"}, wait_s=35),
    Step("PUT", "policy?guard_s=120", {"preset": "dualpath"}, wait_s=35),
    Step("POST", "faults", {"kind": "nic", "node": "prefill-0", "speed": 0.25}, wait_s=18),
]
LAST_DIAGNOSIS = "A link is down or degraded on prefill-0."


def start_demo(stack: Stack) -> httpx.Client:
    """Start a control plane with `demo` alone, and return an operator's client once its twin reports."""
    stack.start_twinpath_up()
    api = stack.client(stack.token("operator"))
    api.post("clusters", json={"name": "demo", "simulated": True, **DEMOS["demo"]}).raise_for_status()
    eventually(lambda: api.get("clusters/demo/status").json()["at"])
    return api


def play_story(api: httpx.Client) -> None:
    time.sleep(OPENING_S)
    for step in STORY:
        api.request(step.method, f"clusters/demo/{step.route}", json=step.body).raise_for_status()
        time.sleep(step.wait_s)


def photograph_overview(stack: Stack, last_s: int) -> None:
    """Save the overview of the last seconds, from its top to the end of its first row of charts."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH_PX, "height": 1000}, color_scheme="light")
        page.goto(stack.login_link())
        page.goto(f"{stack.urls[0]}/clusters/demo?last={last_s}")
        expect(page.locator("#diagnosis")).to_contain_text(LAST_DIAGNOSIS, timeout=LOAD_TIMEOUT_MS)
        path_split = page.locator("section", has=page.locator("#split"))
        # The marks of the events are drawn last.
        expect(path_split.locator(".marks button")).to_have_count(len(STORY), timeout=LOAD_TIMEOUT_MS)
        box = path_split.bounding_box()
        assert box
        height_px = box["y"] + box["height"] + BOTTOM_MARGIN_PX
        page.screenshot(path=IMAGE, clip={"x": 0, "y": 0, "width": WIDTH_PX, "height": height_px})


def main() -> None:
    with Stack() as stack:
        api = start_demo(stack)
        started_at = time.monotonic()
        play_story(api)
        photograph_overview(stack, last_s=round(time.monotonic() - started_at))
    print(f"Wrote {IMAGE.relative_to(ROOT)}. Look at it before you commit it.")


if __name__ == "__main__":
    main()
