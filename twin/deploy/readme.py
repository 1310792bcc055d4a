"""The README of a deployment: what is deployed, what differs from the simulation, and the steps in order."""

from collections.abc import Iterable, Iterator, Mapping
from textwrap import indent
from typing import NamedTuple

from twin.deploy import connector, needs
from twin.deploy.caveats import caveats
from twin.deploy.obstacles import ENGINE_NAMES, best_engine, obstacles_on, starts_on
from twin.deploy.pods import why_no_pods
from twin.deploy.processes import address_of, processes_of
from twin.deploy.routing import gateway_command, routing_remarks
from twin.deploy.values import CHART, CHECKPOINT_FOLDER, STORE_CLAIM
from twin.specs.scenario import Scenario
from twin.specs.topology import Engine
from twin.units import counted

SCRIPTS: dict[Engine, str] = {"vllm": "vllm.sh", "sglang": "sglang.sh"}
_VERSIONS: dict[Engine, str] = {"vllm": "vLLM 0.32 or later", "sglang": "SGLang 1.0"}


class EngineFiles(NamedTuple):
    """These two files have other names for the best engine than for the other."""

    manifest: str
    values: str


def readme(scenario: Scenario, name: str, files_by_engine: Mapping[Engine, EngineFiles]) -> str:
    """Return the README. The best engine comes first in `files_by_engine`."""
    paragraphs = [f"# Deploying {name}", _opening(scenario), _pools(scenario), _reproduction(scenario)]
    for engine, files in files_by_engine.items():
        paragraphs += _engine_section(scenario, name, engine, files)
    return "\n\n".join(paragraphs) + "\n"


def _opening(scenario: Scenario) -> str:
    engine = best_engine(scenario)
    if not starts_on(scenario, engine):
        return "**Neither vLLM nor SGLang starts this layout**, so there are no commands. The reasons follow."
    untried = "The commands have not been run on your hardware, so start one instance of each pool first."
    if obstacles_on(scenario, engine):
        return f"**No engine does all that was simulated.** {ENGINE_NAMES[engine]} comes nearest. {untried}"
    return f"{ENGINE_NAMES[engine]} can run this scenario. {untried}"


def _pools(scenario: Scenario) -> str:
    cluster = scenario.cluster
    lines = ["| pool | nodes | instances | layout |", "| --- | --- | --- | --- |"]
    for role, pool in cluster.pools.items():
        nodes = f"{pool.nodes} x {pool.hardware.preset or counted(pool.hardware.gpus, 'GPU')}"
        lines.append(f"| {role} | {nodes} | {cluster.instance_count(role)} | {cluster.layout(role)} |")
    return "\n".join(lines)


def _reproduction(scenario: Scenario) -> str:
    text = "`twinpath simulate scenario.yaml` runs the simulation again."
    if any(part.requests_per_s for part in scenario.workload.parts):
        text += " The promised figures are those after the warm-up, which its JSON has under `steady`."
    if scenario.workload.traces:
        text += " It needs the trace at the path that the file gives."
    return text


def _engine_section(scenario: Scenario, name: str, engine: Engine, files: EngineFiles) -> Iterator[str]:
    yield f"## With {ENGINE_NAMES[engine]}"
    reasons = obstacles_on(scenario, engine)
    if not starts_on(scenario, engine):
        yield f"**{ENGINE_NAMES[engine]} does not start this layout**, so it has no commands here."
        yield _bullets(reasons)
        return
    if reasons:
        yield "**These commands leave out part of what was simulated, so expect other figures.**"
        yield _bullets(reasons)
    for number, step in enumerate(_steps(scenario, name, engine, files.manifest), start=1):
        yield f"{number}. {indent(step, '   ').lstrip()}"
    if differences := caveats(scenario, engine):
        yield "Smaller differences from the simulation:"
        yield _bullets(differences)
    yield f"### {ENGINE_NAMES[engine]} on Kubernetes"
    yield from _kubernetes_section(scenario, files.values)


def _kubernetes_section(scenario: Scenario, values: str) -> Iterator[str]:
    cluster = scenario.cluster
    if reason := why_no_pods(cluster):
        yield f"**This layout has no values for the Helm chart.** {reason}"
        return
    yield (
        f"`{values}` has the same commands for Twinpath's Helm chart, which also starts the agents, the "
        "gateway and a control plane. Make the Secret and the images as docs/kubernetes.md says, and then:"
    )
    tasks = [
        f"Put the checkpoint described above in `engines.checkpoint`, in place of `{CHECKPOINT_FOLDER}`.",
        "Give each pool a `nodeSelector`, so that no node serves two pools.",
    ]
    if cluster.store:
        tasks.append(f"Make the store a ReadWriteMany PersistentVolumeClaim named `{STORE_CLAIM}`.")
    if needs.needs_drafter(cluster):
        tasks.append(f"Put the drafter in place of `{needs.DRAFTER_FOLDER}`.")
    if any(not process.is_head for process in processes_of(cluster)):
        tasks.append("Install LeaderWorkerSet's controller, since an instance spans nodes.")
    yield _bullets(tasks)
    yield _code(f"helm upgrade --install twinpath /path/to/the/clone/{CHART} --values {values}")


def _steps(scenario: Scenario, name: str, engine: Engine, manifest: str) -> Iterator[str]:
    has_connector = connector.is_used(scenario, engine)
    yield _install_step(scenario, engine, has_connector)
    yield _fill_in_step(scenario, engine, manifest)
    yield _checkpoint_step(scenario)
    if has_connector and scenario.cluster.prefill and scenario.policy.lanes:
        yield "Keep KV out of the way of collectives, with the settings that `twinpath-agent qos` prints."
    yield _start_step(scenario, engine, has_connector)
    yield (
        "Declare the cluster to the control plane, and run `twinpath-agent run` on each node to watch it. "
        "Under `nodes`, first give each NIC the name that it has on its host.\n\n"
        + _code(f"twinpath apply -f {manifest}")
    )
    yield _gateway_step(scenario, name)


def _install_step(scenario: Scenario, engine: Engine, has_connector: bool) -> str:
    text = f"Install {_VERSIONS[engine]} on every node"
    if has_connector:
        return f"{text}, and from a clone of Twinpath the connector: `pip install './connector[cuda]'`."
    if scenario.cluster.prefill:
        text += ", with NIXL" if engine == "vllm" else ", with Mooncake's Transfer Engine"
    text += "."
    dram_gb = max(needs.staging_gb(scenario, role) for role in scenario.cluster.pools)
    if engine == "vllm" and dram_gb:
        text += f" Offloaded KV is in `/dev/shm`, so that needs over {dram_gb:,g} GB, in a container too."
    return text


def _fill_in_step(scenario: Scenario, engine: Engine, manifest: str) -> str:
    first_node = processes_of(scenario.cluster)[0].node
    placeholders = [
        f"`{address_of(first_node)}` and its like are each node's IP address on the compute network. "
        "The engines take requests there with no key, so that network must be private."
    ]
    if scenario.cluster.store:
        placeholders.append(f"`{needs.STORE_FOLDER}` is a folder of the shared store, mounted on every node.")
    if needs.needs_drafter(scenario.cluster):
        placeholders.append(
            f"`{needs.DRAFTER_FOLDER}` is an EAGLE-3 drafter for this model, which has no MTP layer of its "
            f"own. The simulation accepts {scenario.cluster.mtp.acceptance:.0%} of the drafts."
        )
    files = f"`{SCRIPTS[engine]}` and `{manifest}`"
    return f"Fill in the placeholders in {files}.\n\n{_bullets(placeholders)}"


def _checkpoint_step(scenario: Scenario) -> str:
    cluster = scenario.cluster
    model = cluster.model
    weights = f"weights in {cluster.precision or model.precision}"
    if needs.quantises_on_loading(cluster):
        weights = "weights in bf16"
    text = (
        f"Set `MODEL` to the folder or Hugging Face name of a checkpoint of {model.preset or 'your model'}, "
        f"with {weights} and a config that allows {model.max_positions:,} positions."
    )
    longest_tokens = scenario.workload.longest_tokens or 0
    if longest_tokens > model.max_positions:
        text += (
            f" **The engines refuse longer requests, and the simulation serves up to {longest_tokens:,} "
            "tokens**; for a checkpoint with a longer context, raise `cluster.model.max_positions`."
        )
    elif scenario.workload.traces:
        text += " The engines refuse any longer request of the trace, which the simulation serves."
    if needs.quantises_on_loading(cluster):
        text += " The engine turns the weights into fp8; with an fp8 checkpoint, remove `--quantization`."
    if cluster.mtp.draft_tokens and not needs.needs_drafter(cluster):
        text += " The checkpoint must include its MTP layer."
    return text


def _start_step(scenario: Scenario, engine: Engine, has_connector: bool) -> str:
    processes = processes_of(scenario.cluster)
    first = processes[0]
    text = (
        f"Start each of the script's processes ({len(processes)} in all) on the node that its comment names. "
        "Each stays in the foreground."
    )
    if any(not process.is_head for process in processes):
        text += " An instance that spans nodes has a process on each, and serves once all are up."
    if has_connector:
        text += f" Give them all one secret in `{connector.KEY_VARIABLE}`."
    return f"{text}\n\n" + _code(f"sh {SCRIPTS[engine]} {first.name}    # on {first.node}")


def _gateway_step(scenario: Scenario, name: str) -> str:
    text = (
        "Start the gateway, with an agent's token in `TWINPATH_TOKEN`. "
        f"It listens on loopback until you change `--host`, and serves the model `{name}`."
    )
    return "\n\n".join([text, _code(gateway_command(name).text()), *routing_remarks(scenario)])


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _code(text: str) -> str:
    return f"```shell\n{text}\n```"
