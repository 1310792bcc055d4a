"""The files that deploy a scenario."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain

from twin.deploy import connector
from twin.deploy.documents import manifest_yaml, scenario_yaml
from twin.deploy.manifest import cluster_name, manifest_of
from twin.deploy.obstacles import (
    ENGINE_NAMES,
    ENGINES,
    best_engine,
    obstacles,
    obstacles_on,
    starts_on,
)
from twin.deploy.pods import why_no_pods
from twin.deploy.processes import Process, processes_of
from twin.deploy.readme import SCRIPTS, EngineFiles, readme
from twin.deploy.sglang import sglang_command
from twin.deploy.shell import MODEL, Command, script
from twin.deploy.values import values_yaml
from twin.deploy.vllm import vllm_command
from twin.specs.scenario import Scenario
from twin.specs.topology import Engine

__all__ = ["FILE_NAMES", "deployment_files", "manifest_of", "obstacles"]

README = "README.md"
SCENARIO = "scenario.yaml"
_BEST_ENGINES_FILES = EngineFiles("manifest.yaml", "values.yaml")
_OTHER_ENGINES_FILES = {
    engine: EngineFiles(f"manifest-{engine}.yaml", f"values-{engine}.yaml") for engine in ENGINES
}
FILE_NAMES = (
    README,
    SCENARIO,
    *_BEST_ENGINES_FILES,
    *SCRIPTS.values(),
    *chain.from_iterable(_OTHER_ENGINES_FILES.values()),
)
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
    others = {engine: _OTHER_ENGINES_FILES[engine] for engine in ENGINES if engine != best}
    files_by_engine = {best: _BEST_ENGINES_FILES} | others
    files = {README: readme(scenario, name, files_by_engine), SCENARIO: scenario_yaml(scenario, trace_paths)}
    for engine, its_files in files_by_engine.items():
        starts = starts_on(scenario, engine)
        if starts or engine == best:
            files[its_files.manifest] = manifest_yaml(manifest_of(scenario, name, engine))
        if starts:
            files[SCRIPTS[engine]] = _engine_script(scenario, name, engine)
        if starts and not why_no_pods(scenario.cluster):
            files[its_files.values] = _chart_values(scenario, name, engine)
    return files


def _chart_values(scenario: Scenario, name: str, engine: Engine) -> str:
    purpose = f"These values for Twinpath's Helm chart deploy {name} on {ENGINE_NAMES[engine]}."
    command_of = partial(_COMMANDS[engine], scenario, name)
    return values_yaml(scenario, name, engine, command_of, _remarks(purpose, scenario, engine))


def _remarks(purpose: str, scenario: Scenario, engine: Engine) -> list[str]:
    warnings = [f"NOT AS SIMULATED: {obstacle}" for obstacle in obstacles_on(scenario, engine)]
    return [f"{purpose} Read README.md first.", *warnings]


def _engine_script(scenario: Scenario, name: str, engine: Engine) -> str:
    remarks = _remarks(f"This starts one {ENGINE_NAMES[engine]} process of {name}.", scenario, engine)
    required = [MODEL.name]
    if connector.is_used(scenario, engine):
        required.append(connector.KEY_VARIABLE)
    commands = [(each, _COMMANDS[engine](scenario, name, each)) for each in processes_of(scenario.cluster)]
    return script(remarks, required, commands)
