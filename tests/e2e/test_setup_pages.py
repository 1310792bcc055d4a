"""These tests add, describe and drain a cluster in a browser."""

import json
import re
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from threading import Event

from playwright.sync_api import expect

from benchmarks.stack import eventually
from tests.e2e.browsing import press
from tests.e2e.wire import agent_socket, answer

POOLS = {
    "model": "qwen2.5-32b",
    "colocated": {"nodes": 2, "hardware": "hgx-h200", "tp": 8},
    "storage": "none",
}
ROCE_NICS = [
    {"name": "mlx5_0/1", "role": "compute", "speed_bytes_per_s": 5e10},
    {"name": "ens7np0", "part_of": "mlx5_0/1"},
    {"name": "eth0"},
]


@contextmanager
def reporting(stack, api, cluster, name, kind="node"):
    """Report as a host's agent, or as a gateway, for as long as the block runs."""
    token = api.post("tokens", json={"name": f"{cluster}-{name}", "role": "agent"}).json()["token"]
    nodes = [{"name": name, "nics": ROCE_NICS}] if kind == "node" else []
    done = Event()

    def run():
        with agent_socket(stack, token, cluster, source=name, kind=kind, follows_plans=not nodes) as socket:
            for sequence in count(1):
                sample = {"boot_id": "boot", "sequence": sequence, "taken_at": time.time(), "interval_s": 0.5}
                socket.send(json.dumps({"type": "samples", "samples": [sample | {"nodes": nodes}]}))
                while answer(socket)["type"] != "stored":
                    pass
                if done.wait(0.5):
                    return

    with ThreadPoolExecutor() as pool:
        agent = pool.submit(run)
        try:
            yield
        finally:
            done.set()
        agent.result()


def choose(page, dropdown, option):
    page.click(dropdown)
    page.get_by_role("option", name=option).first.click()


def edit_description(page, old, new):
    text = page.input_value("#description")
    assert old in text
    page.fill("#description", text.replace(old, new))


def test_a_new_cluster_shows_the_agent_whose_command_it_gave_and_adopts_its_host(embedded, api, visit, page):
    visit("/new")
    page.fill("#new-name", "no spaces")
    press(page, "Create")
    expect(page.locator("#notice")).to_contain_text("Refused: name")
    page.fill("#new-name", "fresh")
    choose(page, "#new-model", "qwen3-32b")
    press(page, "Create")
    press(page, "Fill in a new token")
    expect(page.locator("#agent-setup pre")).not_to_contain_text("...")
    given = shlex.split(page.locator("#agent-setup pre").inner_text())
    embedded.start("fresh", "env", *given, "--name", "gpu-7")
    expect(page.locator("#diagnosis")).not_to_contain_text("No agent is reporting")
    expect(page.locator("#found")).to_contain_text("the host gpu-7")
    press(page, "Adopt")
    expect(page.locator("#notice")).to_contain_text("The description now has the host gpu-7")
    stored = api.get("clusters/fresh").json()
    assert [node["name"] for node in stored["nodes"]] == ["gpu-7"]
    assert stored["cluster"]["model"] == {"preset": "qwen3-32b"}
    expect(page.locator("#predictions-pause")).to_be_attached()  # The page has become a declared cluster's.
    page.get_by_role("link", name="Topology").click()
    expect(page.locator("#description")).not_to_have_value(re.compile("null"))
    page.get_by_role("link", name="gpu-7").first.click()
    expect(page.locator("main")).to_contain_text("ethernet")
    embedded.processes["fresh"].kill()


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


def test_typed_yaml_outlasts_the_forms_choices_and_a_simulated_cluster_starts(api, visit, page):
    visit("/new")
    page.fill("#new-name", "typed")
    page.fill("#new-yaml", "slo: {ttft_s: 7}")
    choose(page, "#new-kind", "Simulated")
    expect(page.locator("#new-next-steps")).to_contain_text("simulates ds-27b")
    page.fill("#new-agents", "4")
    choose(page, "#new-preset", "paper-660b")
    expect(page.locator("#new-kept")).to_contain_text("What you typed is kept")
    expect(page.locator("#new-yaml")).to_have_value("slo: {ttft_s: 7}")
    press(page, "Create")
    expect(page.locator("#notice")).to_contain_text("created, with the model ds-27b")
    expect(page.locator("#mode")).to_have_text("steered")
    expect(page.get_by_text("No twin is running")).to_be_hidden()
    stored = api.get("clusters/typed").json()
    assert (stored["slo"]["ttft_s"], stored["workload"]["agents"]) == (7, 4)
    page.get_by_role("link", name="Topology").click()
    press(page, "Delete the cluster")
    expect(page.locator("h1")).to_have_text("Fleet")


def test_open_pages_follow_agents_that_come_and_go_and_forget_them(embedded, api, visit, page):
    api.post("clusters", json={"name": "live", "cluster": POOLS}).raise_for_status()
    with reporting(embedded, api, "live", "colocated-0"):
        visit("/clusters/live/topology")
        expect(page.locator("#differences")).to_contain_text("colocated-1: declared, but no agent reports it")
        with reporting(embedded, api, "live", "colocated-1"):
            expect(page.locator("#differences")).not_to_contain_text("no agent reports it")
            page.get_by_role("link", name="colocated-1").click()
            expect(page.locator("#node-title")).to_contain_text("Nothing follows")
            with reporting(embedded, api, "live", "gw", "gateway"), reporting(embedded, api, "live", "spare"):
                expect(page.locator("#mode")).to_have_text("steered")
                expect(page.locator("#node-title")).not_to_contain_text("Nothing follows")
                eventually(lambda: api.post("clusters/live/nodes/spare/drain").is_success)
        expect(page.locator("#mode")).to_have_text("observed")
        expect(page.locator("#node-title")).to_contain_text("Nothing follows")
        expect(page.locator("#node-drains")).to_contain_text("its node is not reporting")
        press(page, "Forget colocated-1")
        expect(page.locator("#notice")).to_contain_text("is still in the description")
        press(page, "Remove from the description")
        press(page, "Forget gw")
        expect(page.locator("#notice")).to_contain_text("The agent gw is forgotten")
        press(page, "Forget spare")
        expect(page.locator("#silent")).to_be_empty()
        expect(page.locator("#nodes a")).to_have_text([re.compile("colocated-0")])


def test_an_old_tab_loses_no_edit_and_acts_on_no_other_cluster(api, visit, page):
    definition = {"name": "edited", "cluster": POOLS}
    api.post("clusters", json=definition).raise_for_status()
    visit("/clusters/edited/topology")
    edit_description(page, "ttft_s: 4", "ttft_s: 2")
    api.put("clusters/edited", json=definition | {"slo": {"ttft_s": 9, "tpot_s": 1}}).raise_for_status()
    press(page, "Save")
    expect(page.locator("#notice")).to_contain_text("someone changed slo.ttft_s to 9")
    press(page, "Save")
    expect(page.locator("#notice")).to_contain_text("The description is saved")
    assert api.get("clusters/edited").json()["slo"] == {"ttft_s": 2, "tpot_s": 1, "statistic": "mean"}

    edit_description(page, "ttft_s: 2", "ttft_s: 3")
    # A routed request waits for this test's next call of the browser, so the page never sees the name free.
    page.route("**/_dash-update-component", lambda route: route.continue_())
    with page.expect_response(lambda response: "cluster-clock" in (response.request.post_data or "")):
        pass  # A poll that was already under way has now been answered.
    api.delete("clusters/edited").raise_for_status()
    api.post("clusters", json=definition).raise_for_status()
    press(page, "Save")
    expect(page.locator("#notice")).to_contain_text("deleted and made again")
    expect(page.locator("#cluster-warning")).to_contain_text("deleted and made again")
    assert api.get("clusters/edited").json()["slo"]["ttft_s"] == 4
    with page.expect_response(lambda response: "delete-cluster" in (response.request.post_data or "")):
        press(page, "Delete the cluster")
    assert api.get("clusters/edited").is_success

    visit("/clusters/edited/nodes/colocated-0")
    expect(page.locator("#basis")).to_have_text("measured")
    api.patch("clusters/edited/instances/c0", json={"emulated": True}).raise_for_status()
    expect(page.locator("#basis")).to_have_text("emulated")
    api.delete("clusters/edited").raise_for_status()
    expect(page.locator("main")).to_contain_text("The cluster edited was deleted")
    expect(page.locator("main button")).to_have_count(0)


def test_the_fabric_is_edited_and_checked_against_its_own_values(embedded, api, visit, page, tmp_path):
    with reporting(embedded, api, "roce", "gpu-1"):
        eventually(lambda: api.get("clusters/roce/status").json().get("nodes"))
    visit("/clusters/roce/fabric")
    expect(page.locator("#roce")).to_contain_text("mlnx_qos -i ens7np0 --trust dscp")
    page.get_by_label("Interfaces").fill("p5p1")
    expect(page.locator("#roce")).to_contain_text("mlnx_qos -i p5p1 --trust dscp")
    settings = page.locator("#infiniband pre").first
    files = {"stale": settings.inner_text()}

    page.get_by_label("vlarb_low").fill("2:32")
    page.get_by_label("kv_dscp").fill("10")
    theirs = {"preset": "adaptive", "alpha_s": 7, "high_limit": 9, "kv_dscp": 12}
    api.put("clusters/roce/policy", json=theirs).raise_for_status()
    page.evaluate("dash_clientside.set_props('fabric-clock', {interval: 500})")
    expect(page.locator("#switch-high_limit")).to_have_value("9")
    expect(page.locator("#fabric-values")).to_have_text(
        "While you were editing, someone changed kv_dscp to 12."
    )
    expect(page.locator("#switch-kv_dscp")).to_have_value("10")
    press(page, "Save")
    expect(page.locator("#notice")).to_contain_text("someone changed kv_dscp to 12")
    press(page, "Save")
    expect(settings).to_contain_text("qos_vlarb_low 2:32")
    assert api.get("clusters/roce/policy").json() == theirs | {"vlarb_low": "2:32", "kv_dscp": 10}
    files["right"] = settings.inner_text()

    token = api.headers["Authorization"].removeprefix("Bearer ")
    for place, name, status in (
        ("check-command", "right", 0),
        ("check-command", "stale", 1),
        ("offline-check", "right", 0),
    ):
        (tmp_path / name).write_text(files[name])
        *words, _path = shlex.split(page.locator(f"#{place} pre").text_content())
        check = embedded.start("check", *words, tmp_path / name, TWINPATH_TOKEN=token)
        assert check.popen.wait(60) == status, check.log.read_text()
