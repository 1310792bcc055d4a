"""These helpers render the Helm chart, and read its objects as Kubernetes would."""

import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from tests.deployments import Started
from tests.support import ROOT, program

CHART = ROOT / "deploy/helm/twinpath"
EXAMPLE = CHART / "values-example.yaml"
ROLE_LABEL = "llm-d.ai/role"
LEADER_ADDRESS = "10.0.0.1"


def values_options(folder, values):
    """Return Helm's options for these values, each of which is a file or a dict. The last one wins."""
    options = []
    for number, each in enumerate(values):
        path = each
        if isinstance(each, dict):
            path = folder / f"values-{number}.yaml"
            path.write_text(yaml.safe_dump(each))
        options += ["--values", str(path)]
    return options


def helm_template(*values, release="twinpath", namespace="default"):
    with TemporaryDirectory() as folder:
        command = [program("helm"), "template", release, CHART, "--namespace", namespace]
        command += values_options(Path(folder), values)
        return subprocess.run(command, env={"HOME": folder}, capture_output=True, text=True)


def render(*values, **options):
    """Return the chart's objects, hooks included."""
    result = helm_template(*values, **options)
    assert result.returncode == 0, result.stderr
    return [each for each in yaml.load_all(result.stdout, yaml.CSafeLoader) if each]


def component_of(item):
    return item["metadata"]["labels"]["app.kubernetes.io/component"]


def by_component(objects, *kinds):
    return {component_of(each): each for each in objects if each["kind"] in kinds}


def workloads_in(objects):
    return by_component(objects, "Deployment", "StatefulSet", "DaemonSet", "Job", "LeaderWorkerSet")


def templates_of(workload):
    """Return the template of each pod of one replica."""
    if workload["kind"] != "LeaderWorkerSet":
        return [workload["spec"]["template"]]
    group = workload["spec"]["leaderWorkerTemplate"]
    return [group["leaderTemplate"], *[group["workerTemplate"]] * (group["size"] - 1)]


def expanded(text, variables):
    """Expand `$(NAME)` as a kubelet does: `$$` is one `$`, and an unknown name stays as it is."""

    def replacement(match):
        return variables.get(match[1], match[0]) if match[1] else "$"

    return re.sub(r"\$\$|\$\(([^)]+)\)", replacement, text)


def environment_of(container, fields, read_secret, inherited=()):
    """Return the container's variables. Each may refer to those before it."""
    variables = dict(inherited)
    for entry in container.get("env", []):
        source = entry.get("valueFrom", {})
        if "fieldRef" in source:
            variables[entry["name"]] = fields[source["fieldRef"]["fieldPath"]]
        elif "secretKeyRef" in source:
            variables[entry["name"]] = read_secret(**source["secretKeyRef"])
        else:
            variables[entry["name"]] = expanded(entry["value"], variables)
    return variables


def command_of(container, variables):
    return [expanded(word, variables) for word in container["command"] + container["args"]]


def engine_commands(objects):
    """Return what the pods of each pool's first instance would start, as `run_script` does for a script."""
    started = {}
    for role, workload in workloads_in(objects).items():
        for index, template in enumerate(templates_of(workload)):
            if ROLE_LABEL not in template["metadata"]["labels"]:
                continue
            [container] = template["spec"]["containers"]
            gpus = range(container["resources"]["limits"]["nvidia.com/gpu"])
            inherited = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, gpus))}
            if workload["kind"] == "LeaderWorkerSet":
                inherited |= {"LWS_LEADER_ADDRESS": LEADER_ADDRESS, "LWS_WORKER_INDEX": str(index)}
            address = f"10.0.0.{index + 1}"
            variables = environment_of(container, {"status.podIP": address}, lambda name, key: key, inherited)
            started[f"{role}.{index}"] = Started(address, command_of(container, variables)[1:], variables)
    return started
