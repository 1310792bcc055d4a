"""The files that deploy a scenario."""

from collections.abc import Callable, Mapping

from twin.deploy import connector
from twin.deploy.documents import manifest_yaml, scenario_yaml
from twin.deploy.manifest import cluster_name, manifest_of
from twin.deploy.obstacles import (
    ENGINE_NAMES,
    ENGINES,
    Engine,
    best_engine,
    obstacles,
    obstacles_on,
    starts_on,
)
from twin.deploy.processes import Process, processes_of
from twin.deploy.readme import SCRIPTS, readme
from twin.deploy.sglang import sglang_command
from twin.deploy.shell import MODEL, Command, script
from twin.deploy.vllm import vllm_command
from twin.specs.scenario import Scenario

__all__ = ["FILE_NAMES", "deployment_files", "manifest_of", "obstacles"]

README = "README.md"
SCENARIO = "scenario.yaml"
MANIFEST = "manifest.yaml"
"""This is the manifest for the best engine."""
_OTHER_MANIFESTS: dict[Engine, str] = {"vllm": "manifest-vllm.yaml", "sglang": "manifest-sglang.yaml"}
FILE_NAMES = (README, SCENARIO, MANIFEST, *SCRIPTS.values(), *_OTHER_MANIFESTS.values())
"""Every file of any deployment has one of these names."""
_COMMANDS: dict[Engine, Callable[[Scenario, str, Process], Command]] = {
    "vllm": vllm_command,
    "sglang": sglang_command,
}


def deployment_files(scenario: Scenario, name: str, trace_paths: Mapping[str, str] = {}) -> dict[str, str]:
    """Return the text of each file, by its name. An engine that does not start the layout has no script.

    `name` may be any text, and becomes the name of the cluster and of the served model. `trace_paths` maps
    a trace's path in the scenario to its path in `scenario.yaml`, which is absolute or relative to that file.
    """
    name = cluster_name(name)
    best = best_engine(scenario)
    manifests = {best: MANIFEST} | {engine: _OTHER_MANIFESTS[engine] for engine in ENGINES if engine != best}
    files = {README: readme(scenario, name, manifests), SCENARIO: scenario_yaml(scenario, trace_paths)}
    for engine, manifest_file in manifests.items():
        starts = starts_on(scenario, engine)
        if starts or engine == best:
            files[manifest_file] = manifest_yaml(manifest_of(scenario, name, engine))
        if starts:
            files[SCRIPTS[engine]] = _engine_script(scenario, name, engine)
    return files


def _engine_script(scenario: Scenario, name: str, engine: Engine) -> str:
    remarks = [f"This starts one {ENGINE_NAMES[engine]} process of {name}. Read README.md first."]
    remarks += [f"NOT AS SIMULATED: {obstacle.reason}" for obstacle in obstacles_on(scenario, engine)]
    required = [MODEL.name]
    if engine == "vllm" and connector.is_used(scenario):
        required.append(connector.KEY_VARIABLE)
    commands = [(each, _COMMANDS[engine](scenario, name, each)) for each in processes_of(scenario.cluster)]
    return script(remarks, required, commands)
