"""Real agents on this machine. A loopback interface that nothing else uses stands for a storage NIC."""

import os
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from playwright.sync_api import expect

from agents.link.spool import Spool
from benchmarks.stack import eventually
from tests.exporters import prometheus, vllm
from tests.support import Namespace, lacks, program
from twin.specs.sample import NicSample, NodeSample, Sample

SENT_BYTES = 2 * 10**9
SEND_OVER_LOOPBACK = f"""
import socket, threading
listener = socket.create_server(("127.0.0.1", 0))
sender = socket.create_connection(listener.getsockname())
receiver, _ = listener.accept()

def send():
    with sender:
        for _ in range({SENT_BYTES // 10**6}):
            sender.sendall(bytes(10**6))

threading.Thread(target=send).start()
while receiver.recv(2**20):
    pass
"""


def node_exporter_text(sysfs):
    received = int((sysfs / "class/net/lo/statistics/rx_bytes").read_text())
    return f'node_network_receive_bytes_total{{device="lo"}} {received}\n'


def points(api, cluster):
    found = api.get(f"clusters/{cluster}/telemetry").json().get("points", [])
    return [point for point in found if point["read_bytes_per_s"]["prefill"] is not None]


def test_a_node_agent_and_a_prometheus_each_count_real_traffic(embedded, page, exporter, tmp_path):
    host = Namespace(embedded)
    failures = []
    engine = exporter(vllm(waiting=3))
    node = exporter(lambda: failures.pop() if failures else node_exporter_text(host.sysfs))
    targets = {each.address: {"role": "prefill", "node": "gpu-1"} for each in (engine, node)}
    api, common = embedded.client(embedded.token("viewer")), ["--server", embedded.urls[0]]
    with prometheus(tmp_path, targets) as url:
        sources = {
            "hosts": [
                "run",
                "--role",
                "prefill",
                "--name",
                "gpu-1",
                "--engine",
                engine.url,
                "--sysfs",
                host.sysfs,
            ],
            "scraped": ["prometheus", url, "--step", 1, "--backfill", 0],
        }
        for cluster, arguments in sources.items():
            options = [*common, "--cluster", cluster, "--nic", "lo=storage@100"]
            token = embedded.token("agent")
            embedded.start(cluster, "twinpath-agent", *arguments, *options, TWINPATH_TOKEN=token)
        eventually(lambda: all(len(points(api, cluster)) > 2 for cluster in sources))
        failures.append("The next scrape is lost.")
        assert host.start("sender", sys.executable, "-c", SEND_OVER_LOOPBACK).popen.wait() == 0
        ended = time.time()
        eventually(lambda: all(points(api, cluster)[-1]["at"] > ended + 4 for cluster in sources))

        for cluster in sources:
            counted = sum(point["read_bytes_per_s"]["prefill"] for point in points(api, cluster))
            print(f"{cluster} counted {counted / SENT_BYTES:.2%} of what was sent")
            assert counted == pytest.approx(SENT_BYTES, rel=0.05)

        page.goto(embedded.login_link())
        for cluster in sources:
            page.get_by_role("link", name="Fleet").click()
            page.get_by_role("link", name=cluster).click()
            expect(page.locator("h1")).to_have_text(cluster)
            expect(page.locator("#basis")).to_have_text("measured")
            expect(page.locator("#mode")).to_have_text("observed")
            expect(page.locator("#policy-note")).to_contain_text("this is advice")
            page.get_by_role("link", name="Topology").click()
            expect(page.locator("#nodes")).to_contain_text("gpu-1")
            expect(page.locator("#instances")).to_contain_text("ready")

    embedded.processes["hosts"].kill()
    page.goto(f"{embedded.urls[0]}/clusters/hosts/topology")
    expect(page.locator("#nodes")).to_contain_text("stale")


def test_what_was_spooled_while_the_control_plane_was_away_arrives_once(stack):
    up = stack.start_web("up", "twinpath", "up", "--no-demo")
    api, token = stack.client(stack.token("viewer")), stack.token("agent")
    options = ["--server", stack.urls[0], "--cluster", "c", "--role", "prefill", "--nic", "lo=storage@100"]
    agent = stack.start("agent", "twinpath-agent", "run", *options, TWINPATH_TOKEN=token)
    eventually(lambda: points(api, "c"))

    up.kill()
    eventually(lambda: "spooling" in agent.log.read_text())
    time.sleep(3)
    up.start()
    stack.wait_until_ready()
    back = time.time()

    eventually(lambda: points(api, "c")[-1]["at"] > back)
    seconds = [point["at"] for point in points(api, "c")]
    assert seconds == list(range(seconds[0], seconds[-1] + 1))
    assert {point["nodes_reporting"]["prefill"] for point in points(api, "c")} == {1}


SPOOLED_SAMPLES = 150
PAGE = 4096


def spool_of_an_outage(path):
    """Return a spool's bytes. Each of its samples adds one byte to the history."""
    nic = NicSample(name="spooled", role="storage", up=True, rx_bytes_per_s=1)
    nodes = [NodeSample(name="gpu-1", role="prefill", nics=[nic])]
    began_at = time.time() - SPOOLED_SAMPLES - 10
    with closing(Spool(path)) as spool:
        for second in range(1, SPOOLED_SAMPLES + 1):
            spool.add(
                Sample(boot_id="old", sequence=second, taken_at=began_at + second, interval_s=1, nodes=nodes)
            )
    return path.read_bytes()


def test_an_agent_reports_whatever_has_befallen_its_spool(embedded, tmp_path):
    whole = spool_of_an_outage(tmp_path / "whole")
    (tmp_path / "sys").mkdir()
    disk = tmp_path / "disk"
    disk.mkdir()
    unshare = [program("unshare"), "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    if subprocess.run([*unshare, "true"]).returncode:
        lacks("mount namespaces")
    api = embedded.client(embedded.token("admin"))

    def start(cluster, spool, *wrapper):
        token = api.post("tokens", json={"name": cluster, "role": "agent"}).json()["token"]
        options = ["--cluster", cluster, "--name", "now", "--sysfs", tmp_path / "sys", "--spool", spool]
        command = [*wrapper, "twinpath-agent", "run", "--server", embedded.urls[0], *options]
        return embedded.start(cluster, *command, TWINPATH_TOKEN=token)

    def on_a_small_disk(cluster, then):
        """The disk is a tmpfs that only this agent sees."""
        prepare = f"mount -t tmpfs -o size=1m none {disk} && cd {disk} && cp ../whole spool && {then}"
        return start(cluster, "spool", *unshare, "sh", "-c", f'{prepare}; exec "$@"', "sh")

    (tmp_path / "cut").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "zeroed").write_bytes(whole[:PAGE] + bytes(PAGE) + whole[2 * PAGE :])
    agents = {
        "cut": start("cut", tmp_path / "cut"),
        "zeroed": start("zeroed", tmp_path / "zeroed"),
        "full": on_a_small_disk("full", "cat /dev/zero > filler"),
        "frozen": on_a_small_disk("frozen", "mount -o remount,ro $PWD"),
    }
    for cluster, agent in agents.items():
        least = SPOOLED_SAMPLES // 3 if cluster == "cut" else SPOOLED_SAMPLES
        eventually(partial(has_reported, api, cluster, least))
        cause = "is damaged" if cluster in ("cut", "zeroed") else "cannot be written"
        assert agent.log.read_text().count(cause) == 1

    Path(f"/proc/{agents['full'].popen.pid}/cwd/filler").unlink()
    for agent in agents.values():
        agent.popen.terminate()
    for agent in agents.values():
        assert agent.popen.wait(60) == 0
    assert "can be written again" in agents["full"].log.read_text()


def has_reported(api, cluster, spooled_samples):
    """Say whether the agent's host is live, and history has at least so many of its spooled samples."""
    nodes = api.get(f"clusters/{cluster}/inventory").json().get("nodes", [])
    if "now" not in [node["name"] for node in nodes]:
        return False
    found = points(api, cluster)
    return sum(point["read_bytes_per_s"]["prefill"] for point in found) >= spooled_samples
