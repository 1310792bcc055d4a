"""These tests add, describe and drain a cluster in a browser."""

import re
import shlex

from playwright.sync_api import expect

from tests.e2e.browsing import press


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
