"""These tests use the dashboard in a browser. test_up.py follows an overload from its start to its fix."""

import re

from playwright.sync_api import expect

from tests.e2e.browsing import press
from tests.e2e.phone import phone_misfits
from tests.support import TURNS


def test_what_ifs_on_an_uploaded_trace_are_run_downloaded_and_compared(visit, page, write):
    for name in "<b>first", "second":
        visit("/whatif")
        page.set_input_files("#upload input", write("bad.csv", "a,b\n1,2\n"))
        expect(page.locator("#trace-note")).to_contain_text("Refused")
        page.set_input_files("#upload input", write("t.csv", f"{TURNS}a,9000,5,0,\na,9900,5,8960,1\n"))
        expect(page.locator("#trace-note")).to_have_text("t.csv: 2 requests")
        page.click("#source")
        page.get_by_role("option", name="the preset paper-27b").click()
        page.fill("#run-name", name)
        for policy in "basic", "dualpath":
            page.get_by_text(policy, exact=True).click()
        press(page, "Start")
        expect(page.locator("#figures")).to_contain_text(re.compile("basic.*dualpath"))
        expect(page.locator("h1")).to_have_text(name)
    with page.expect_download() as download:
        press(page, "CSV")
    assert "dualpath" in download.value.path().read_text()
    visit("/whatif")
    for number in "#1", "#2":
        page.get_by_text(number, exact=True).click()
    press(page, "Compare those ticked")
    expect(page.locator("#figures")).to_contain_text(re.compile("#1.*#2"))


def test_classes_are_swept_on_a_colocated_and_a_disaggregated_fleet(visit, page, write):
    visit("/whatif")
    page.set_input_files("#upload input", write("t.csv", f"{TURNS}a,9000,5,0,\na,9900,5,8960,1\n"))
    expect(page.locator("#trace-note")).to_have_text("t.csv: 2 requests")
    page.click("#source")
    page.get_by_role("option", name="the preset h200-colocated").click()
    people = "{name: people, priority: 1, trace: uploaded, slo: {ttft_s: 2}}"
    page.fill("#workload-classes", f"{people}\n{{name: rollouts, preset: agent-32k}}")
    page.fill("#settings", "workload.classes.rollouts.agents=2")
    page.fill("#sweep", "cluster=h200-colocated,h200-disaggregated")
    press(page, "Start")
    expect(page.locator("#figures")).to_contain_text(re.compile(r"16 colocated.*8 prefill \+ 8 decode"))
    expect(page.locator("#figures")).not_to_contain_text("KV read")
    expect(page.locator("#classes")).to_contain_text(
        re.compile("people: priority 1, mean TTFT up to 2 s.*rollouts")
    )
    expect(page.locator("main")).to_contain_text("TPOT mean of each class")
    expect(page.locator("main")).to_contain_text("cluster.colocated.hardware.dram_cache_gb")
    assert phone_misfits(page) == []


def test_draining_pausing_and_the_theme(api, visit, page):
    visit("/clusters/c/nodes/decode-1")
    press(page, "Drain")
    expect(page.get_by_role("button", name="Return to service")).to_be_visible()
    assert api.get("clusters/c/status").json()["drained"] == ["decode-1"]
    visit("/clusters/c")
    press(page, "Pause")
    expect(page).to_have_url(re.compile(r"since=\d+&until=\d+"))
    press(page, "Theme")
    page.reload()
    expect(page.get_by_role("link", name="Back to live")).to_be_visible()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_a_typed_range_is_shown_and_a_wrong_one_is_refused(visit, page):
    visit("/clusters/c")
    page.get_by_text("Range", exact=True).click()
    page.fill("#since", "yesterday")
    press(page, "Show")
    expect(page.locator("#notice")).to_contain_text("'yesterday' is not a time")
    page.fill("#since", "2020-01-01 00:00")
    page.fill("#until", "2020-01-01 00:10")
    press(page, "Show")
    expect(page).to_have_url(re.compile("since=1577836800&until=1577837400"))
    expect(page.locator("#diagnosis")).to_contain_text("No agent reported in this time range")


def test_a_simulated_clusters_load_and_faults_are_controlled(api, visit, page):
    definition = {"name": "sim", "preset": "paper-27b", "simulated": True, "workload": {"agents": 5}}
    api.post("clusters", json=definition).raise_for_status()
    visit("/clusters/sim")
    page.fill("#load", "12")
    press(page, "Set load")
    expect(page.locator("#notice")).to_contain_text("12 agents")
    assert api.get("clusters/sim").json()["workload"]["agents"] == 12

    page.click("#fault-kind")
    page.get_by_role("option", name="Slow the store").click()
    expect(page.locator("#fault-node")).to_be_hidden()
    page.fill("#fault-speed", "40")
    page.fill("#fault-duration", "")
    press(page, "Inject")
    expect(page.locator("#faults")).to_contain_text("40%")
    press(page, "End")
    expect(page.locator("#faults")).to_have_text("No fault is active.")


def test_the_scheduler_says_where_a_request_would_go(visit, page):
    visit("/clusters/c/scheduler")
    expect(page.locator("#placement")).to_contain_text("It would run prefill on")
    page.fill("#prompt", "90000000")
    press(page, "Ask")
    expect(page.locator("#placement")).to_contain_text("rejected")


def test_a_lost_connection_is_announced_and_heals(embedded, visit, page):
    visit("/clusters/c")
    expect(page.locator("#tiles")).to_be_visible()
    embedded.processes["up"].kill()
    expect(page.locator("#connection")).to_contain_text("Connection lost")
    embedded.processes["up"].start()
    expect(page.locator("#connection")).to_be_empty()
    page.problems.clear()  # Chromium logs each refused connection


def test_each_class_of_a_simulated_cluster_has_its_own_load(api, visit, page):
    cluster = {"model": "qwen2.5-32b", "colocated": {"nodes": 1, "hardware": "hgx-h200"}, "storage": "none"}
    workload = {
        "classes": [{"name": name, "preset": "agent-32k", "agents": 5} for name in ("people", "rollouts")]
    }
    definition = {"name": "classes", "simulated": True, "cluster": cluster, "workload": workload}
    api.post("clusters", json=definition).raise_for_status()
    visit("/clusters/classes")
    expect(page.locator("#classes")).to_contain_text(re.compile("people.*rollouts"))
    page.get_by_label("Agents of rollouts").fill("12")
    press(page, "Set load")
    expect(page.locator("#notice")).to_contain_text("17 agents")
    assert [each["agents"] for each in api.get("clusters/classes").json()["workload"]["classes"]] == [5, 12]
    stored = api.get("clusters/classes").json()
    stored["workload"]["classes"][0]["agents"] = 7  # Someone else changes the other class.
    api.put("clusters/classes", json=stored).raise_for_status()
    page.get_by_label("Agents of rollouts").fill("20")
    press(page, "Set load")
    expect(page.locator("#notice")).to_contain_text("27 agents")
    expect(page.get_by_label("Agents of people")).to_have_value("7")
    expect(page.locator("#fault-kind")).to_contain_text("Lose a node")


def test_a_simulated_colocated_cluster_is_drawn_live_and_can_be_zoomed(api, visit, page):
    people = {"name": "people", "preset": "agent-32k", "agents": 40, "tool_s": 2, "slo": {"tpot_s": 1}}
    cluster = {"model": "qwen2.5-32b", "colocated": {"nodes": 1, "hardware": "hgx-h200"}, "storage": "none"}
    definition = {"name": "running", "simulated": True, "cluster": cluster, "workload": {"classes": [people]}}
    api.post("clusters", json=definition).raise_for_status()
    visit("/clusters/running")
    expect(page.locator("#classes")).to_contain_text("(SLO 1 s)")
    # A chart that has no data yet cannot be zoomed.
    page.wait_for_function("document.querySelector('#class-rate .js-plotly-plot')?.data?.[0]?.x.length > 5")
    plot_area = page.locator("#class-rate .nsewdrag")
    plot_area.hover(position={"x": 40, "y": 30})
    corner = plot_area.bounding_box()
    page.mouse.down()
    page.mouse.move(corner["x"] + 80, corner["y"] + 30, steps=5)
    # A redraw that was asked for before the drag may be answered in the middle of it.
    with page.expect_response(lambda response: '"redraw.data"' in (response.request.post_data or "")):
        page.evaluate("dash_clientside.set_props('redraw', {data: 1})")
    page.wait_for_timeout(1000)
    page.mouse.move(corner["x"] + 160, corner["y"] + 30, steps=5)
    page.mouse.up()
    expect(page).to_have_url(re.compile(r"since=\d+&until=\d+"))
