"""These tests read and use the overview's charts in a browser, while a simulated cluster runs."""

from itertools import pairwise

import pytest
from playwright.sync_api import expect

from tests.e2e.browsing import press

PEOPLE = {"name": "people", "preset": "agent-32k", "agents": 40, "tool_s": 2, "slo": {"tpot_s": 1}}
CLUSTER = {"model": "qwen2.5-32b", "colocated": {"nodes": 1, "hardware": "hgx-h200"}, "storage": "none"}
DEFINITION = {"cluster": CLUSTER, "workload": {"classes": [PEOPLE]}}
COUNT_DRAWINGS = """() => {
    window.drawings = 0;
    for (const plot of document.querySelectorAll(".js-plotly-plot")) {
        for (const name of ["plotly_afterplot", "plotly_relayout"]) plot.on(name, () => drawings++);
    }
}"""
SILENT_SOCKET = "window.WebSocket = class { constructor() { window.socket = this; } }"
SLOW_DOWN_DRAWING = """() => {
    window.drawings = 0;
    document.querySelector("#tpot .js-plotly-plot").on("plotly_react", () => {
        drawings++;
        const until = performance.now() + 300;
        while (performance.now() < until);
    });
}"""
PUSH_VALUES = """async (values) => {
    const plot = document.querySelector("#tpot .js-plotly-plot");
    const panels = document.getElementById("drawn-panels").value;
    window.at ??= Date.parse(`${plot.data[0].x.at(-1)}Z`) / 1000;
    for (const value of values) {
        at++;
        const props = {diagnosis: {children: `Message ${value}`}};
        const message = {at, props, panels, chartValues: {tpot: [value, value, value]}, redrawKey: ""};
        socket.onmessage({data: JSON.stringify(message)});
        await new Promise((resume) => setTimeout(resume));
    }
}"""


def plot(chart_id):
    """Return the JavaScript for a chart's element."""
    return f"document.querySelector('#{chart_id} .js-plotly-plot')"


def wait_for_another_point(page, chart_id):
    last_time = f"{plot(chart_id)}?.data?.[0]?.x.at(-1)"
    before = page.wait_for_function(last_time).json_value()
    page.wait_for_function(f"{last_time} > '{before}'")


def shown_lines(page, chart_id):
    return page.evaluate(f"{plot(chart_id)}._fullData.filter(l => l.visible === true).map(l => l.name)")


def panel_of(page, chart_id):
    return page.locator("section", has=page.locator(f"#{chart_id}"))


@pytest.fixture(scope="module", autouse=True)
def live_cluster(api):
    api.post("clusters", json=DEFINITION | {"name": "live", "simulated": True}).raise_for_status()


def test_an_idle_cluster_shows_its_slos_and_asks_for_an_agent_until_one_reports(embedded, api, visit, page):
    api.post("clusters", json=DEFINITION | {"name": "idle"}).raise_for_status()
    visit("/clusters/idle")
    expect(page.locator("#classes")).to_contain_text("(SLO 1 s)")
    expect(page.locator("#agent-card")).to_be_visible()
    options = ["--server", embedded.urls[0], "--cluster", "idle"]
    agent = embedded.start("agent", "twinpath-agent", "run", *options, TWINPATH_TOKEN=embedded.token("agent"))
    expect(page.locator("#agent-card")).to_be_hidden()
    agent.kill()


def test_an_open_overview_follows_its_cluster_and_keeps_the_chosen_lines(api, visit, page):
    visit("/clusters/live")
    wait_for_another_point(page, "tpot")

    tpot = panel_of(page, "tpot")
    tpot.get_by_role("button", name="p99").click()
    assert shown_lines(page, "tpot") == ["p99"]
    tpot.get_by_role("button", name="mean").press("Shift+Enter")
    wait_for_another_point(page, "tpot")
    assert shown_lines(page, "tpot") == ["mean", "p99"]

    # What someone else does shows by itself, and has the server draw the charts anew.
    stored = api.get("clusters/live").json()
    stored["workload"]["classes"][0]["agents"] = 41
    api.put("clusters/live", json=stored).raise_for_status()
    fault = api.post("clusters/live/faults", json={"kind": "burst", "agents": 2}).json()
    expect(page.locator("#faults")).to_contain_text("A burst of 2 agents")
    expect(page.locator("#load")).to_have_value("41")
    expect(tpot.locator(".marks .fault")).to_be_visible()
    assert shown_lines(page, "tpot") == ["mean", "p99"]
    expect(tpot.get_by_role("button", name="p50")).to_have_attribute("aria-pressed", "false")

    # The fault's region reaches the chart's right edge until the fault ends.
    layout = f"{plot('tpot')}.layout"
    region_end = f"{layout}.shapes.find(shape => shape.type === 'rect').x1"
    wait_for_another_point(page, "tpot")
    assert page.evaluate(f"{region_end} > {layout}.xaxis.range[1]")
    api.delete(f"clusters/live/faults/{fault['id']}").raise_for_status()
    expect(page.locator("#faults")).to_have_text("No fault is active.")
    page.wait_for_function(f"{region_end} < {layout}.xaxis.range[1]")

    # A pushed point is not joined to one from long before, and history then fills the gap.
    first_append = page.evaluate(
        """async () => {
        const plot = document.querySelector("#running .js-plotly-plot");
        for (;;) {
            await Plotly.react(plot, [{x: ["2020-01-01 00:00:00"], y: [1]}], plot.layout);
            await new Promise((drawn) => plot.once("plotly_react", drawn));
            const [line] = plot.data;
            if (line.x[0].startsWith("2020") && line.y.length > 1) return line.y;  // Else it was redrawn.
        }
    }"""
    )
    assert [value is None for value in first_append[:3]] == [False, True, False]
    page.wait_for_function(f"!{plot('running')}.data[0].x[0].startsWith('2020')")


@pytest.fixture
def push(visit, page):
    """Return a function that pushes a message for each value, to an overview that hears nothing else."""
    visit("/clusters/live")
    wait_for_another_point(page, "tpot")
    page.add_init_script(SILENT_SOCKET)
    page.reload()
    page.wait_for_function(f"window.socket && {plot('tpot')}?._fullData?.length")
    page.route("**/_dash-update-component", lambda _: None)  # History must not bring the points instead.

    def push(values):
        page.evaluate(PUSH_VALUES, values)
        expect(page.locator("#diagnosis")).to_have_text(f"Message {values[-1]}")

    return push


def test_a_slow_browser_draws_several_messages_at_once_and_loses_no_point(push, page):
    page.evaluate(SLOW_DOWN_DRAWING)
    values = list(range(1000, 1030))
    push(values)
    assert page.evaluate(f"{plot('tpot')}.data[0].y")[-len(values) :] == values
    assert page.evaluate("drawings") < len(values) / 2


def test_pushed_points_come_back_after_late_history_has_replaced_them(push, page):
    history = page.evaluate(f"{plot('tpot')}.data")
    push([1000, 1001, 1002])
    page.evaluate(f"async (data) => void await Plotly.react({plot('tpot')}, data)", history)
    push([1003])
    assert page.evaluate(f"{plot('tpot')}.data[0].y")[-4:] == [1000, 1001, 1002, 1003]


def test_marks_crosshair_and_enlarging_on_a_paused_overview(api, visit, page):
    visit("/clusters/live")
    wait_for_another_point(page, "tokens")
    for agents in range(11, 23):
        fault = {"kind": "burst", "agents": agents, "for_s": 1, "at_s": agents / 10 - 1}
        last = api.post("clusters/live/faults", json=fault).json()
    end = last["ends_at"]
    page.wait_for_function(f"Date.now() > {end * 1000}")
    visit(f"/clusters/live?since={end - 30}&until={end}")
    tokens = panel_of(page, "tokens")
    marks = tokens.locator(".marks button")
    expect(marks.first).to_be_visible()
    expect(page.locator(".hatched .overlay").last).to_be_visible()

    # One crosshair shows the same moment on every chart, and draws none of them again.
    area = tokens.locator(".overlay").bounding_box()
    tokens.locator(".nsewdrag").hover(position={"x": 5, "y": 40})
    page.evaluate(COUNT_DRAWINGS)
    tokens.locator(".nsewdrag").hover(position={"x": area["width"] * 0.75, "y": 40})
    for chart_id in "tokens", "queues", "heat-kv":
        overlay = panel_of(page, chart_id).locator(".overlay").bounding_box()
        crosshair = panel_of(page, chart_id).locator(".crosshair").bounding_box()
        assert (crosshair["x"] - overlay["x"]) / overlay["width"] == pytest.approx(0.75, abs=0.01)
    assert page.evaluate("drawings") == 0
    page.locator("h1").hover()
    expect(page.locator(".crosshair:visible")).to_have_count(0)

    assert page.locator("#heat-kv .cbaxis text").all_text_contents() == ["0%", "50%", "100%"]

    press(page, "Enlarge Queue depth")
    page.wait_for_function(f"{plot('queues')}._fullLayout.width > 1100")
    assert page.evaluate(f"{plot('queues')}._fullLayout.height") > 600
    page.keyboard.press("Escape")
    page.wait_for_function(f"{plot('queues')}._fullLayout.width < 400")

    for width in 1280, 390:
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function(
            "[...document.querySelectorAll('.overlay:not([hidden])')]"
            ".every(each => each.offsetLeft + each.offsetWidth < each.parentElement.clientWidth)"
        )
        boxes = [mark.bounding_box() for mark in marks.all()]
        assert all(left["x"] + left["width"] <= right["x"] for left, right in pairwise(boxes))
        named = ""
        for mark in marks.all():
            mark.click()
            named += page.get_by_role("tooltip").inner_text()
        assert all(f"a burst of {agents} agents" in named for agents in range(11, 23))
        page.locator("h1").click()
        expect(page.get_by_role("tooltip")).to_be_hidden()
