"""What the Helm chart makes of its values. These tests need no API server."""

import re
import tomllib

import pytest
import yaml
from typer.main import get_command

import agents.cli
from agents.kubernetes.inspection import EngineFacts
from agents.kubernetes.instances import LWS, InstanceReader, PodOptions, groups_of
from agents.kubernetes.pod import Pod
from controlplane.environment import Environment
from tests.deployments import SHAPES, run_script, scenario_shaped
from tests.kubernetes.chart import (
    CHART,
    EXAMPLE,
    LEADER_ADDRESS,
    ROLE_LABEL,
    by_component,
    command_of,
    engine_commands,
    environment_of,
    helm_template,
    render,
    templates_of,
    workloads_in,
)
from tests.kubernetes.pods import as_listed
from tests.support import ROOT
from twin.cost.memory import require_fit
from twin.deploy.bundle import deployment_files, manifest_of
from twin.specs.manifest import Manifest

CONTROL_PLANE = {"migration", "web", "ticks", "worker", "clock"}
ELSEWHERE = {"controlPlane": {"enabled": False}, "server": "https://twinpath.example", "cluster": "prod"}
FIELDS = {"status.podIP": "fd00::7", "metadata.name": "pod-0", "spec.nodeName": "gpu-1"}
SECRET_TEXTS = {
    "database-url": "postgresql://db/twinpath",
    "redis-url": "redis://redis",
    "alertmanager-url": "http://alertmanager.example",
}


def resolved(workload):
    """Return the command and the environment of the workload's container."""
    [container] = templates_of(workload)[0]["spec"]["containers"]
    variables = environment_of(container, FIELDS, lambda name, key: SECRET_TEXTS.get(key, f"{key:x<40}"))
    return command_of(container, variables), variables


def agent_options(workload):
    (_program, name, *arguments), _ = resolved(workload)
    return get_command(agents.cli.app).commands[name].make_context(name, arguments).params


def test_the_chart_has_the_version_of_the_package():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_the_example_has_every_part_and_no_secret_and_each_container_is_confined():
    objects = render(EXAMPLE)
    agents_and_engines = {"node-agent", "engine-agent", "prometheus-source", "gateway", "prefill", "decode"}
    assert set(workloads_in(objects)) == CONTROL_PLANE | agents_and_engines
    assert not by_component(objects, "Secret", "ClusterRole", "ClusterRoleBinding")
    for name, workload in workloads_in(objects).items():
        pod = templates_of(workload)[0]["spec"]
        assert pod["automountServiceAccountToken"] == (name in ("engine-agent", "gateway"))
        assert pod["enableServiceLinks"] is False
        for container in pod.get("initContainers", []) + pod["containers"]:
            assert container["securityContext"]["readOnlyRootFilesystem"]
            assert {"cpu", "memory"} <= set(container["resources"]["requests"])
            assert name == "migration" or {"readinessProbe", "livenessProbe"} <= set(container)
    assert templates_of(workloads_in(objects)["node-agent"])[0]["spec"]["runtimeClassName"] == "nvidia"


@pytest.mark.parametrize(
    ("part", "settings", "component"),
    [
        ("nodeAgents", {}, "node-agent"),
        ("engineAgent", {}, "engine-agent"),
        ("gateway", {}, "gateway"),
        ("prometheusSource", {"url": "http://prometheus.example"}, "prometheus-source"),
    ],
)
def test_a_part_runs_alone_beside_a_control_plane_elsewhere(part, settings, component):
    [(name, workload)] = workloads_in(render(ELSEWHERE, {part: {"enabled": True, **settings}})).items()
    assert name == component
    assert agent_options(workload)
    _, variables = resolved(workload)
    assert variables["TWINPATH_SERVER"] == "https://twinpath.example"
    assert "DATABASE_URL" not in variables


def test_the_examples_manifest_describes_its_engines():
    objects = render(EXAMPLE)
    manifest = by_component(objects, "ConfigMap")["migration"]["data"]["manifest.yaml"]
    [entry] = Manifest.model_validate(yaml.safe_load(manifest)).clusters
    require_fit(entry, entry.policy)
    for role, pool in entry.cluster.pools.items():
        arguments = engine_commands(objects)[f"{role}.0"].arguments
        assert f"--tensor-parallel-size={pool.tp}" in arguments
        assert workloads_in(objects)[role]["spec"]["replicas"] * pool.tp == pool.gpus


def test_the_manuals_values_watch_a_fleet_by_its_role_label():
    [values] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.DOTALL)
    workloads = workloads_in(render(yaml.safe_load(values)))
    for name in "engine-agent", "gateway":
        command, _ = resolved(workloads[name])
        assert command[command.index("--kubernetes") + 1] == "llm-d.ai/role"


def test_by_default_there_is_only_a_control_plane():
    assert set(workloads_in(render())) == CONTROL_PLANE


def test_a_gateway_of_declared_engines_gets_no_rights():
    objects = render(ELSEWHERE, {"gateway": {"enabled": True, "watchPods": False}})
    assert not by_component(objects, "ServiceAccount", "Role")
    assert "--kubernetes" not in resolved(workloads_in(objects)["gateway"])[0]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"gatway": {"enabled": True}}, "'gatway' not allowed"),
        ({"controlPlane": {"web": {"replica": 3}}}, "'replica' not allowed"),
        ({"engines": {"pools": {"prefil": {}}}}, "'prefil' not allowed"),
        ({"gateway": {"replicas": "two"}}, "/gateway/replicas"),
        ({"gateway": {"drainSeconds": 7200}}, "/gateway/drainSeconds"),
        ({"secrets": {"databaseUrl": "postgresql://db"}}, "/secrets/databaseUrl"),
        ({"prometheusSource": {"url": "https://me:secret@prometheus.example"}}, "/prometheusSource/url"),
        ({"cluster": "my fleet"}, "/cluster"),
        ({"cluster": ""}, "Set `cluster`"),
        ({"secrets": {"gatewayKey": {"name": ""}}}, "need secrets.gatewayKey"),
        ({"controlPlane": {"enabled": False}}, "set `server`"),
        (ELSEWHERE, "to apply controlPlane.manifest"),
        ({"controlPlane": {"url": ""}}, "Set controlPlane.url"),
        ({"controlPlane": {"url": "http://twinpath.example"}}, "begin controlPlane.url with https"),
        ({"controlPlane": {"trustedProxies": []}}, "Set controlPlane.trustedProxies"),
        ({"controlPlane": {"sso": {"userHeader": "X-User"}}}, "Single sign-on needs"),
        ({"prometheusSource": {"cluster": "agents"}}, "would both report"),
        ({"discovery": {"namespaces": ["other"]}}, "would not be found"),
        ({"engines": {"pools": {"decode": {"hosts": 2}}}}, "needs workerArgs"),
        ({"engines": {"pools": {"decode": {"args": ["m", "--port", "9000"]}}}}, "--port=8000"),
        ({"engines": {"storeClaimName": ""}}, "set engines.storeClaimName"),
        ({"model": "Qwen/Qwen3-32B"}, "no Hugging Face name"),
    ],
)
def test_bad_values_are_refused_with_their_cause(values, cause):
    result = helm_template(EXAMPLE, values)
    assert result.returncode
    assert cause in result.stderr


def test_the_control_plane_takes_its_settings_and_a_users_text_stays_text(monkeypatch):
    text = '$(TWINPATH_TOKEN) $$ "{{ .Release.Name }}" #: \\'
    values = {
        "controlPlane": {
            "sso": {"userHeader": "X-User", "roles": {f"cn={text}": "admin"}},
            "alertAfterSeconds": 0,
        },
        "prometheusSource": {"colocated": [f"job=~{text}"], "headers": {"X-Scope-OrgID": text}},
    }
    workloads = workloads_in(render(EXAMPLE, values))
    options = agent_options(workloads["prometheus-source"])
    assert list(options["colocated"]) == [f"job=~{text}"]
    assert list(options["headers"]) == [f"X-Scope-OrgID: {text}"]

    for name, value in resolved(workloads["web"])[1].items():
        monkeypatch.setenv(name, value)
    settings = Environment.read()
    assert settings.sso_roles == {f"cn={text}": "admin"}
    assert settings.https
    assert settings.alert_after_s == 0
    assert {"twinpath.example", "[fd00::7]", "twinpath-web.default.svc"} <= set(settings.allowed_hosts)


def test_a_pod_that_stops_has_time_to_drain_and_no_budget_blocks_a_drain():
    long_drain = {"drainSeconds": 900}
    values = {
        "gateway": long_drain | {"replicas": 1},
        "engines": long_drain,
        "controlPlane": {"web": long_drain},
    }
    objects = render(EXAMPLE, values)
    for name, option in ("gateway", "--drain-s"), ("web", "--drain-s"), ("decode", "--shutdown-timeout"):
        workload = workloads_in(objects)[name]
        pod = templates_of(workload)[0]["spec"]
        command, _ = resolved(workload)
        assert command[command.index(option) + 1] == "900"
        _sleep, delay_s = pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
        assert pod["terminationGracePeriodSeconds"] > int(delay_s) + 900
        assert by_component(objects, "PodDisruptionBudget")[name]["spec"]["maxUnavailable"] == 1


@pytest.mark.parametrize(
    ("pool", "replicas", "unavailable"),
    [({}, 2, 1), ({"replicas": 1}, 1, 0), ({"autoscaled": True}, None, 0)],
)
def test_an_update_never_stops_a_pools_only_instance(pool, replicas, unavailable):
    spec = workloads_in(render(EXAMPLE, {"engines": {"pools": {"decode": pool}}}))["decode"]["spec"]
    assert spec.get("replicas") == replicas
    assert spec["strategy"]["rollingUpdate"] == {"maxUnavailable": unavailable, "maxSurge": 1 - unavailable}


def options_in(arguments):
    """Return each option's value, or None for a flag."""
    pairs = zip(arguments, [*arguments[1:], "--"], strict=True)
    return {word: None if after.startswith("--") else after for word, after in pairs if word.startswith("--")}


PLACEMENT_OPTIONS = {"--nnodes", "--node-rank", "--master-addr", "--master-port", "--shutdown-timeout"}
PLACEMENT_OPTIONS |= {"--data-parallel-size-local", "--data-parallel-start-rank"}


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if "straddle" not in shape])
def test_a_plans_values_deploy_what_its_script_and_its_manifest_do(shape, tmp_path):
    """The values are laid over the example's, whose pools they must replace."""
    scenario = scenario_shaped(shape)
    files = deployment_files(scenario, "agents")
    values_files = [name for name in files if name.startswith("values")]
    assert len(values_files) == sum(name.endswith(".sh") for name in files)
    for name in values_files:
        assert f"--values {name}" in files["README.md"]
        values = yaml.safe_load(files[name])
        engine = values["engines"]["engine"]
        objects = render(EXAMPLE, values, {"engines": {"checkpoint": "the/model"}})
        check_the_commands(objects, scenario.cluster, files[f"{engine}.sh"], tmp_path)

        [planned] = manifest_of(scenario, "agents", engine).clusters
        for role, pool in scenario.cluster.pools.items():
            instances = [each for each in planned.instances if each.role == role]
            workload = workloads_in(objects)[role]
            found = discovered(workload)
            facts = {"role", "engine", "tp", "dp", "connector", "bootstrap_port"}
            assert found.model_dump(include=facts) == instances[0].model_dump(include=facts)
            assert (found.ep or 1, len(found.nodes)) == (instances[0].ep, len(instances[0].nodes))
            assert workload["spec"]["replicas"] == len(instances)
            assert gpus_of(workload) == pool.gpus

        manifest = by_component(objects, "ConfigMap")["migration"]["data"]["manifest.yaml"]
        [entry] = Manifest.model_validate(yaml.safe_load(manifest)).clusters
        assert (entry.cluster, entry.policy, entry.instances) == (scenario.cluster, scenario.policy, ())


def check_the_commands(objects, cluster, script, folder):
    pods = engine_commands(objects)
    assert {name.partition(".")[0] for name in pods} == set(cluster.pools)
    script = script.replace("/path/to/the/store", "/mnt/store")
    for name, pod in pods.items():
        script = script.replace(f"address-of-{name.replace('.', '-')}.invalid", pod.node)
    processes = run_script(script, folder)
    for name, pod in pods.items():
        role, index = name.split(".")
        process = processes.get(f"{role[0]}0.{index}") or processes[f"{role[0]}0"]
        assert "$(" not in str(pod)
        assert pod.arguments[:2] == process.arguments[:2]
        differences = options_in(pod.arguments).items() ^ options_in(process.arguments).items()
        assert {option for option, _ in differences} <= PLACEMENT_OPTIONS
        assert pod.option("--node-rank") in (None, index)
        assert pod.option("--master-addr") in (None, LEADER_ADDRESS)
        assert ("TWINPATH_CONNECTOR_KEY" in pod.environment) == ("DualPath" in str(pod.arguments))


def gpus_of(workload):
    limits = [each["spec"]["containers"][0]["resources"]["limits"] for each in templates_of(workload)]
    return workload["spec"]["replicas"] * sum(each["nvidia.com/gpu"] for each in limits)


def discovered(workload):
    """Return the instance that `--kubernetes` reads from one replica's pods, before its engine answers."""
    templates = templates_of(workload)
    pods = []
    for index, template in enumerate(templates):
        metadata = template["metadata"]
        if workload["kind"] == "LeaderWorkerSet":
            labels = {f"{LWS}name": "set", f"{LWS}group-index": "0", f"{LWS}worker-index": str(index)}
            annotations = metadata["annotations"] | {f"{LWS}size": str(len(templates))}
            metadata = {"labels": metadata["labels"] | labels, "annotations": annotations}
        [container] = template["spec"]["containers"]
        # An API server lists every quantity as text.
        limits = {name: str(quantity) for name, quantity in container["resources"]["limits"].items()}
        spec = {"nodeName": f"node-{index}", "containers": [container | {"resources": {"limits": limits}}]}
        pod = {"metadata": metadata, "spec": spec}
        pods.append(Pod.model_validate(as_listed(pod, name=f"pod-{index}")))
    [group] = groups_of(pods, workers=pods[1:])
    reader = InstanceReader(PodOptions(ROLE_LABEL))
    return reader.instance(group, group.leader, reader.role(group), EngineFacts())


def test_a_layout_that_pods_cannot_have_gets_no_values_and_a_reason():
    files = deployment_files(scenario_shaped("DualPath with instances that straddle nodes"), "agents")
    assert "values.yaml" not in files
    assert "instances of 6 GPUs have unequal parts on nodes of 8" in files["README.md"]


def test_a_pod_asks_for_the_memory_of_its_kv_buffer():
    values = yaml.safe_load(deployment_files(scenario_shaped("DualPath"), "agents")["values.yaml"])
    objects = render(values)
    [container] = templates_of(workloads_in(objects)["prefill"])[0]["spec"]["containers"]
    buffer_gb = engine_commands(objects)["prefill.0"].transfer["kv_connector_extra_config"]["buffer_gb"]
    assert buffer_gb < int(container["resources"]["requests"]["memory"].removesuffix("G")) < 2 * buffer_gb
