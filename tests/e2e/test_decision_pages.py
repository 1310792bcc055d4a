"""These tests use the Advice, What-if and Planner pages in a browser, as someone who has read no manual."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.controlplane.test_starting_point import SMALL_CONFIG
from tests.support import TURNS

TWO_TURNS = f"{TURNS}a,9000,5,0,\na,9900,5,8960,1\n"


@pytest.fixture(scope="module")
def api(embedded):
    return embedded.client(embedded.token("admin"))


@pytest.fixture
def visit(embedded, page):
    page.goto(embedded.login_link())
    return lambda path: page.goto(embedded.urls[0] + path)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, label, option):
    page.get_by_role("group", name=label, exact=True).get_by_role("button").first.click()
    page.get_by_role("option", name=option, exact=True).click()


def pool_field(page, label):
    return page.get_by_role("group", name="Colocated pool").get_by_label(label, exact=True)


def test_a_form_survives_wrong_files_a_refusal_a_reload_and_a_layout_that_does_not_fit(
    api, visit, page, write
):
    visit("/whatif")
    summary = page.locator("#summary")
    expect(summary).to_contain_text("16 hgx-h200 nodes (128 GPUs)")
    for upload, name in ("#upload", "trace"), ("#config-upload", "config"):
        page.set_input_files(f"{upload} input", write("bad.csv", "a,b\n1,2\n"))
        expect(page.locator(f"#{name}-note")).to_contain_text(re.compile("Refused: .*bad.csv"))
        page.click(f"#{name}-remove")
        expect(page.locator(f"#{name}-note")).to_be_hidden()
    page.problems.clear()  # Chromium logs the refused upload.
    page.set_input_files("#upload input", write("t.csv", TWO_TURNS))
    expect(summary).to_contain_text("the 2 requests of t.csv")

    pool_field(page, "TP").fill("1")
    pool_field(page, "EP").fill("1")
    page.get_by_label("Other changes").fill("cluster.colocated.tp=2")
    press(page, "Start")
    expect(page.locator("#notice")).to_contain_text("TP of the colocated pool sets cluster.colocated.tp to 1")
    page.get_by_label("Other changes").fill("")
    page.reload()
    expect(summary).to_contain_text(re.compile("TP1 DP1 EP1.*t.csv.*does not fit"))
    press(page, "Start")
    expect(page.locator("#notice")).to_contain_text("does not fit")

    pool_field(page, "EP").fill("")
    page.get_by_label("Sweep").fill("cluster.colocated.ep=1,4")
    before = api.get("simulations").json()["count"]
    page.get_by_role("button", name="Start", exact=True).dblclick()
    expect(page.locator("#answer.bad")).to_be_visible()
    expect(page.locator("main")).to_contain_text("does not fit")
    assert api.get("simulations").json()["count"] == before + 1
    page.go_back()
    expect(pool_field(page, "TP")).to_have_value("1")
    expect(page.locator("#trace-note")).to_have_text("t.csv: 2 requests")
    page.get_by_role("link", name="Planner").click()
    page.get_by_role("link", name="What-if").click()
    expect(summary).to_contain_text(re.compile("TP4 DP1 EP4.*1,024 agents"))


def test_a_what_if_stands_beside_its_baseline_and_is_edited_and_compared_with_a_search(
    api, visit, page, write
):
    visit("/whatif")
    page.set_input_files("#config-upload input", write("config.json", json.dumps(SMALL_CONFIG)))
    page.set_input_files("#upload input", write("t.csv", TWO_TURNS))
    expect(page.locator("#summary")).to_contain_text(re.compile("1.5 billion parameters.*t.csv"))
    changes = page.get_by_label("Other changes")
    changes.press_sequentially("batch_tok")
    expect(page.locator("#suggestions")).to_contain_text("policy.batch_tokens=8192")
    changes.press("Enter")
    changes.press_sequentially("2048")
    expect(changes).to_have_value("policy.batch_tokens=2048")
    page.get_by_label("Sweep").fill("cluster.kv_dtype=bf16\ncluster.kv_dtype=fp8")
    press(page, "Start")
    expect(page.locator("#figures")).to_contain_text(re.compile("baseline.*bf16.*fp8"))
    expect(page.locator("h1")).to_contain_text(re.compile("h200-colocated on t.csv .*batch_tokens=2048"))
    expect(page.locator("#answer")).to_be_visible()
    number = page.url.rpartition("/")[2]

    page.get_by_role("link", name="Edit and run again").click()
    expect(changes).to_have_value("policy.batch_tokens=2048")
    expect(page.get_by_label("Sweep")).to_have_value("cluster.kv_dtype=bf16,fp8")
    expect(page.get_by_label("Name")).to_have_value("")
    expect(page.locator("#summary")).to_contain_text(re.compile("1.5 billion parameters.*t.csv"))

    benchmark = {"benchmark": {"input_tokens": 2000, "output_tokens": 20}, "duration_s": 5}
    cluster = {"model": "qwen3-32b", "colocated": {"nodes": 1, "hardware": "hgx-h200", "tp": 8}}
    request = {"scenario": {"cluster": cluster, "workload": benchmark}, "find_capacity": True}
    search = api.post("simulations", json=request).raise_for_status().json()["id"]
    visit(f"/runs/{search}")
    expect(page.locator("#figures")).to_be_visible()
    visit(f"/runs/compare?id={number}&id={search}")
    expect(page.locator("#figures")).to_contain_text(re.compile(f"#{number}.*#{search}"))
