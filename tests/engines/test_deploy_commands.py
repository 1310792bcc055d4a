"""vLLM's own parser takes the commands that Twinpath writes, and the connector takes its settings."""

import json

import yaml

from benchmarks.real.engine import MODELS
from tests.deployments import SHAPES, run_script, scenario_shaped
from tests.engines.rig import require_engines, run_beside_vllm
from tests.kubernetes.chart import EXAMPLE, engine_commands, render
from twin.deploy.bundle import deployment_files

CHECK_COMMANDS = """
import dataclasses, json, sys, typing
from vllm.config import KVTransferConfig
from vllm.config.speculative import SpeculativeConfig, SpeculativeMethod
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS
from vllm.utils.argparse_utils import FlexibleArgumentParser
from twinpath_connector.engine.support import require_supported_settings
from twinpath_connector.settings import ConnectorSettings

serve = ServeSubcommand()
parser = FlexibleArgumentParser()
serve.subparser_init(parser.add_subparsers(dest="subparser"))

for label, arguments in json.load(open(sys.argv[1])).items():
    parsed = parser.parse_args(arguments)
    serve.validate(parsed)
    parsed.model = parsed.model_tag
    engine = AsyncEngineArgs.from_cli_args(parsed)
    assert engine.quantization in (None, *QUANTIZATION_METHODS), label

    transfer = engine.kv_transfer_config
    parts = transfer.kv_connector_extra_config.get("connectors", []) if transfer else []
    for part in [KVTransferConfig(**part) for part in parts] + ([transfer] if transfer else []):
        KVConnectorFactory.get_connector_class(part)

    speculation = engine.speculative_config
    if speculation:
        assert speculation["method"] in typing.get_args(SpeculativeMethod), label
        assert set(speculation) <= {field.name for field in dataclasses.fields(SpeculativeConfig)}, label

    # The small model has no MTP layer, and a CPU cannot quantise it.
    engine.speculative_config = None
    engine.quantization = None
    engine.hf_overrides = json.loads(sys.argv[2])
    config = engine.create_engine_config(headless=parsed.headless)
    if transfer and transfer.kv_connector == "DualPathConnector":
        require_supported_settings(config, ConnectorSettings.parse(transfer.kv_connector_extra_config))
        assert not speculation, label
    parallel = config.parallel_config
    first_rank = parallel.data_parallel_rank
    print("CHECKED", json.dumps([label, {
        "ranks": list(range(first_rank, first_rank + parallel.data_parallel_size_local)),
        "gpus": parallel.local_world_size * parallel.data_parallel_size_local,
        "balances_all_ranks": not (parallel.data_parallel_hybrid_lb or parallel.data_parallel_external_lb),
    }]))
"""
AS_A_LARGE_MOE_MODEL = {
    "architectures": ["MixtralForCausalLM"],
    "num_local_experts": 64,
    "num_attention_heads": 64,
    "max_position_embeddings": 262144,
}
SHAPES_AS_PODS = ["DualPath with wide EP", "TP and DP across hosts", "colocated with DRAM and a store"]


def commands_of_the_chart():
    """Return the commands of the chart's example, and of the shapes whose pods differ most from a script."""
    values = {"the example": yaml.safe_load(EXAMPLE.read_text())}
    for shape in SHAPES_AS_PODS:
        files = deployment_files(scenario_shaped(shape), "agents")
        values[shape] = yaml.safe_load(files.get("values-vllm.yaml", files["values.yaml"]))
    checkpoint = {"engines": {"checkpoint": str(MODELS / "gqa")}}
    return {
        f"{label}: pod {name}": each
        for label, its_values in values.items()
        for name, each in engine_commands(render(its_values, checkpoint)).items()
    }


def test_vllm_takes_every_command_and_gives_it_the_gpus_and_ranks_that_were_meant(stack, tmp_path):
    require_engines()
    started = {}
    for shape in SHAPES:
        script = deployment_files(scenario_shaped(shape), "agents").get("vllm.sh", "")
        started |= {
            f"{shape}: {name}": each for name, each in run_script(script, tmp_path, MODELS / "gqa").items()
        }
    started |= commands_of_the_chart()
    commands = tmp_path / "commands.json"
    commands.write_text(json.dumps({label: each.arguments for label, each in started.items()}))

    printed = run_beside_vllm(stack, CHECK_COMMANDS, commands, json.dumps(AS_A_LARGE_MOE_MODEL))
    configs = dict(json.loads(line.removeprefix("CHECKED")) for line in printed if line.startswith("CHECKED"))
    assert configs.keys() == started.keys()
    for label, config in configs.items():
        assert config["gpus"] == len(started[label].environment["CUDA_VISIBLE_DEVICES"].split(",")), label
        assert config["balances_all_ranks"], label
    assert configs["DualPath with wide EP: d0.2"]["ranks"] == [8, 9, 10, 11]
    assert configs["DualPath with instances that straddle nodes: p1.1"]["ranks"] == [1, 2]
    assert [configs[f"TP and DP across hosts: c0.{node}"]["ranks"] for node in range(4)] == [
        [0],
        [0],
        [1],
        [1],
    ]
    for shape, pool in ("DualPath with wide EP", "decode"), ("TP and DP across hosts", "colocated"):
        for node in range(4):
            assert configs[f"{shape}: pod {pool}.{node}"] == configs[f"{shape}: {pool[0]}0.{node}"]
