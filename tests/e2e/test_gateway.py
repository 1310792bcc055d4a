"""Conversations through a gateway and emulated engines, with node agents and a control plane."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from threading import Event

import yaml
from playwright.sync_api import expect

from benchmarks.pools import wait_until_healthy
from benchmarks.ports import free_port, free_ports
from benchmarks.stack import eventually, http_get
from tests.gateway.talk import client_of, converse

SLOW_STORAGE = [f"--set=cluster.{role}.hardware.storage_nic_gbps=10" for role in ("prefill", "decode")]


@contextmanager
def talking(url):
    """Yields the finished conversations. None streams, so no request may fail."""
    stop, finished, numbers = Event(), [], count()

    def talk():
        client = client_of(url)
        while not stop.is_set():
            finished.append(converse(client, f"{next(numbers)} {time.time()} " + "word " * 8000, 5, False))

    with ThreadPoolExecutor() as pool:
        talkers = [pool.submit(talk) for _ in range(6)]
        try:
            yield finished
        finally:
            stop.set()
    for talker in talkers:
        talker.result()


def test_the_split_is_seen_and_steered_and_no_request_is_lost(stack, page):
    stack.environment["TWINPATH_ALERT_AFTER_S"] = "4"
    up = stack.start_web("up", "twinpath", "up", "--no-demo")
    api, token = stack.client(stack.token("operator")), stack.token("agent")
    emulate = ["twinpath-agent", "emulate", "paper-27b", "--set=cluster.decode.nodes=2", *SLOW_STORAGE]
    emulate += ["--set=cluster.decode.ep=8", "--decode-reads", "--port", (port := free_ports(3))]
    emulate += ["--store", "store", "--sysfs", "sys"]
    stack.start("most", *emulate, "--instance", "p0", "--instance", "d0", "--manifest", "m.yaml")
    doomed = stack.start("d1", *emulate, "--instance", "d1")
    wait_until_healthy(*(f"http://127.0.0.1:{port + number}" for number in range(3)))
    [cluster] = yaml.safe_load((stack.folder / "m.yaml").read_text())["clusters"]
    api.post("clusters", json=cluster).raise_for_status()
    joining = ["--server", stack.urls[0], "--cluster", "emulated"]
    for each in cluster["instances"]:
        [node], engine = each["nodes"], f"{each['name']}={each['url']}"
        host = ["--name", node, "--role", each["role"], "--sysfs", f"sys/{node}", "--nic", "storage0=storage"]
        stack.start(node, "twinpath-agent", "run", *joining, *host, "--engine", engine, TWINPATH_TOKEN=token)
    url = f"http://127.0.0.1:{(port := free_port())}"
    gateway = stack.start("gw", "twinpath-agent", "gateway", *joining, "--port", port, TWINPATH_TOKEN=token)
    wait_until_healthy(url)

    def status_once(check):
        eventually(lambda: (status := api.get("clusters/emulated/status").json())["ttft_s"] and check(status))

    def health():
        return http_get(f"{url}/health").json()

    with talking(url) as finished:
        status_once(lambda status: status["read_bytes_per_s"]["decode"] and status["mode"] == "steered")
        page.goto(stack.login_link())
        page.get_by_role("link", name="emulated").click()
        expect(page.locator("#basis")).to_have_text("emulated")
        expect(page.locator("#tiles")).to_contain_text(re.compile(r"[1-9]\d\.\d% through decode"))
        page.click("#policy-prefill-only")
        expect(page.locator("#tiles")).to_contain_text(re.compile(r"\D0\.0% through decode"))
        page.click("#policy-dualpath")
        status_once(lambda status: status["asked_bytes_per_s"]["decode"])
        page.goto("about:blank")

        for process in doomed, up:
            process.kill()
            before = len(finished)
            eventually(lambda before=before: len(finished) > before + 12)
            if process is doomed:
                eventually(lambda: "The instance d1 is down" in api.get("alerts").text)
        assert health()["out_of_service"] == 1
    assert (health()["in_flight"], health()["queued"]) == (0, 0)

    gateway.kill()
    gateway.start()
    doomed.start()
    wait_until_healthy(url)
    assert converse(client_of(url), "after a restart with no control plane")
    eventually(lambda: health()["out_of_service"] == 0)


def test_a_second_path_that_does_not_deliver_is_dropped_with_an_alert(stack):
    stack.environment["TWINPATH_ALERT_AFTER_S"] = "2"
    stack.start_web("up", "twinpath", "up", "--no-demo")
    api, port = stack.client(stack.token("operator")), free_ports(3)
    emulate = ["twinpath-agent", "emulate", "paper-27b", *SLOW_STORAGE, "--decode-reads"]
    stack.start("engines", *emulate, "--port", port, "--manifest", "m.yaml")
    wait_until_healthy(f"http://127.0.0.1:{port + 1}")
    [cluster] = yaml.safe_load((stack.folder / "m.yaml").read_text())["clusters"]
    cluster["instances"][1]["experimental_p2p_port"] += 100  # a slip in the topology
    api.post("clusters", json=cluster).raise_for_status()
    joining = ["--server", stack.urls[0], "--cluster", "emulated", "--port", port + 2]
    stack.start("gateway", "twinpath-agent", "gateway", *joining, TWINPATH_TOKEN=stack.token("agent"))
    wait_until_healthy(url := f"http://127.0.0.1:{port + 2}")
    with talking(url):
        eventually(lambda: "the second path does not deliver" in api.get("alerts").text)
    plan = api.get("clusters/emulated/plan").json()
    assert (plan["switches"]["second_path"], plan["wanted"]["second_path"]) == (False, True)
