"""Real bytes over both paths, beside the twin's prediction. It needs root or user namespaces, and nginx.

With --short it is a test: slower links, a few seconds of each run, and no target that depends on time.
"""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from math import inf
from typing import Any

import twin
from benchmarks.common import TargetResult, finish, markdown_table
from benchmarks.network import SWITCH, Network, enter_namespace
from benchmarks.stack import Stack, eventually
from twin.specs.probe import ProbeReport

SHORT = "--short" in sys.argv
STORAGE_GBPS, SECONDS = (0.2, 3) if SHORT else (0.8, 30)
COMPUTE_GBPS, SLOWED = 10 * STORAGE_GBPS, 0.25
HOSTS = ["prefill-0", "decode-0", "decode-1"]
KEY = {"TWINPATH_PROBE_KEY": "for this run alone"}
PROMPT_TOKENS = (300, 600) if SHORT else (1000, 3000)


def scenario(decode_nodes: int) -> dict[str, Any]:
    """All that the twin is told: the links' rates, taken to be wholly usable, and the workload."""
    hardware = {"storage_nic_gbps": STORAGE_GBPS, "compute_nic_gbps": COMPUTE_GBPS, "preset": "hgx-h800"}
    side = {"nodes": 1, "hardware": hardware | {"gpus": 1, "nvlink_domain_gpus": 1}}
    cluster = {"model": "ds-27b", "prefill": side, "decode": side | {"nodes": decode_nodes, "ep": 1}}
    observed = {"prompt_tokens": [[*PROMPT_TOKENS, 1]], "output_tokens": [[1, 2, 1]], "hit_rate": 0.98}
    return {
        "cluster": cluster | {"calibration": {"preset": "generic", "storage_efficiency": 1}},
        "workload": {"observed": observed, "agents": 24},
    }


class Lab:
    def __init__(self, stack: Stack) -> None:
        stack.start_web("up", "twinpath", "up", "--no-demo")
        self.stack, self.api = stack, stack.client(stack.token("operator"))
        self.network = network = Network(stack, HOSTS, STORAGE_GBPS, COMPUTE_GBPS)
        self.api.post("clusters", json={"name": "lab", "cluster": scenario(2)["cluster"]}).raise_for_status()
        self.api.put("clusters/lab/policy", json={"preset": "adaptive"}).raise_for_status()
        self.token = {"TWINPATH_TOKEN": stack.token("agent")}
        for host in HOSTS:
            nics = ["--nic", f"storage=storage@{STORAGE_GBPS}", "--nic", f"compute=compute@{COMPUTE_GBPS}"]
            who = ["--cluster", "lab", "--name", host, "--role", host[:-2], *nics]
            network.start(
                host,
                "agent",
                "twinpath-agent",
                "run",
                "--server",
                f"http://{SWITCH}:8000",
                *who,
                **self.token,
            )
            where = ["--host", network.address(host), "--storage", network.storage_url(host)]
            network.start(
                host,
                "probe",
                "twinpath-agent",
                "probe",
                "serve",
                *where,
                "--buffer-mb",
                128,
                "--depth",
                3,
                **KEY,
            )
        eventually(
            lambda: all("A probe at" in stack.processes[f"{host}-probe"].log.read_text() for host in HOSTS)
        )
        eventually(lambda: len(self.api.get("clusters/lab/status").json()["nodes"]) == len(HOSTS))
        for nodes in 1, 2:
            (stack.folder / f"{nodes}.json").write_text(json.dumps(scenario(nodes)))

    def probe(self, decode_nodes: int, *options: object, seconds: float = SECONDS) -> ProbeReport:
        hosts = [
            f"--host={host}=http://{self.network.address(host)}:7600" for host in HOSTS[: 1 + decode_nodes]
        ]
        rest = [
            "--storage",
            self.network.storage,
            "--scratch-mb",
            64,
            "--seconds",
            seconds,
            "--json",
            *options,
        ]
        command = ["twinpath-agent", "probe", "run", f"{decode_nodes}.json", *hosts, *map(str, rest)]
        environment = self.stack.environment | KEY | self.token
        printed = subprocess.check_output(command, env=environment, cwd=self.stack.folder)
        return ProbeReport.model_validate_json(printed)

    def predicted_bytes_per_s(self, decode_nodes: int, policy: str) -> float:
        path, settings = self.stack.folder / f"{decode_nodes}.json", [f"workload.duration_s={10 * SECONDS}"]
        result = twin.simulate(twin.load_scenario(path, policy=policy, settings=settings))
        return sum(result.read_bytes.values()) / (result.jct_s or inf)

    def counted_bytes(self, since: float) -> float:
        """Received by every storage NIC, as the node agents reported it."""
        until = time.time() + 1
        eventually(lambda: self.api.get("clusters/lab/status").json()["at"] > until + 1)
        points = self.api.get("clusters/lab/telemetry", params={"since": since, "until": until}).json()[
            "points"
        ]
        return float(sum(rate or 0 for point in points for rate in point["read_bytes_per_s"].values()))

    def share_of(self, host: str) -> float:
        return float(self.api.get("clusters/lab/plan").json()["read_share"][host])


def throughputs(lab: Lab, targets: list[TargetResult]) -> list[ProbeReport]:
    since, reports, rows = time.time(), [], []
    for nodes, gain in [(2, 2.5)] if SHORT else [(1, 1.8), (2, 2.5)]:
        for policy in "prefill-only", "dualpath":
            reports.append(report := lab.probe(nodes, "--policy", policy))
            predicted = lab.predicted_bytes_per_s(nodes, policy)
            error = predicted / report.bytes_per_s - 1
            rates = (f"{rate / 1e6:.1f} MB/s" for rate in (report.bytes_per_s, predicted))
            cores = sum(host.cpu_cores for host in report.hosts.values())
            rows.append([f"1P{nodes}D", f"`{policy}`", *rates, f"{error:+.1%}", f"{cores:.2f}"])
            targets += [
                TargetResult(f"twin's error, 1P{nodes}D {policy}", f"{error:+.1%}", "10%", abs(error) <= 0.1)
            ] * (not SHORT)
        ratio = reports[-1].bytes_per_s / reports[-2].bytes_per_s
        targets += [
            TargetResult(f"dualpath's gain, 1P{nodes}D", f"{ratio:.2f}", str(gain), ratio >= gain)
        ] * (not SHORT)
    headings = ["hosts", "policy", "measured", "predicted", "error", "probes' cores"]
    print(markdown_table(headings, rows), end="\n\n")
    read = sum(host.read_bytes for report in reports for host in report.hosts.values())
    off, most = lab.counted_bytes(since) / read - 1, 0.15 if SHORT else 0.05
    targets.append(
        TargetResult(
            "agents' counters against the probe's bytes", f"{off:+.1%}", f"{most:.0%}", abs(off) <= most
        )
    )
    return reports


def steering(lab: Lab, targets: list[TargetResult]) -> ProbeReport:
    host, before_s, after_s = HOSTS[1], *((2, 8) if SHORT else (10, 30))
    with ThreadPoolExecutor() as pool:
        run = pool.submit(
            lab.probe, 2, "--cluster", "lab", "--server", lab.stack.urls[0], seconds=before_s + after_s
        )
        eventually(lambda: run.done() or "probe" in lab.api.get("clusters/lab/plan").json()["followers"])
        time.sleep(before_s)
        before, slowed_at = lab.share_of(host), time.monotonic()
        lab.network.shape(host, "storage", SLOWED * STORAGE_GBPS)
        eventually(lambda: lab.share_of(host) < 0.75 * before, after_s + 10)
        took_s, report = time.monotonic() - slowed_at, run.result()
    figure = f"in {took_s:.1f} s; its share went from {before:.0%} to {lab.share_of(host):.0%}"
    targets.append(
        TargetResult("the plan leaves a link slowed to a quarter", figure, "10 s", SHORT or took_s <= 10)
    )
    return report


def main() -> None:
    enter_namespace()
    targets: list[TargetResult] = []
    with Stack() as stack:
        lab = Lab(stack)
        reports = [*throughputs(lab, targets), steering(lab, targets)]
        left = len(list(lab.network.storage.iterdir()))
    wrong = sum(each.bad_checksums + each.retried_blocks + each.failed_loads for each in reports)
    second = [bool(each.path_bytes_per_s["decode"]) == (each.policy != "prefill-only") for each in reports]
    targets.append(
        TargetResult(
            "blocks wrong, retried or lost; files left", f"{wrong}; {left}", "none", not wrong + left
        )
    )
    targets.append(
        TargetResult("runs that used the paths that they should", str(sum(second)), "all", all(second))
    )
    finish(targets)


if __name__ == "__main__":
    main()
