"""What one pod's manifest and status say, with no server."""

import json

import pytest

from agents.kubernetes.inspection import EngineFacts
from agents.kubernetes.instances import InstanceReader, PodOptions, groups_of
from agents.kubernetes.pod import Pod
from tests.kubernetes.pods import as_listed, group_member, pod, running
from twin.errors import InputError

GPUS_8 = {"limits": {"nvidia.com/gpu": "8"}}
WIDE_EP_SCRIPT = """
# Was: --tensor-parallel-size 4
START_RANK=$(( ${LWS_WORKER_INDEX:-0} * DP_SIZE_LOCAL ))
exec vllm serve deepseek-ai/DeepSeek-R1 \\
  --port 8200 --enable-expert-parallel --data-parallel-hybrid-lb \\
  --tensor-parallel-size $TP_SIZE \\
  --data-parallel-size $((LWS_GROUP_SIZE * DP_SIZE_LOCAL)) \\
  --data-parallel-size-local ${DP_SIZE_LOCAL} --data-parallel-start-rank $START_RANK
"""


def read(*listed, facts=None, **options):
    """Return the instances of these pods."""
    pods = [Pod.model_validate(each if "status" in each else as_listed(each)) for each in listed]
    reader = InstanceReader(PodOptions("app=engine", **options))
    workers = [each for each in pods if "app" not in each.metadata.labels]
    groups = groups_of([each for each in pods if each not in workers], workers)
    return [
        reader.instance(group, front_end, reader.role(group), facts or EngineFacts())
        for group in groups
        for front_end in group.front_ends
    ]


def transfer(connector, kv_role):
    return ["--kv-transfer-config", json.dumps({"kv_connector": connector, "kv_role": kv_role})]


@pytest.mark.parametrize(
    ("container", "port"),
    [
        ({}, 8000),
        ({"image": "lmsysorg/sglang"}, 30000),
        ({"args": ["--port=8001"], "ports": [{"containerPort": 5600}]}, 8001),
        ({"args": ["--port", "$(PORT)"], "env": [{"name": "PORT", "value": "8002"}]}, 8002),
        ({"command": ["sh", "-c", 'vllm serve m --port "${PORT:-8003}"']}, 8003),
        ({"ports": [{"containerPort": 5600, "name": "nixl"}, {"containerPort": 8004, "name": "http"}]}, 8004),
        (
            {
                "ports": [{"containerPort": 5600}, {"containerPort": 8005, "name": "api"}],
                "readinessProbe": {"httpGet": {"port": "api"}},
            },
            8005,
        ),
        ({"args": ["--data-parallel-rpc-port", "5555"], "ports": [{"containerPort": 8006}]}, 8006),
    ],
)
def test_the_port_is_found_wherever_a_pod_gives_it(container, port):
    assert read(pod("a", **container))[0].url == f"http://127.0.0.1:{port}"


def test_an_annotation_or_an_option_names_the_port():
    ports = [{"containerPort": 8000, "name": "http"}, {"containerPort": 9000, "name": "api"}]
    assert read(pod("a", ports=ports), port="api")[0].url.endswith(":9000")
    assert read(pod("a", annotations={"twinpath.io/port": "7000"}), port="api")[0].url.endswith(":7000")
    with pytest.raises(InputError, match="no port 'api'"):
        read(pod("a"), port="api")
    assert read(as_listed(pod("a"), running("fd00::7")))[0].url == "http://[fd00::7]:8000"


def test_a_routing_sidecar_is_not_taken_for_the_engine():
    manifest = pod("a", "decode", command=["vllm", "serve"], args=["m", "--port", "8200"])
    sidecar = {"name": "routing-proxy", "image": "sidecar", "args": ["--port=8000", "--vllm-port=8200"]}
    manifest["spec"]["containers"].insert(0, sidecar)
    assert read(manifest)[0].url == "http://127.0.0.1:8200"


@pytest.mark.parametrize(
    ("manifest", "options", "role"),
    [
        (pod("a", "Prefill"), {}, "prefill"),
        (pod("a", "both"), {}, "colocated"),
        (pod("a", "prefill", labels={"side": "decode"}), {"role_label": "side"}, "decode"),
        (pod("a"), {"default_role": "decode"}, "decode"),
        (pod("a", args=transfer("NixlConnector", "kv_producer")), {}, "prefill"),
        (pod("a", args=transfer("NixlConnector", "kv_both")), {}, "colocated"),
        (pod("a", args=["--disaggregation-mode", "decode"]), {}, "decode"),
    ],
)
def test_the_role_is_the_labels_or_the_options_or_the_commands(manifest, options, role):
    assert read(manifest, **options)[0].role == role


@pytest.mark.parametrize(
    ("arguments", "layout"),
    [
        ("vllm serve m -tp 2 --data_parallel_size=4 --enable-expert-parallel", (2, 4, 8)),
        ("vllm serve m --tensor-parallel-size 4 --pipeline-parallel-size 2", (8, 1, 1)),
        ("vllm serve m --config engine.yaml", (8, None, 1)),
        ("python3 -m sglang.launch_server --tp 8 --dp 4 --enable-dp-attention --ep-size 8", (2, 4, 8)),
        ("python3 -m sglang.launch_server --tp-size 4 --dp-size 2", (4, 2, 1)),
    ],
)
def test_the_layout_is_the_commands_or_else_that_of_the_gpus(arguments, layout):
    [instance] = read(pod("a", command=arguments.split(), resources=GPUS_8))
    assert (instance.tp, instance.dp, instance.ep) == layout


def test_the_engine_knows_better_than_its_command_and_an_annotation_best():
    manifest = pod("a", command=["./start.sh"], resources=GPUS_8)
    [instance] = read(manifest, facts=EngineFacts("vllm", ranks=4, has_connector=True, kv_cache_tokens=999))
    assert (instance.tp, instance.dp, instance.connector, instance.kv_cache_tokens) == (2, 4, "dualpath", 999)
    [instance] = read(pod("a", annotations={"twinpath.io/dp": "2", "twinpath.io/engine": "SGLang"}))
    assert (instance.tp, instance.dp, instance.engine) == (None, 2, "sglang")


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (pod("a", "prefil"), "its label llm-d.ai/role is prefil"),
        (pod("a", annotations={"twinpath.io/tp": "many"}), "tp: must be a whole number"),
        (pod("a", annotations={"twinpath.io/engine": "tgi"}), "engine: must be"),
        (pod("a", annotations={"twinpath.io/tensor": "2"}), "twinpath.io/tensor is none of"),
        (pod("a", annotations={"twinpath.io/port": "70000"}), "70000"),
    ],
)
def test_a_mistake_in_a_pod_is_named(manifest, words):
    with pytest.raises(InputError, match=words):
        read(manifest)


def test_a_group_is_one_instance_that_is_ready_only_when_whole():
    members = [group_member("big", index, 3, "decode", resources=GPUS_8) for index in (2, 0, 1)]
    [whole] = read(*members)
    assert (whole.name, whole.state, whole.tp) == ("big-0", "ready", 24)
    assert whole.nodes == ["node-big-0", "node-big-0-1", "node-big-0-2"]
    assert read(*members[1:])[0].detail == "has only 2 of the 3 pods of its group"
    [ailing] = read(as_listed(members[0], running(ready=False)), *members[1:])
    assert (ailing.state, ailing.detail) == ("unready", "depends on the pod big-0-2, which is not ready")


def test_each_pod_of_a_group_that_balances_only_its_own_ranks_is_an_instance():
    env = [{"name": "TP_SIZE", "value": "1"}, {"name": "DP_SIZE_LOCAL", "value": "8"}]
    container = {"command": ["/bin/bash", "-c"], "args": [WIDE_EP_SCRIPT], "env": env}
    instances = read(*(group_member("wide", index, 2, "decode", **container) for index in (0, 1)))
    assert [(each.name, each.nodes, each.tp, each.dp, each.ep) for each in instances] == [
        ("wide-0", ["node-wide-0"], 1, 8, 16),
        ("wide-0-1", ["node-wide-0-1"], 1, 8, 16),
    ]


def crashed(at):
    ended = {"exitCode": 137, "reason": "OOMKilled", "finishedAt": at}
    container = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": ended}}
    return running(ready=False) | {"containerStatuses": [container]}


def disrupted(reason):
    return running() | {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": reason}]}


DELETED_AT_NOON = {"deletionTimestamp": "2026-01-01T12:05:00Z", "deletionGracePeriodSeconds": 300}
CRASH = "(CrashLoopBackOff; OOMKilled with code 137)"


@pytest.mark.parametrize(
    ("status", "metadata", "state", "detail"),
    [
        (running(), DELETED_AT_NOON, "terminating", "is terminating"),
        (disrupted("EvictionByEvictionAPI"), DELETED_AT_NOON, "terminating", "is terminating"),
        (crashed("2026-01-01T09:00:00Z"), DELETED_AT_NOON, "terminating", "is terminating"),
        (crashed("2026-01-01T12:00:00Z"), DELETED_AT_NOON, "failed", f"has failed {CRASH}"),
        (
            disrupted("DeletionByTaintManager"),
            DELETED_AT_NOON,
            "failed",
            "has failed (DeletionByTaintManager)",
        ),
        (crashed("2026-01-01T12:00:00Z"), {}, "unready", f"is not ready {CRASH}"),
        ({"phase": "Failed", "reason": "Evicted"}, {}, "failed", "has failed (Evicted)"),
        ({"phase": "Pending"}, {}, "unready", "is not ready"),
    ],
)
def test_a_pod_that_was_deleted_on_purpose_is_told_from_one_that_failed(status, metadata, state, detail):
    [instance] = read(as_listed(pod("a"), status, **metadata))
    assert (instance.state, instance.detail) == (state, detail)


def test_long_names_and_names_in_several_namespaces_stay_apart():
    first, second = read(pod("x" * 70 + "a"), pod("x" * 70 + "b"))
    assert first.name != second.name
    assert read(pod("a"), namespaces=["default", "other"])[0].name == "a.default"


def test_a_node_selector_names_the_hardware():
    manifest = pod("a")
    manifest["spec"]["nodeSelector"] = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
    assert read(manifest)[0].hardware == "hgx-h100"
    assert read(pod("a"))[0].hardware is None


@pytest.mark.parametrize(
    ("arguments", "may_use_a_store"),
    [
        ([], False),
        (transfer("NixlConnector", "kv_both"), False),
        (transfer("LMCacheConnectorV1", "kv_both"), True),
        (["--kv-transfer-config", "$TRANSFER"], True),
        (["--config", "engine.yaml"], True),
    ],
)
def test_only_a_command_that_is_there_to_be_read_rules_out_a_store(arguments, may_use_a_store):
    assert read(pod("a", command=["vllm", "serve"], args=arguments))[0].may_use_a_store == may_use_a_store
    assert read(pod("a", command=["./start.sh"]))[0].may_use_a_store
