"""These tests use the Advice, What-if and Planner pages in a browser, as someone who has read no manual."""

import json
import re
from zipfile import ZipFile

import pytest
from playwright.sync_api import expect

from tests.controlplane.test_starting_point import SMALL_CONFIG
from tests.e2e.phone import phone_misfits
from tests.support import TURNS, command
from twin.units import seconds

TWO_TURNS = f"{TURNS}a,9000,5,0,\na,9900,5,8960,1\n"
ADVICE_TIMEOUT_MS = 300_000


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
    page.get_by_role("dialog").get_by_role("option", name=option, exact=True).click()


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
    expect(page.locator("#summary")).to_contain_text(re.compile("1.5 billion.*the 2 requests of t.csv"))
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


def test_a_plans_fields_reach_the_planner_and_come_back_to_be_edited(api, visit, page):
    visit("/planner")
    page.get_by_label("GPU budget").fill("1")
    page.get_by_label("DRAM caches (GB a node)").fill("256 1024")
    page.locator("#offered").get_by_text("hgx-b200").click()
    page.get_by_label("Price of a GPU-hour, hgx-b200").fill("6")
    press(page, "Plan")
    expect(page.locator("#notice")).to_contain_text("GPU budget: must be at least 2")
    page.get_by_label("GPU budget").fill("64")
    press(page, "Plan")
    expect(page.locator("h1")).to_have_text("Plan for qwen3-235b-a22b, within 64 GPUs")
    route = f"simulations/{page.url.rpartition('/')[2]}"
    api.post(f"{route}/cancel").raise_for_status()
    asked = api.get(route).json()["input"]
    assert (asked["gpus"], asked["dram_cache_gb"]) == (64, [256, 1024])
    assert [(offer["hardware"]["preset"], offer["gpu_hour"]) for offer in asked["offers"]] == [
        ("hgx-b200", 6)
    ]
    page.get_by_role("link", name="Edit and run again").click()
    expect(page.get_by_label("DRAM caches (GB a node)")).to_have_value("256 1024")
    expect(page.get_by_label("Price of a GPU-hour, hgx-b200")).to_have_value("6")


def agent_turns(agents=24, turns=8):
    """Return a table of turns in which each agent's context grows, and all but its new part is cached."""
    lines = []
    for agent in range(agents):
        context = 0
        for turn in range(turns):
            prompt = context + (1500 if turn else 12_000 + 500 * agent)
            lines.append(f"agent-{agent},{prompt},{30 + agent},{context},{2 if turn else ''}")
            context = prompt + 30 + agent
    return TURNS + "\n".join(lines)


def test_a_fleet_and_a_trace_lead_to_advice_and_to_a_deployment_that_keeps_its_promise(
    api, visit, page, write, tmp_path
):
    visit("/")
    page.get_by_role("link", name="Advice").click()
    page.set_input_files("#upload input", write("turns.csv", agent_turns()))
    choose(page, "Model", "llama-3.3-70b")
    choose(page, "KV dtype", "bf16")
    choose(page, "Hardware", "hgx-h100")
    pool_field(page, "Nodes").fill("3")
    pool_field(page, "TP").fill("8")
    page.get_by_label("Demand (requests a second)").fill("2")
    page.get_by_label("Price of a GPU-hour, hgx-h100").fill("2.5")
    expect(page.locator("#summary")).to_contain_text(
        re.compile("3 hgx-h100 nodes.*192 requests of turns.csv")
    )
    press(page, "Get advice")
    expect(page.locator("h1")).to_have_text("Advice for 24 H100 serving llama-3.3-70b, on turns.csv")
    expect(page.locator("#answer")).to_be_visible(timeout=ADVICE_TIMEOUT_MS)
    advice_url = page.url
    advice = api.get(f"simulations/{advice_url.rpartition('/')[2]}").json()
    [promised] = [option for option in advice["options"] if option["name"] == advice["recommended"]]
    expect(page.locator("#answer h2")).to_have_text(advice["verdict"])
    expect(page.locator("#figures tbody").first).to_contain_text("43,800")  # 24 GPUs x 2.5 x 730 hours
    recommended = page.locator("#figures .recommended")
    assert phone_misfits(page) == []

    with page.expect_download() as download:
        recommended.get_by_role("link", name="Download the deployment").click()
    with ZipFile(download.value.path()) as files:
        files.extractall(tmp_path / "deployment")
        assert {"scenario.yaml", "manifest.yaml", "turns.csv"} <= set(files.namelist())
    run = command("twinpath", "simulate", tmp_path / "deployment/scenario.yaml", "--json")
    assert run.returncode == 0, run.stderr
    simulated = json.loads(run.stdout)["steady"]
    assert simulated["ttft_s"]["mean"] == pytest.approx(promised["ttft_s"])
    assert simulated["tpot_s"]["mean"] == pytest.approx(promised["tpot_s"])

    recommended.get_by_role("link", name="Try it in a what-if").click()
    page.get_by_label("Load (a multiple)").fill("1.5")
    press(page, "Start")
    expect(page.locator("h1")).to_contain_text("1.5 times the load")
    baseline_ttft = page.locator("#figures").get_by_role("row", name="TTFT mean").get_by_role("cell").nth(1)
    expect(baseline_ttft).to_contain_text(seconds(promised["ttft_s"]))

    page.goto(advice_url)
    recommended.get_by_role("link", name="Create a cluster").click()
    page.get_by_label("Name").fill("chosen")
    press(page, "Create")
    expect(page.get_by_role("link", name="Open chosen")).to_be_visible()
    created = api.get("clusters/chosen").json()["cluster"]
    assert created["kv_dtype"] == promised["scenario"]["cluster"]["kv_dtype"]

    page.goto(advice_url)
    page.get_by_role("link", name="Edit and run again").click()
    expect(pool_field(page, "Nodes")).to_have_value("3")
    expect(page.get_by_label("Price of a GPU-hour, hgx-h100")).to_have_value("2.5")
    press(page, "Size the cache")
    expect(page.locator("h1")).to_have_text("Cache size for llama-3.3-70b, on turns.csv")
    expect(page.locator("#answer")).to_contain_text("hit")
    assert phone_misfits(page) == []
