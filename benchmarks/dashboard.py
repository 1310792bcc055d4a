"""How quickly pages draw for a cluster of 144 nodes, and whether a tab that stays open grows."""

import os
import shutil
from statistics import median

from playwright.sync_api import CDPSession, Page, sync_playwright

from benchmarks.common import TargetResult, finish
from benchmarks.stack import Stack, eventually

MINUTES = float(os.environ.get("MINUTES", 60))
CLUSTER = {
    "name": "large",
    "simulated": True,
    "preset": "paper-660b",
    "cluster": {"prefill": {"nodes": 48}, "decode": {"nodes": 96}},
    "workload": {"agents": 2000, "tool_s": 30},
}
_PLOTS = "document.querySelectorAll('.js-plotly-plot .main-svg:first-child')"
PAGES = {
    "overview": ("/clusters/large", f"document.querySelector('#tiles') && {_PLOTS}.length >= 17"),
    "topology": ("/clusters/large/topology", "document.querySelectorAll('a.node').length == 144"),
    "scheduler": ("/clusters/large/scheduler", "document.querySelector('#plan table')"),
    "fleet": ("/", "document.querySelector('#fleet table')"),
}
"""Each with what is true once all of it is drawn."""


def draw_s(page: Page, url: str, drawn: str) -> float:
    """Of a whole load, with the browser's cache warm."""
    times_s = []
    for _ in range(6):
        page.goto("about:blank")
        page.goto(url, wait_until="commit")
        times_s.append(page.wait_for_function(f"({drawn}) && performance.now()").json_value() / 1000)
    return float(median(times_s[1:]))


def follow_link_s(page: Page, server: str) -> float:
    times_s = []
    page.goto(server)
    for _ in range(5):
        page.get_by_role("link", name="Fleet").click()
        page.wait_for_timeout(2500)
        started_ms = page.evaluate("document.querySelector('#fleet a').click(), performance.now()")
        drawn_ms = page.wait_for_function(f"({PAGES['overview'][1]}) && performance.now()").json_value()
        times_s.append((drawn_ms - started_ms) / 1000)
    return float(median(times_s))


def held(page: Page, tab: CDPSession) -> tuple[float, int]:
    """The script's heap in MB after a collection, and the DOM's nodes: the least of three readings."""
    readings = []
    for _ in range(3):
        page.wait_for_timeout(700)
        tab.send("HeapProfiler.collectGarbage")
        readings.append(
            (tab.send("Runtime.getHeapUsage")["usedSize"] / 1e6, tab.send("Memory.getDOMCounters")["nodes"])
        )
    return min(readings)


def main() -> None:
    with Stack() as stack, sync_playwright() as playwright:
        stack.start_web("up", "twinpath", "up", "--no-demo")
        api, server = stack.client(stack.token("operator")), stack.urls[0]
        api.post("clusters", json=CLUSTER).raise_for_status()
        stack.start(
            "twin",
            "twinpath-agent",
            "twin",
            "--server",
            server,
            "--cluster",
            "large",
            TWINPATH_TOKEN=stack.token("agent"),
        )
        eventually(lambda: api.get("clusters/large/status").json()["at"])
        # A profile on disk, as people have: a private window keeps no compiled script.
        page = playwright.chromium.launch_persistent_context(
            stack.folder / "profile",
            executable_path=shutil.which("chromium"),
            viewport={"width": 1280, "height": 800},
        ).new_page()
        page.goto(stack.login_link())
        page.goto(f"{server}/clusters/large")
        tab, readings = page.context.new_cdp_session(page), []
        for tenth in range(1, 11):  # after the first, the charts are full
            page.wait_for_timeout(MINUTES * 6000)
            readings.append(held(page, tab))
            print(
                f"{tenth * MINUTES / 10:g} min: {readings[-1][0]:.1f} MB, {readings[-1][1]:,} DOM nodes",
                flush=True,
            )
        times_s = {
            f"the {name} page, loaded anew": draw_s(page, server + path, drawn)
            for name, (path, drawn) in PAGES.items()
        }
        times_s["the overview, by its link"] = follow_link_s(page, server)
    early, late = readings[1][0], readings[-1][0]
    growth = f"{early:.1f} MB after {MINUTES / 5:g} minutes, {late:.1f} MB after {MINUTES:g}"
    finish(
        [
            *(TargetResult(name, f"{each:.2f} s", "2 s", each < 2) for name, each in times_s.items()),
            TargetResult("the overview's heap", growth, "+5%", late <= 1.05 * early),
        ]
    )


if __name__ == "__main__":
    main()
