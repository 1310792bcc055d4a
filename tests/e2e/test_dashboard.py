"""These tests use the dashboard in a browser. test_up.py follows an overload from its start to its fix."""

import re
import shlex

import pytest
from playwright.sync_api import expect

from tests.support import TURNS


@pytest.fixture(scope="module")
def api(embedded):
    api = embedded.client(embedded.token("admin"))
    api.post("clusters", json={"name": "c", "preset": "paper-qwen32b"}).raise_for_status()
    return api


@pytest.fixture
def visit(embedded, api, page):
    page.goto(embedded.login_link())
    return lambda path: page.goto(embedded.urls[0] + path)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_a_new_cluster_shows_the_agent_whose_command_it_gave(embedded, visit, page):
    visit("/new")
    page.fill("#new-name", "no spaces")
    press(page, "Create")
    expect(page.locator("#notice")).to_contain_text("Refused: name")
    page.fill("#new-name", "fresh")
    press(page, "Create")
    press(page, "Fill in a new token")
    expect(page.locator("#agent-setup pre")).not_to_contain_text("...")
    given = shlex.split(page.locator("#agent-setup pre").inner_text())
    embedded.start("fresh", "env", *given, "--name", "gpu-7")
    expect(page.locator("#diagnosis")).not_to_contain_text("No agent is reporting")
    page.get_by_role("link", name="Topology").click()
    page.get_by_role("link", name="gpu-7").first.click()
    expect(page.locator("main")).to_contain_text("ethernet")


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


def test_an_instance_is_drained_from_its_nodes_page(api, visit, page):
    pool = {"nodes": 1, "hardware": "hgx-h200", "tp": 4}
    shared = {"name": "shared", "cluster": {"model": "qwen2.5-32b", "colocated": pool}}
    api.post("clusters", json=shared).raise_for_status()
    visit("/clusters/shared/nodes/colocated-0")
    press(page, "Drain c1")
    expect(page.locator("#node-cards")).to_contain_text("drained, but nothing follows plans")
    assert api.get("clusters/shared/status").json()["drained_instances"] == ["c1"]
    page.get_by_role("link", name="Topology").click()
    page.get_by_role("link", name="1 drained").click()
    press(page, "Return c1 to service")
    expect(page.locator("#notice")).to_contain_text("c1 is back in service")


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
    api.post("clusters", json={"name": "sim", "preset": "paper-27b", "simulated": True}).raise_for_status()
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


def test_a_preset_resets_the_form_but_keeps_the_fabrics_values(visit, page):
    visit("/clusters/c/policy")
    page.fill("#switch-beta_s", "9")
    page.fill("#switch-kv_dscp", "20")
    expect(page.locator("#diff")).to_contain_text("kv_dscp")
    page.click("#preset")
    page.get_by_role("option", name="adaptive").click()
    expect(page.locator("#switch-beta_s")).to_have_value("5")
    expect(page.locator("#switch-kv_dscp")).to_have_value("20")


def test_the_scheduler_says_where_a_request_would_go(visit, page):
    visit("/clusters/c/scheduler")
    expect(page.locator("#placement")).to_contain_text("It would run prefill on")
    page.fill("#prompt", "90000000")
    press(page, "Ask")
    expect(page.locator("#placement")).to_contain_text("rejected")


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
    page.goto(embedded.output("login", "--user", "watcher", "--url", embedded.urls[0]))
    tabs = ["", "/topology", "/scheduler", "/policy", "/fabric", "/nodes/decode-0"]
    for path in ["/", "/whatif", "/planner", "/alerts", "/audit", *(f"/clusters/c{tab}" for tab in tabs)]:
        page.goto(embedded.urls[0] + path)
        expect(page.locator("h1")).to_be_visible()
        buttons = page.locator("main button[id*=action], main button[id^=policy]").all_text_contents()
        assert set(buttons) <= {"Pause", "Show", "Ask", "Compare those ticked"}, path
    for path in "/access", "/new":
        page.goto(embedded.urls[0] + path)
        expect(page.locator("main")).to_contain_text("needs the role")


def test_a_lost_connection_is_announced_and_heals(embedded, visit, page):
    visit("/clusters/c")
    expect(page.locator("#tiles")).to_be_visible()
    embedded.processes["up"].kill()
    expect(page.locator("#connection")).to_contain_text("Connection lost")
    embedded.processes["up"].start()
    expect(page.locator("#connection")).to_be_empty()
    page.problems.clear()  # Chromium logs each refused connection


def test_a_colocated_cluster_is_made_and_shows_nothing_of_storage_or_of_prefill(api, visit, page):
    visit("/new")
    page.fill("#new-name", "together")
    page.click("#new-preset")
    page.get_by_role("option", name="h200-colocated").click()
    expect(page.locator("#new-yaml")).to_have_value(re.compile("storage: none"))
    press(page, "Create")
    expect(page.locator("#policy-note")).to_contain_text("The policy is stock")
    expect(page.locator("#panels")).to_contain_text("Preemptions")
    expect(page.locator("#panels")).not_to_contain_text(
        re.compile("storage|decode|path split", re.IGNORECASE)
    )
    expect(page.locator("#policy-dualpath")).to_be_hidden()

    pool = api.get("clusters/together").json()["cluster"]["colocated"]
    mixed = {"model": "qwen3-235b-a22b", "prefill": pool, "decode": pool, "colocated": pool}
    api.put("clusters/together", json={"name": "together", "cluster": mixed}).raise_for_status()
    expect(page.locator("#panels")).to_contain_text("read by colocated")
    expect(page.locator("#policy-dualpath")).to_be_visible()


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


def test_a_simulated_colocated_cluster_is_drawn_live_and_can_be_zoomed(embedded, api, visit, page):
    people = {"name": "people", "preset": "agent-32k", "agents": 40, "tool_s": 2, "slo": {"tpot_s": 1}}
    cluster = {"model": "qwen2.5-32b", "colocated": {"nodes": 1, "hardware": "hgx-h200"}, "storage": "none"}
    definition = {"name": "running", "simulated": True, "cluster": cluster, "workload": {"classes": [people]}}
    api.post("clusters", json=definition).raise_for_status()
    visit("/clusters/running")
    options = ["--server", embedded.urls[0], "--cluster", "running"]
    twin = embedded.start(
        "running", "twinpath-agent", "twin", *options, TWINPATH_TOKEN=embedded.token("agent")
    )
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
    twin.kill()
