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

from benchmarks.common import TargetResult, error_target, finish, markdown_table
from benchmarks.network import CONTROL_PLANE_URL, NamespaceNetwork, enter_namespace, nic_options
from benchmarks.pools import router_options, wait_until_healthy
from benchmarks.ports import free_port
from benchmarks.real import transfer
from benchmarks.real.cluster import BLOCK_TOKENS, USABLE_BUFFER, SteeredCluster, definition_of
from benchmarks.real.engine import VllmEngine, connector_option, is_built
from benchmarks.real.traffic import APPEND_TOKENS, CONTEXT_TOKENS, TrafficAgents, workload_of
from benchmarks.stack import Stack
from twin.analysis.prediction import predict
from twin.analysis.serving_metrics import ServingMetrics
from twin.specs.definition import ClusterDefinition
from twin.specs.roles import Role
from twin.specs.scenario import Scenario

MAX_THROUGHPUT_ERROR = 0.1
MAX_TTFT_ERROR = 0.25
MIN_SHARE_OF_BARE_COPY = 0.6
MAX_EXTRA_IDLE_CORES = 0.01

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
PREDICT_S = 3000
BLOCK_BYTES = 2**20 + 4096
"""A Full Block of the model is 1 MiB of KV, and a page for its trailer."""
CONVERSATION_GB = CONTEXT_TOKENS // BLOCK_TOKENS * BLOCK_BYTES / 1e9
USABLE_BUFFER_GB = AGENTS / 2 * CONVERSATION_GB
"""A buffer can retain half of the conversations."""
BUFFER_GB = USABLE_BUFFER_GB / USABLE_BUFFER
KEY = {"TWINPATH_CONNECTOR_KEY": "for this run alone"}


class EngineCase(NamedTuple):
    decode_engines: int
    policy: str
    agents: int = AGENTS

    def __str__(self) -> str:
        return f"1P{self.decode_engines}D, `{self.policy}`, {self.agents} agents"


class TurnStatistics(NamedTuple):
    turns_per_s: float
    ttft_s: float
    hit_rate: float

    def cells(self) -> list[str]:
        return [f"{self.turns_per_s:.2f}", f"{self.ttft_s:.2f} s", f"{self.hit_rate:.0%}"]


class GainGoal(NamedTuple):
    decode_engines: int
    policy: str
    baseline: str
    min_gain: float


CALIBRATED_ON = EngineCase(1, "dualpath")
GAIN_GOALS = [
    GainGoal(decode_engines=1, policy="dualpath", baseline="prefill-only", min_gain=1.7),
    GainGoal(decode_engines=2, policy="dualpath", baseline="prefill-only", min_gain=2.3),
    GainGoal(decode_engines=1, policy="adaptive", baseline="dualpath", min_gain=1.3),
]


async def measure(agents: TrafficAgents, seconds: float = MEASURE_S) -> TurnStatistics:
    await asyncio.sleep(SETTLE_S)
    agents.turns.clear()
    await asyncio.sleep(seconds)
    turns = agents.turns
    hit_rate = fmean(turn.cached_tokens for turn in turns) / (CONTEXT_TOKENS + APPEND_TOKENS)
    return TurnStatistics(len(turns) / seconds, fmean(turn.ttft_s for turn in turns), hit_rate)


class EngineTestbed:
    """A control plane, and one engine on each host of a shaped network."""

    def __init__(self, stack: Stack) -> None:
        stack.start_twinpath_up()
        self.stack = stack
        self.network = NamespaceNetwork(stack, list(HOSTS), COMPUTE_GBPS, COMPUTE_GBPS)
        self.agents = TrafficAgents(AGENTS, THINK_S)
        self.measured: dict[EngineCase, TurnStatistics] = {}
        self.predicted: dict[EngineCase, ServingMetrics] = {}
        self._calibration: dict[str, Any] = {}
        self._policies: dict[EngineCase, dict[str, Any]] = {}

    def start_engines(self, with_connector: bool) -> dict[str, VllmEngine]:
        """Start the engines. With the connector, HBM has no prefix cache, as in the paper."""
        engines = {}
        for host, role in HOSTS.items():
            address = self.network.address(host)
            store = self.network.storage_url(host)
            connector = connector_option(role, store, host=address, buffer_gb=BUFFER_GB, depth=4)
            options = [*connector, "--no-enable-prefix-caching"] if with_connector else []
            engines[host] = VllmEngine(partial(self.network.start, host), host, MODEL, options, address, KEY)
        for engine in engines.values():
            engine.wait_until_ready()
        return engines

    def definition(self, engines: dict[str, VllmEngine], decode_engines: int) -> ClusterDefinition:
        prefill, *decodes = engines.values()
        pools: dict[Role, list[VllmEngine]] = {"prefill": [prefill], "decode": decodes[:decode_engines]}
        definition = definition_of("lab", MODEL, pools, STORAGE_GBPS, COMPUTE_GBPS, USABLE_BUFFER_GB)
        return definition.model_copy(update={"workload": workload_of(AGENTS, THINK_S)})

    async def run_policies(self, engines: dict[str, VllmEngine]) -> None:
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
            await self._run(cluster, EngineCase(1, "prefill-only"))
            await calibrating
            await self._run(cluster, EngineCase(1, "adaptive"))
        async with self.agents.working(cluster.url, FEW_AGENTS):
            await self._run(cluster, EngineCase(1, "dualpath", FEW_AGENTS))
        cluster.declare(self.definition(engines, 2))
        self._start_agent(cluster, engines["d1"])
        async with self.agents.working(cluster.url):
            await self._run(cluster, EngineCase(2, "dualpath"))
            await self._run(cluster, EngineCase(2, "prefill-only"))
        cluster.gateway.kill()
        for host in HOSTS:
            self.stack.processes[f"{host}-agent"].kill()

    def predict_all(self, engines: dict[str, VllmEngine]) -> None:
        for case, switches in self._policies.items():
            cluster = self.definition(engines, case.decode_engines).model_dump()["cluster"]
            scenario = {
                "cluster": cluster | {"calibration": self._calibration},
                "policy": switches,
                "workload": workload_of(case.agents, THINK_S).model_copy(update={"duration_s": PREDICT_S}),
            }
            self.predicted[case] = predict(Scenario.model_validate(scenario)).metrics

    async def run_router(self, engines: list[VllmEngine]) -> TurnStatistics:
        """Run the same traffic on engines with no connector, each conversation keeping to one of them."""
        port = free_port()
        options = router_options(port)
        options += ["--policy", "consistent_hash", "--worker-urls", *(engine.url for engine in engines)]
        router = self.stack.start("router", "python", "-m", "vllm_router.launch_router", *options)
        url = f"http://127.0.0.1:{port}"
        wait_until_healthy(url)
        await self.agents.warm_up(url)
        async with self.agents.working(url):
            measured = await measure(self.agents)
        router.kill()
        return measured

    async def _run(self, cluster: SteeredCluster, case: EngineCase, seconds: float = MEASURE_S) -> None:
        await asyncio.to_thread(cluster.set_policy, case.policy)
        self.measured[case] = await measure(self.agents, seconds)
        self._policies[case] = cluster.get("scenario")["scenario"]["policy"]
        print(case, *self.measured[case].cells(), file=sys.stderr, flush=True)

    def _calibrate(self) -> None:
        printed = self.stack.output("calibrate", "--cluster", "lab", "--hours", CALIBRATE_S / 3600, "--json")
        result = json.loads(printed)
        for warning in result["warnings"]:
            print(warning, file=sys.stderr, flush=True)
        self._calibration = result["calibration"]

    def _start_agent(self, cluster: SteeredCluster, engine: VllmEngine) -> None:
        nics = nic_options(STORAGE_GBPS, COMPUTE_GBPS)
        command = cluster.agent_command(CONTROL_PLANE_URL, engine, HOSTS[engine.name])
        self.network.start(engine.name, "agent", *command, *nics, **cluster.agent_environment)


def gain_target(goal: GainGoal, measured: dict[EngineCase, TurnStatistics]) -> TargetResult:
    policy_rate = measured[EngineCase(goal.decode_engines, goal.policy)].turns_per_s
    baseline_rate = measured[EngineCase(goal.decode_engines, goal.baseline)].turns_per_s
    gain = policy_rate / baseline_rate
    name = f"`{goal.policy}` against `{goal.baseline}`, 1P{goal.decode_engines}D"
    return TargetResult(name, f"{gain:.2f} times", f"{goal.min_gain} times", met=gain >= goal.min_gain)


def compare_with_twin(testbed: EngineTestbed) -> list[TargetResult]:
    """Print each case beside its prediction, and judge the worst of those that the twin was not fitted to."""
    rows = []
    rate_errors = []
    ttft_errors = []
    for case, measured in testbed.measured.items():
        predicted = testbed.predicted[case]
        rate_error = (predicted.requests_per_s or 0) / measured.turns_per_s - 1
        ttft_error = (predicted.ttft_s or 0) / measured.ttft_s - 1
        name = f"{case} (calibrated on)" if case == CALIBRATED_ON else str(case)
        rows.append([name, *measured.cells(), f"{rate_error:+.1%}", f"{ttft_error:+.1%}"])
        if case != CALIBRATED_ON:
            rate_errors.append(rate_error)
            ttft_errors.append(ttft_error)
    headings = ["case", "turns a second", "mean TTFT", "cached", "twin's error in turns", "in TTFT"]
    print(markdown_table(headings, rows), end="\n\n", flush=True)
    return [
        error_target("the twin's worst error in throughput", max(rate_errors, key=abs), MAX_THROUGHPUT_ERROR),
        error_target("the twin's worst error in TTFT", max(ttft_errors, key=abs), MAX_TTFT_ERROR),
    ]


def transfer_targets() -> list[TargetResult]:
    rates = transfer.measure()

    def target(how: str, rate: float) -> TargetResult:
        share = rate / rates.bare
        return TargetResult(
            f"KV between two buffers, {how}",
            f"{rate / 1e9:.2f} GB/s, {share:.0%} of a bare copy's {rates.bare / 1e9:.2f}",
            f"{MIN_SHARE_OF_BARE_COPY:.0%}",
            met=share >= MIN_SHARE_OF_BARE_COPY,
        )

    return [target("layer by layer", rates.layer_by_layer), target("as whole blocks", rates.whole_blocks)]


def failures_target(engines: dict[str, VllmEngine]) -> TargetResult:
    failures = sum(engine.metric("dualpath_failures_total") for engine in engines.values())
    return TargetResult("loads and saves that failed", f"{failures:.0f}", "none", met=failures == 0)


def idle_target(connector_cores: float, stock_cores: float) -> TargetResult:
    figure = f"{connector_cores:.1%} of a core; {stock_cores:.1%} with no connector"
    met = connector_cores < stock_cores + MAX_EXTRA_IDLE_CORES
    return TargetResult("an idle engine's CPU", figure, "1 point more", met)


def print_router_runs(testbed: EngineTestbed, stock_engines: list[VllmEngine]) -> None:
    rows = []
    for count in 2, 3:
        measured = asyncio.run(testbed.run_router(stock_engines[:count]))
        rows.append([f"{count} engines behind vllm-router", *measured.cells()])
    print(markdown_table(["with no connector", "turns a second", "mean TTFT", "cached"], rows), end="\n\n")


def main() -> None:
    if not is_built():
        sys.exit("This benchmark needs real engines. Run `make engines` first.")
    enter_namespace()
    targets = transfer_targets()
    with Stack() as stack:
        testbed = EngineTestbed(stack)
        engines = testbed.start_engines(with_connector=True)
        asyncio.run(testbed.run_policies(engines))
        testbed.predict_all(engines)
        targets += [gain_target(goal, testbed.measured) for goal in GAIN_GOALS]
        targets += compare_with_twin(testbed)
        targets.append(failures_target(engines))
        time.sleep(IDLE_S)
        connector_cores = engines["d0"].process.measure_cores(IDLE_S)
        for engine in engines.values():
            engine.process.kill()

        stock_engines = testbed.start_engines(with_connector=False)
        stock_cores = stock_engines["p0"].process.measure_cores(IDLE_S)
        targets.append(idle_target(connector_cores, stock_cores))
        print_router_runs(testbed, list(stock_engines.values()))
    finish(targets)


if __name__ == "__main__":
    main()
