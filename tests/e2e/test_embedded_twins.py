"""A simulated cluster runs by itself under `twinpath up`."""

import signal
import time
from contextlib import suppress

import psutil

from benchmarks.stack import eventually

POOLS = {"model": "qwen2.5-32b", "colocated": {"nodes": 1, "hardware": "hgx-h200"}, "storage": "none"}
SIMULATED = {"simulated": True, "cluster": POOLS, "workload": {"preset": "agent-32k", "agents": 8}}


def clusters_run_by(up):
    names = []
    for member in up.family():
        with suppress(psutil.NoSuchProcess):
            words = member.cmdline()
            if "--cluster" in words:
                names.append(words[words.index("--cluster") + 1])
    return sorted(names)


def test_a_twin_starts_with_its_cluster_outlives_a_restart_gives_way_and_stops(stack):
    up = stack.start_twinpath_up()
    api = stack.client(stack.token("admin"))

    def wait_for_a_report(name):
        since = time.time()
        eventually(lambda: (api.get(f"clusters/{name}/status").json()["at"] or 0) > since + 1)

    for name in "mine", "short-lived":
        api.post("clusters", json={"name": name} | SIMULATED).raise_for_status()
    wait_for_a_report("mine")
    assert clusters_run_by(up) == ["mine", "short-lived"]
    api.delete("clusters/short-lived").raise_for_status()
    eventually(lambda: clusters_run_by(up) == ["mine"])

    up.popen.send_signal(signal.SIGINT)
    assert up.popen.wait(60) == 0
    up.start()
    stack.wait_until_ready()
    wait_for_a_report("mine")

    own = ["twinpath-agent", "twin", "--server", stack.urls[0], "--cluster", "mine"]
    stack.start("own", *own, TWINPATH_TOKEN=stack.token("agent"))
    eventually(lambda: clusters_run_by(up) == [])
    wait_for_a_report("mine")
    assert "Traceback" not in up.log.read_text()
