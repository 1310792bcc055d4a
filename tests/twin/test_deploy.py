"""A deployment's files describe the scenario that was simulated, or say how they differ from it."""

import subprocess
from collections import Counter

import pytest
import yaml

import twin
from controlplane.cli.bundle_output import BundleOutput
from tests.deployments import SHAPES, run_script, scenario_shaped
from tests.support import TURNS, scenario_of
from twin.cost.memory import require_fit
from twin.deploy.bundle import FILE_NAMES, deployment_files, manifest_of
from twin.deploy.obstacles import best_engine, obstacles, obstacles_on
from twin.errors import InputError
from twin.scheduling.capabilities import Capabilities
from twin.scheduling.engine_map import EngineMap
from twin.specs.manifest import Manifest

NO_DRAM_CACHE = "{nodes: 1, hardware: {preset: hgx-h200, dram_cache_gb: 0}}"
every_shape = pytest.mark.parametrize("shape", SHAPES)


def started_by(shape, script, folder):
    return run_script(deployment_files(scenario_shaped(shape), "agents")[script], folder)


def reloaded(scenario, folder):
    path = folder / "scenario.yaml"
    path.write_text(deployment_files(scenario, "agents")["scenario.yaml"])
    return twin.load_scenario(path)


@every_shape
def test_the_scenario_and_the_manifest_load_to_what_was_simulated(shape, tmp_path):
    scenario = scenario_shaped(shape)
    assert reloaded(scenario, tmp_path).model_dump() == scenario.model_dump()
    files = deployment_files(scenario, "agents")
    assert set(files) <= set(FILE_NAMES)
    [entry] = Manifest.model_validate(yaml.safe_load(files["manifest.yaml"])).clusters
    assert entry.model_dump() == manifest_of(scenario, "agents").clusters[0].model_dump()
    assert entry.cluster == scenario.cluster
    assert entry.policy == scenario.policy
    require_fit(entry, entry.policy)


def test_a_scenario_with_no_presets_and_with_faults_loads_again(tmp_path):
    model = twin.load_model("kimi-k2.5").model_dump(mode="json") | {"preset": None}
    given = {"cluster": {"model": model, "colocated": {"nodes": 1, "tp": 8, "hardware": {"gpu": "h200"}}}}
    given["workload"] = {"benchmark": {"input_tokens": [10, 90], "output_tokens": 5}, "agents": 3}
    given["faults"] = [{"kind": "node", "node": "colocated-0", "at_s": 5, "for_s": 2}]
    given["policy"] = {"preset": "dualpath", "quota_s": None}
    (tmp_path / "given.yaml").write_text(yaml.safe_dump(given))
    scenario = twin.load_scenario(tmp_path / "given.yaml")
    assert reloaded(scenario, tmp_path).model_dump() == scenario.model_dump()


def ports_of(started, has_connector):
    """Yield each port on which the process listens. vLLM's ranks add their numbers to a connector's."""
    if "--headless" not in started.arguments:
        yield int(started.option("--port"))
    if started.option("--disaggregation-bootstrap-port"):
        yield int(started.option("--disaggregation-bootstrap-port"))
    if started.option("--dist-init-addr"):
        first = int(started.option("--dist-init-addr").split(":")[1])
        yield from range(first, first + 7 + int(started.option("--attn-dp-size") or 1))
    first = int(started.environment.get("VLLM_NIXL_SIDE_CHANNEL_PORT", 0))
    if has_connector:
        first = started.transfer["kv_connector_extra_config"]["port"]
    if first:
        first += int(started.option("--data-parallel-start-rank") or 0)
        ranks = started.option("--data-parallel-size-local") or started.option("--data-parallel-size") or 1
        yield from range(first, first + int(ranks))


@every_shape
def test_the_commands_use_every_gpu_once_and_match_their_manifest(shape, tmp_path):
    scenario = scenario_shaped(shape)
    files = deployment_files(scenario, "agents")
    for engine in [engine for engine in ("vllm", "sglang") if f"{engine}.sh" in files]:
        [entry] = manifest_of(scenario, "agents", engine).clusters
        processes = run_script(files[f"{engine}.sh"], tmp_path)
        gpus = Counter()
        ports = Counter()
        for each in processes.values():
            gpus.update((each.node, gpu) for gpu in each.environment["CUDA_VISIBLE_DEVICES"].split(","))
            ports.update((each.node, port) for port in ports_of(each, entry.instances[0].connector))
        assert len(gpus) == gpus.total() == sum(pool.gpus for pool in scenario.cluster.pools.values())
        assert set(ports.values()) == {1}
        for instance in entry.instances:
            head = processes.get(instance.name) or processes[f"{instance.name}.0"]
            assert instance.url == f"http://{head.option('--host')}:{head.option('--port')}"
            assert instance.engine == engine
            assert head.node == instance.nodes[0]
            assert bool(instance.connector) == ("DualPathConnector" in str(head.arguments))


def test_the_connectors_settings_follow_the_scenario(tmp_path):
    started = started_by("DualPath", "vllm.sh", tmp_path)
    assert started["p1"].transfer["kv_role"] == "kv_producer"
    assert started["p1"].transfer["kv_connector_extra_config"] == {
        "store": "/path/to/the/store",
        "store_gb": 20000,
        "host": "address-of-prefill-0.invalid",
        "port": 7701,
        "buffer_gb": pytest.approx(320 / 2 + 0.537),
        "layerwise": True,
    }
    assert started["d1"].transfer["kv_role"] == "kv_consumer"
    assert started["d1"].transfer["kv_connector_extra_config"]["layerwise"] is False
    scenario = scenario_shaped("DualPath")
    instances = manifest_of(scenario, "agents").clusters[0].instances
    assert Capabilities.of(instances).permit(scenario.policy).reasons == []


def test_a_small_buffer_gets_an_eighth_for_transit(tmp_path):
    scenario = scenario_of("paper-qwen32b", cluster__prefill__hardware__buffer_gb=14)
    started = run_script(deployment_files(scenario, "agents")["vllm.sh"], tmp_path)
    assert started["p0"].transfer["kv_connector_extra_config"]["buffer_gb"] == 2


def test_stock_engines_share_out_the_nodes_dram(tmp_path):
    started = started_by("stock disaggregation", "vllm.sh", tmp_path)
    nixl, offloading = started["p0"].transfer["kv_connector_extra_config"]["connectors"]
    assert nixl == {"kv_connector": "NixlConnector", "kv_role": "kv_producer"}
    assert offloading["kv_connector_extra_config"]["cpu_bytes_to_use"] == 256e9
    assert started["d0"].transfer == {"kv_connector": "NixlConnector", "kv_role": "kv_consumer"}
    assert started_by("stock disaggregation", "sglang.sh", tmp_path)["p0"].option("--hicache-size") == "64"


def test_sglang_counts_an_instances_gpus_and_limits_over_all_its_ranks(tmp_path):
    last = started_by("MTP", "sglang.sh", tmp_path)["d0.3"]
    expected = {
        "--tp-size": "32",
        "--attn-dp-size": "32",
        "--ep-size": "32",
        "--nnodes": "4",
        "--node-rank": "3",
        "--dist-init-addr": "address-of-decode-0.invalid:20000",
        "--max-running-requests": str(32 * 1024),
        "--chunked-prefill-size": str(32 * 16384),
        "--speculative-num-steps": "2",
        "--speculative-num-draft-tokens": "3",
        "--kv-cache-dtype": "fp8_e4m3",
    }
    assert {flag: last.option(flag) for flag in expected} == expected


def test_a_context_that_may_not_fit_is_left_to_vllm(tmp_path):
    assert started_by("colocated with DRAM", "vllm.sh", tmp_path)["c0"].option("--max-model-len") == "262144"
    tight = started_by("colocated with HBM alone, and classes", "vllm.sh", tmp_path)["c0"]
    assert tight.option("--max-model-len") == "auto"


@pytest.mark.parametrize(
    ("name", "settings", "obstacle"),
    [
        ("paper-27b", {}, "sparse attention"),
        ("paper-qwen32b", {"cluster__mtp__draft_tokens": 1}, "such as MTP"),
        ("paper-qwen32b", {"cluster__model": "qwen3-32b", "cluster__decode__tp": 16}, "across hosts"),
        ("paper-660b", {"cluster__model": "qwen3.5-122b-a10b"}, "state-space"),
        ("paper-qwen32b", {"cluster__decode__hardware__buffer_gb": 0.2}, "under 3 blocks"),
    ],
)
def test_no_command_has_a_connector_that_would_refuse_it(name, settings, obstacle):
    scenario = scenario_of(name, "dualpath", **settings)
    files = deployment_files(scenario, "agents")
    assert obstacle in obstacles(scenario)[0]
    assert obstacles(scenario)[0] in files["README.md"]
    assert "NOT AS SIMULATED" in files["vllm.sh"]
    assert "DualPathConnector" not in files["vllm.sh"]
    assert "connector: dualpath" not in files["manifest.yaml"]


@pytest.mark.parametrize(
    ("name", "settings", "obstacle"),
    [
        ("paper-qwen32b", {"policy": "adaptive"}, "not in HBM"),
        ("paper-qwen32b", {"policy": "oracle"}, "free_io"),
        ("paper-qwen32b", {"policy__local_cache": True}, "no DRAM cache"),
        ("paper-qwen32b", {"cluster__prefill__kv_cache_tokens": 30000}, "all layers of a prompt"),
        ("h200-disaggregated", {"policy__keep_in": "dram"}, "needs a store"),
        ("h200-colocated", {"policy__peer_cache": True}, "another node's DRAM"),
    ],
)
def test_what_no_engine_does_is_an_obstacle(name, settings, obstacle):
    scenario = scenario_of(name, **settings)
    [reason] = obstacles(scenario)
    assert obstacle in reason
    [entry] = manifest_of(scenario, "agents").clusters
    require_fit(entry, entry.policy)


@pytest.mark.parametrize("shape", ["colocated with DRAM and a store", "stock disaggregation", "DualPath"])
def test_what_vllm_does_has_no_obstacle(shape):
    assert obstacles(scenario_shaped(shape)) == []
    assert best_engine(scenario_shaped(shape)) == "vllm"


def test_sglang_has_no_second_path():
    [obstacle] = obstacles_on(scenario_shaped("DualPath"), "sglang")
    assert "without the second read path" in obstacle


def test_an_engine_that_does_not_start_the_layout_gets_no_script():
    only_sglang = deployment_files(scenario_shaped("experts in a few groups"), "agents")
    assert set(only_sglang) == {"README.md", "scenario.yaml", "manifest.yaml", "sglang.sh", "values.yaml"}
    assert "engine: sglang" in only_sglang["manifest.yaml"]
    assert "sglang.sh" not in deployment_files(
        scenario_shaped("DualPath with instances that straddle nodes"), "a"
    )
    too_large = deployment_files(scenario_of("h200-colocated", cluster__colocated="{tp: 1, ep: 1}"), "agents")
    assert set(too_large) == {"README.md", "scenario.yaml", "manifest.yaml"}
    assert "does not fit" in too_large["README.md"]


@every_shape
def test_the_gateway_routes_every_layout(shape):
    scenario = scenario_shaped(shape)
    files = deployment_files(scenario, "agents")
    scripts = [name for name in files if name.endswith(".sh")]
    assert files["README.md"].count("twinpath-agent gateway --cluster agents") == len(scripts)
    [entry] = manifest_of(scenario, "agents").clusters
    assert set(EngineMap.of(entry).engines) == set(scenario.cluster.pools)


def test_all_three_pools_are_one_service_and_may_have_the_connector():
    assert "uncached tokens or more" in deployment_files(scenario_shaped("all three pools"), "a")["README.md"]
    assert obstacles(scenario_shaped("all three pools")) == []
    scenario = scenario_of("paper-qwen32b", "dualpath", cluster__colocated=NO_DRAM_CACHE)
    assert obstacles(scenario) == []
    assert {each.connector for each in manifest_of(scenario, "a").clusters[0].instances} == {"dualpath"}


def test_the_manifest_has_the_classes_without_their_traffic():
    files = deployment_files(scenario_shaped("colocated with HBM alone, and classes"), "agents")
    [entry] = yaml.safe_load(files["manifest.yaml"])["clusters"]
    assert entry["workload"] == {"classes": [{"name": "people", "priority": 1}, {"name": "rollouts"}]}
    assert "TWINPATH_CLASS_KEYS=people=KEY,rollouts=KEY" in files["README.md"]
    assert "--scheduling-policy priority" in files["vllm.sh"]


def test_the_readme_warns_of_requests_beyond_the_models_context():
    assert "serves up to 65,536 tokens" in deployment_files(scenario_shaped("a drafter"), "a")["README.md"]
    assert "serves up to" not in deployment_files(scenario_shaped("DualPath"), "a")["README.md"]


def test_a_users_text_stays_text(tmp_path):
    files = deployment_files(scenario_shaped("DualPath"), "-- Friday's $(touch made) plan\n`touch made`")
    model = "/models/Friday's $(touch made) *"
    started = run_script(files["vllm.sh"], tmp_path, model)["p0"]
    assert started.arguments[:2] == ["serve", model]
    assert started.option("--served-model-name") == "Friday-s-touch-made-plan-touch-made"
    assert not (tmp_path / "made").exists()


def test_a_script_says_what_it_lacks(tmp_path):
    script = deployment_files(scenario_shaped("DualPath"), "agents")["vllm.sh"]

    def complaint(name, **environment):
        run = subprocess.run(
            ["/bin/sh", "-s", name], input=script, env=environment, capture_output=True, text=True
        )
        assert run.returncode
        return run.stderr

    assert "TWINPATH_CONNECTOR_KEY" in complaint("p0", MODEL="model")
    assert "p0, p1, d0, d1" in complaint("p9", MODEL="model", TWINPATH_CONNECTOR_KEY="key")


def test_the_written_scenario_finds_its_trace_from_any_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my turns.csv").write_text(TURNS + "a,500,5,0,0\na,600,5,448,1\n")
    scenario = scenario_of(trace="my turns.csv")
    BundleOutput(tmp_path / "new/out").write(scenario, "agents")
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "Not as simulated: The DualPath connector" in printed.err
    assert twin.simulate(twin.load_scenario("new/out/scenario.yaml")).jct_s == twin.simulate(scenario).jct_s


def test_an_output_folder_is_refused_before_the_run_if_a_file_would_be_lost(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    BundleOutput(tmp_path, [tmp_path / "plan.csv"])
    with pytest.raises(InputError, match="is not a folder"):
        BundleOutput(tmp_path / "notes.txt/out")
    with pytest.raises(InputError, match=r"README\.md too"):
        BundleOutput(tmp_path, [None, tmp_path / "README.md"])
    (tmp_path / "manifest-vllm.yaml").write_text("from an older deployment")
    with pytest.raises(InputError, match=r"already holds manifest-vllm\.yaml"):
        BundleOutput(tmp_path)
