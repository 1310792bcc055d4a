"""Real bytes over both paths, beside the twin's prediction. It needs root or user namespaces, and nginx.

With --short it is a test: slower links, a few seconds of each run, and no target that depends on time.
"""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any

import twin
from benchmarks.common import TargetResult, error_target, finish, markdown_table
from benchmarks.network import CONTROL_PLANE_URL, NamespaceNetwork, enter_namespace, nic_options
from benchmarks.stack import Stack, eventually
from twin.specs.probe import ProbeReport

MAX_TWIN_ERROR = 0.1
MAX_STEERING_S = 10

HOSTS = {"prefill-0": "prefill", "decode-0": "decode", "decode-1": "decode"}
ALL_DECODE_NODES = 2
PROBE_PORT = 7600
PROBE_KEY = {"TWINPATH_PROBE_KEY": "for this run alone"}
SIMULATED_RUNS = 10
"""The twin plays a load this many times as long as a probe's run."""
SLOWED_HOST = "decode-0"
SLOWED_SPEED = 0.25
STEERED_SHARE = 0.75
"""The plan has left the slowed link once that link's share of reads is under this part of what it was."""


@dataclass(frozen=True)
class ExperimentSize:
    storage_gbps: float
    run_s: float
    prompt_tokens: tuple[int, int]
    """Prompts are spread evenly between these lengths."""
    min_gains: dict[int, float]
    """For each number of decode nodes that is tried, `dualpath` must read this many times as fast."""
    max_counter_error: float
    before_slowing_s: float
    after_slowing_s: float
    judges_speed: bool

    @property
    def compute_gbps(self) -> float:
        return 10 * self.storage_gbps


FULL = ExperimentSize(
    storage_gbps=0.8,
    run_s=30,
    prompt_tokens=(1000, 3000),
    min_gains={1: 1.8, 2: 2.5},
    max_counter_error=0.05,
    before_slowing_s=10,
    after_slowing_s=30,
    judges_speed=True,
)
SHORT = ExperimentSize(
    storage_gbps=0.2,
    run_s=3,
    prompt_tokens=(300, 600),
    min_gains={2: 2.5},
    max_counter_error=0.15,
    before_slowing_s=2,
    after_slowing_s=8,
    judges_speed=False,
)


def scenario_data(size: ExperimentSize, decode_nodes: int) -> dict[str, Any]:
    """Return all that the twin is told: the links' rates, taken to be wholly usable, and the workload."""
    hardware = {
        "preset": "hgx-h800",
        "gpus": 1,
        "nvlink_domain_gpus": 1,
        "storage_nic_gbps": size.storage_gbps,
        "compute_nic_gbps": size.compute_gbps,
    }
    cluster = {
        "model": "ds-27b",
        "prefill": {"nodes": 1, "hardware": hardware},
        "decode": {"nodes": decode_nodes, "hardware": hardware, "ep": 1},
        "calibration": {"preset": "generic", "storage_efficiency": 1},
    }
    observed = {"prompt_tokens": [[*size.prompt_tokens, 1]], "output_tokens": [[1, 2, 1]], "hit_rate": 0.98}
    return {"cluster": cluster, "workload": {"observed": observed, "agents": 24}}


class ProbeTestbed:
    """A control plane, and hosts on shaped links that each run a node agent and a probe."""

    def __init__(self, stack: Stack, size: ExperimentSize) -> None:
        stack.start_twinpath_up()
        self.stack = stack
        self.size = size
        self.network = NamespaceNetwork(stack, list(HOSTS), size.storage_gbps, size.compute_gbps)
        self.reports: list[ProbeReport] = []
        self._api = stack.client(stack.token("operator"))
        self._agent_token = {"TWINPATH_TOKEN": stack.token("agent")}
        cluster = scenario_data(size, ALL_DECODE_NODES)["cluster"]
        self._api.post("clusters", json={"name": "lab", "cluster": cluster}).raise_for_status()
        self._api.put("clusters/lab/policy", json={"preset": "adaptive"}).raise_for_status()
        for host, role in HOSTS.items():
            self._start_agent(host, role)
            self._start_probe(host)
        eventually(lambda: all(self._probe_is_listening(host) for host in HOSTS))
        eventually(lambda: len(self.get("status")["nodes"]) == len(HOSTS))

    def get(self, route: str, **params: float) -> Any:
        return self._api.get(f"clusters/lab/{route}", params=params).json()

    def run_probe(self, decode_nodes: int, seconds: float, *options: str) -> ProbeReport:
        """Run the probes of the prefill host and of that many decode hosts, and add to `reports`."""
        command: list[object] = ["twinpath-agent", "probe", "run", self._write_scenario(decode_nodes)]
        for host in list(HOSTS)[: 1 + decode_nodes]:
            command += ["--host", f"{host}=http://{self.network.address(host)}:{PROBE_PORT}"]
        command += ["--storage", self.network.storage, "--scratch-mb", 64]
        command += ["--seconds", seconds, "--json", *options]
        environment = self.stack.environment | PROBE_KEY | self._agent_token
        printed = subprocess.check_output(list(map(str, command)), env=environment, cwd=self.stack.folder)
        report = ProbeReport.model_validate_json(printed)
        self.reports.append(report)
        return report

    def predicted_bytes_per_s(self, decode_nodes: int, policy: str) -> float:
        settings = [f"workload.duration_s={SIMULATED_RUNS * self.size.run_s}"]
        scenario = twin.load_scenario(self._write_scenario(decode_nodes), policy=policy, settings=settings)
        result = twin.simulate(scenario)
        return sum(result.read_bytes.values()) / (result.jct_s or inf)

    def counted_bytes(self, since: float) -> float:
        """Return the bytes that every storage NIC has received, as the node agents reported them."""
        until = time.time() + 1
        eventually(lambda: self.get("status")["at"] > until + 1)
        points = self.get("telemetry", since=since, until=until)["points"]
        return float(sum(rate or 0 for point in points for rate in point["read_bytes_per_s"].values()))

    def read_share_of(self, host: str) -> float:
        return float(self.get("plan")["read_share"][host])

    def _write_scenario(self, decode_nodes: int) -> Path:
        path = self.stack.folder / f"1p{decode_nodes}d.json"
        path.write_text(json.dumps(scenario_data(self.size, decode_nodes)))
        return path

    def _start_agent(self, host: str, role: str) -> None:
        command = ["twinpath-agent", "run", "--server", CONTROL_PLANE_URL]
        command += ["--cluster", "lab", "--name", host, "--role", role]
        command += nic_options(self.size.storage_gbps, self.size.compute_gbps)
        self.network.start(host, "agent", *command, **self._agent_token)

    def _start_probe(self, host: str) -> None:
        command = ["twinpath-agent", "probe", "serve", "--buffer-mb", "128", "--depth", "3"]
        command += ["--host", self.network.address(host), "--storage", self.network.storage_url(host)]
        self.network.start(host, "probe", *command, **PROBE_KEY)

    def _probe_is_listening(self, host: str) -> bool:
        return "A probe at" in self.stack.processes[f"{host}-probe"].log.read_text()


def throughput_targets(testbed: ProbeTestbed) -> list[TargetResult]:
    """Run both policies on each number of decode nodes, and print each rate beside the twin's."""
    targets = []
    rows = []
    for decode_nodes, min_gain in testbed.size.min_gains.items():
        layout = f"1P{decode_nodes}D"
        rates = {}
        for policy in "prefill-only", "dualpath":
            report = testbed.run_probe(decode_nodes, testbed.size.run_s, "--policy", policy)
            rates[policy] = report.bytes_per_s
            predicted = testbed.predicted_bytes_per_s(decode_nodes, policy)
            error = predicted / report.bytes_per_s - 1
            cores = sum(host.cpu_cores for host in report.hosts.values())
            rate_cells = [f"{report.bytes_per_s / 1e6:.1f} MB/s", f"{predicted / 1e6:.1f} MB/s"]
            rows.append([layout, f"`{policy}`", *rate_cells, f"{error:+.1%}", f"{cores:.2f}"])
            targets.append(error_target(f"twin's error, {layout} {policy}", error, MAX_TWIN_ERROR))
        gain = rates["dualpath"] / rates["prefill-only"]
        name = f"dualpath's gain, {layout}"
        targets.append(TargetResult(name, f"{gain:.2f}", str(min_gain), met=gain >= min_gain))
    headings = ["hosts", "policy", "measured", "predicted", "error", "probes' cores"]
    print(markdown_table(headings, rows), end="\n\n")
    return targets


def counters_target(testbed: ProbeTestbed, since: float) -> TargetResult:
    read_bytes = sum(host.read_bytes for report in testbed.reports for host in report.hosts.values())
    error = testbed.counted_bytes(since) / read_bytes - 1
    return error_target("agents' counters against the probe's bytes", error, testbed.size.max_counter_error)


def steering_target(testbed: ProbeTestbed) -> TargetResult:
    """Slow one host's link in the middle of a run, and time how soon the plan moves reads away from it."""
    size = testbed.size
    run_s = size.before_slowing_s + size.after_slowing_s
    follow_plans = ["--cluster", "lab", "--server", testbed.stack.urls[0]]
    with ThreadPoolExecutor() as threads:
        run = threads.submit(testbed.run_probe, ALL_DECODE_NODES, run_s, *follow_plans)
        eventually(lambda: run.done() or "probe" in testbed.get("plan")["followers"])
        time.sleep(size.before_slowing_s)
        share_before = testbed.read_share_of(SLOWED_HOST)
        slowed_at = time.monotonic()
        testbed.network.shape(SLOWED_HOST, "storage", SLOWED_SPEED * size.storage_gbps)
        eventually(
            lambda: testbed.read_share_of(SLOWED_HOST) < STEERED_SHARE * share_before,
            within_s=size.after_slowing_s + MAX_STEERING_S,
        )
        took_s = time.monotonic() - slowed_at
        run.result()
    share_after = testbed.read_share_of(SLOWED_HOST)
    return TargetResult(
        "the plan leaves a link slowed to a quarter",
        f"in {took_s:.1f} s; its share went from {share_before:.0%} to {share_after:.0%}",
        f"{MAX_STEERING_S} s",
        met=took_s <= MAX_STEERING_S or not size.judges_speed,
    )


def integrity_target(testbed: ProbeTestbed) -> TargetResult:
    faults = 0
    for report in testbed.reports:
        faults += report.bad_checksums + report.retried_blocks + report.failed_loads
    files_left = len(list(testbed.network.storage.iterdir()))
    name = "blocks wrong, retried or lost; files left"
    return TargetResult(name, f"{faults}; {files_left}", "none", met=faults == 0 and files_left == 0)


def paths_used_target(reports: list[ProbeReport]) -> TargetResult:
    right_runs = 0
    for report in reports:
        used_decode = bool(report.path_bytes_per_s["decode"])
        should_use_decode = report.policy != "prefill-only"
        if used_decode == should_use_decode:
            right_runs += 1
    name = "runs that used the paths that they should"
    return TargetResult(name, str(right_runs), "all", met=right_runs == len(reports))


def main() -> None:
    enter_namespace()
    size = SHORT if "--short" in sys.argv else FULL
    with Stack() as stack:
        testbed = ProbeTestbed(stack, size)
        started_at = time.time()
        speed_targets = throughput_targets(testbed)
        targets = speed_targets if size.judges_speed else []
        targets.append(counters_target(testbed, since=started_at))
        targets.append(steering_target(testbed))
        targets.append(integrity_target(testbed))
        targets.append(paths_used_target(testbed.reports))
    finish(targets)


if __name__ == "__main__":
    main()
