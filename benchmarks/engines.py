"""DualPath on real vLLM engines, in network namespaces whose storage links are the limit.

It needs `make engines`, nginx, and root or user namespaces, and takes about 20 minutes.
"""

import asyncio
import json
import sys
import time
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.common import TargetResult, finish, markdown_table
from benchmarks.network import SWITCH, Network, enter_namespace
from benchmarks.pools import wait_until_healthy
from benchmarks.ports import free_port
from benchmarks.real import transfer
from benchmarks.real.cluster import BLOCK_TOKENS, USABLE_BUFFER, SteeredCluster, definition_of
from benchmarks.real.engine import Engine, connector_option, is_built
from benchmarks.real.traffic import APPEND_TOKENS, CONTEXT_TOKENS, Agents, workload_of
from benchmarks.stack import Stack
from twin.analysis.observation import ServingMetrics, predict
from twin.specs.definition import ClusterDefinition
from twin.specs.roles import Role
from twin.specs.scenario import Scenario

MODEL = "larger"
HOSTS: dict[str, Role] = {"p0": "prefill", "d0": "decode", "d1": "decode"}
STORAGE_GBPS = 0.1
COMPUTE_GBPS = 10
AGENTS = 32
FEW_AGENTS = 10
THINK_S = 8
SETTLE_S = 35
MEASURE_S = 100
CALIBRATE_S = 120
IDLE_S = 10
CONVERSATION_GB = CONTEXT_TOKENS // BLOCK_TOKENS * (2**20 + 4096) / 1e9
USABLE_BUFFER_GB = AGENTS / 2 * CONVERSATION_GB
BUFFER_GB = USABLE_BUFFER_GB / USABLE_BUFFER
KEY = {"TWINPATH_CONNECTOR_KEY": "for this run alone"}


class Case(NamedTuple):
    decode_engines: int
    policy: str
    agents: int = AGENTS

    def __str__(self) -> str:
        return f"1P{self.decode_engines}D, `{self.policy}`, {self.agents} agents"


class Measured(NamedTuple):
    turns_per_s: float
    ttft_s: float
    hit_rate: float

    def cells(self) -> list[str]:
        return [f"{self.turns_per_s:.2f}", f"{self.ttft_s:.2f} s", f"{self.hit_rate:.0%}"]


CALIBRATED_ON = Case(1, "dualpath")


async def measure(agents: Agents, seconds: float = MEASURE_S) -> Measured:
    await asyncio.sleep(SETTLE_S)
    agents.turns.clear()
    await asyncio.sleep(seconds)
    turns = agents.turns
    hit_rate = fmean(turn.cached_tokens for turn in turns) / (CONTEXT_TOKENS + APPEND_TOKENS)
    return Measured(len(turns) / seconds, fmean(turn.ttft_s for turn in turns), hit_rate)


class Lab:
    def __init__(self, stack: Stack) -> None:
        stack.start_web("up", "twinpath", "up", "--no-demo")
        self.stack = stack
        self.network = Network(stack, list(HOSTS), COMPUTE_GBPS, COMPUTE_GBPS)
        self.agents = Agents(AGENTS, THINK_S)
        self.measured: dict[Case, Measured] = {}
        self.predicted: dict[Case, ServingMetrics] = {}
        self._calibration: dict[str, Any] = {}
        self._policies: dict[Case, dict[str, Any]] = {}

    def start_engines(self, with_connector: bool) -> dict[str, Engine]:
        """With the connector there is no prefix cache in HBM, as in the paper, so every turn needs its KV."""
        engines = {}
        for host, role in HOSTS.items():
            address = self.network.address(host)
            store = self.network.storage_url(host)
            connector = connector_option(role, store, host=address, buffer_gb=BUFFER_GB, depth=4)
            options = [*connector, "--no-enable-prefix-caching"] if with_connector else []
            engines[host] = Engine(partial(self.network.start, host), host, MODEL, options, address, KEY)
        for engine in engines.values():
            engine.wait_until_ready()
        return engines

    def definition(self, engines: dict[str, Engine], decode_engines: int) -> ClusterDefinition:
        prefill, *decodes = engines.values()
        sides: dict[Role, list[Engine]] = {"prefill": [prefill], "decode": decodes[:decode_engines]}
        definition = definition_of("lab", MODEL, sides, STORAGE_GBPS, COMPUTE_GBPS, USABLE_BUFFER_GB)
        return definition.model_copy(update={"workload": workload_of(AGENTS, THINK_S)})

    async def run_policies(self, engines: dict[str, Engine]) -> None:
        cluster = SteeredCluster(self.stack, self.definition(engines, 1), free_port())
        for host in "p0", "d0":
            self._start_agent(cluster, engines[host])
        cluster.set_policy(CALIBRATED_ON.policy)
        await self.agents.warm_up(cluster.url)
        for host in HOSTS:
            self.network.shape(host, "storage", STORAGE_GBPS)

        async with self.agents.working(cluster.url):
            await self._run(cluster, CALIBRATED_ON, CALIBRATE_S)
            calibrating = asyncio.create_task(asyncio.to_thread(self._calibrate))
            await self._run(cluster, Case(1, "prefill-only"))
            await calibrating
            await self._run(cluster, Case(1, "adaptive"))
        async with self.agents.working(cluster.url, FEW_AGENTS):
            await self._run(cluster, Case(1, "dualpath", FEW_AGENTS))
        cluster.declare(self.definition(engines, 2))
        self._start_agent(cluster, engines["d1"])
        async with self.agents.working(cluster.url):
            await self._run(cluster, Case(2, "dualpath"))
            await self._run(cluster, Case(2, "prefill-only"))
        for name in "lab-gateway", *(f"{host}-agent" for host in HOSTS):
            self.stack.processes[name].kill()

    def predict_all(self, engines: dict[str, Engine]) -> None:
        for case, switches in self._policies.items():
            cluster = self.definition(engines, case.decode_engines).model_dump()["cluster"]
            scenario = {
                "cluster": cluster | {"calibration": self._calibration},
                "policy": switches,
                "workload": workload_of(case.agents, THINK_S).model_copy(update={"duration_s": 3000}),
            }
            self.predicted[case], _ = predict(Scenario.model_validate(scenario))

    async def run_router(self, engines: list[Engine]) -> Measured:
        """Run the same traffic on engines with no connector, each conversation keeping to one of them."""
        port = free_port()
        options: list[object] = ["--host", "127.0.0.1", "--port", port, "--log-level", "error"]
        options += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
        options += ["--policy", "consistent_hash", "--worker-urls", *(engine.url for engine in engines)]
        router = self.stack.start("router", "python", "-m", "vllm_router.launch_router", *options)
        url = f"http://127.0.0.1:{port}"
        wait_until_healthy(url)
        await self.agents.warm_up(url)
        async with self.agents.working(url):
            measured = await measure(self.agents)
        router.kill()
        return measured

    async def _run(self, cluster: SteeredCluster, case: Case, seconds: float = MEASURE_S) -> None:
        await asyncio.to_thread(cluster.set_policy, case.policy)
        self.measured[case] = await measure(self.agents, seconds)
        self._policies[case] = cluster.get("scenario")["scenario"]["policy"]
        print(case, *self.measured[case].cells(), file=sys.stderr, flush=True)

    def _calibrate(self) -> None:
        printed = self.stack.output("calibrate", "--cluster", "lab", "--hours", CALIBRATE_S / 3600, "--json")
        self._calibration = json.loads(printed)["calibration"]

    def _start_agent(self, cluster: SteeredCluster, engine: Engine) -> None:
        nics = ["--nic", f"storage=storage@{STORAGE_GBPS}", "--nic", f"compute=compute@{COMPUTE_GBPS}"]
        command = cluster.agent_command(f"http://{SWITCH}:8000", engine, HOSTS[engine.name])
        self.network.start(engine.name, "agent", *command, *nics, **cluster.agent_environment)


def idle_cores(engine: Engine) -> float:
    def cpu_s() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in engine.process.family())

    before = cpu_s()
    time.sleep(IDLE_S)
    return (cpu_s() - before) / IDLE_S


def gain_targets(measured: dict[Case, Measured]) -> list[TargetResult]:
    targets = []
    for decode_engines, policy, baseline, goal in [
        (1, "dualpath", "prefill-only", 1.7),
        (2, "dualpath", "prefill-only", 2.3),
        (1, "adaptive", "dualpath", 1.3),
    ]:
        ours, theirs = (measured[Case(decode_engines, each)].turns_per_s for each in (policy, baseline))
        name = f"`{policy}` against `{baseline}`, 1P{decode_engines}D"
        targets.append(
            TargetResult(name, f"{ours / theirs:.2f} times", f"{goal} times", ours / theirs >= goal)
        )
    return targets


def compare_with_twin(lab: Lab) -> list[TargetResult]:
    """Print each case beside its prediction, and judge the worst of those that the twin was not fitted to."""
    rows = []
    errors: dict[str, list[float]] = {"throughput": [], "TTFT": []}
    for case, measured in lab.measured.items():
        predicted = lab.predicted[case]
        rate_error = (predicted.requests_per_s or 0) / measured.turns_per_s - 1
        ttft_error = (predicted.ttft_s or 0) / measured.ttft_s - 1
        name = f"{case} (calibrated on)" if case == CALIBRATED_ON else str(case)
        rows.append([name, *measured.cells(), f"{rate_error:+.1%}", f"{ttft_error:+.1%}"])
        if case != CALIBRATED_ON:
            errors["throughput"].append(rate_error)
            errors["TTFT"].append(ttft_error)
    headings = ["case", "turns a second", "mean TTFT", "cached", "twin's error in turns", "in TTFT"]
    print(markdown_table(headings, rows), end="\n\n", flush=True)
    targets = []
    for figure, goal in ("throughput", 0.1), ("TTFT", 0.25):
        worst = max(errors[figure], key=abs)
        targets.append(
            TargetResult(
                f"the twin's worst error in {figure}", f"{worst:+.1%}", f"{goal:.0%}", abs(worst) <= goal
            )
        )
    return targets


def transfer_targets() -> list[TargetResult]:
    rates = transfer.measure()
    targets = []
    for name, rate in ("layer by layer", rates.layer_by_layer), ("as whole blocks", rates.whole_blocks):
        figure = f"{rate / 1e9:.2f} GB/s, {rate / rates.bare:.0%} of a bare copy's {rates.bare / 1e9:.2f}"
        targets.append(
            TargetResult(f"KV between two buffers, {name}", figure, "60%", rate >= 0.6 * rates.bare)
        )
    return targets


def main() -> None:
    if not is_built():
        sys.exit("This benchmark needs real engines. Run `make engines` first.")
    enter_namespace()
    targets = transfer_targets()
    with Stack() as stack:
        lab = Lab(stack)
        engines = lab.start_engines(with_connector=True)
        asyncio.run(lab.run_policies(engines))
        lab.predict_all(engines)
        targets += gain_targets(lab.measured) + compare_with_twin(lab)
        failures = sum(engine.metric("dualpath_failures_total") for engine in engines.values())
        targets.append(TargetResult("loads and saves that failed", f"{failures:.0f}", "none", not failures))
        time.sleep(IDLE_S)
        idle_with = idle_cores(engines["d0"])
        for engine in engines.values():
            engine.process.kill()

        stock = list(lab.start_engines(with_connector=False).values())
        idle_without = idle_cores(stock[0])
        figure = f"{idle_with:.1%} of a core; {idle_without:.1%} with no connector"
        targets.append(
            TargetResult("an idle engine's CPU", figure, "1 point more", idle_with < idle_without + 0.01)
        )
        rows = [
            [f"{count} engines behind vllm-router", *asyncio.run(lab.run_router(stock[:count])).cells()]
            for count in (2, 3)
        ]
        print(
            markdown_table(["with no connector", "turns a second", "mean TTFT", "cached"], rows), end="\n\n"
        )
    finish(targets)


if __name__ == "__main__":
    main()
