"""What the connector cannot serve correctly, it refuses at start-up, by name."""

import json
import shutil
import socket

import pytest

from benchmarks.ports import free_port
from benchmarks.real.engine import MODELS, connector_option
from tests.engines.rig import launch_engine, require_engines, run_beside_vllm

REFUSED = {
    "pipeline parallelism": {"pipeline_parallel_size": 2},
    "context parallelism": {"tensor_parallel_size": 4, "decode_context_parallel_size": 2},
    "--prefix-caching-hash-algo xxhash": {"prefix_caching_hash_algo": "xxhash"},
    "a pooling model": {"runner": "pooling"},
    "speculative decoding by draft_model": {
        "speculative_config": {
            "method": "draft_model",
            "model": str(MODELS / "gqa"),
            "num_speculative_tokens": 2,
        }
    },
}
CHECK_SETTINGS = """
import json, sys
from vllm.config import KVTransferConfig
from vllm.engine.arg_utils import EngineArgs
from twinpath_connector.engine.support import require_supported_settings
from twinpath_connector.errors import SetupError
from twinpath_connector.settings import ConnectorSettings

model, transfer, cases = sys.argv[1], *map(json.loads, sys.argv[2:])
for options in cases:
    arguments = EngineArgs(model=model, kv_transfer_config=KVTransferConfig(**transfer), **options)
    config = arguments.create_engine_config()
    try:
        require_supported_settings(config, ConnectorSettings(store="store"))
        print("VERDICT accepted")
    except SetupError as error:
        print("VERDICT", error)
"""


def test_settings_are_refused_by_name(stack):
    require_engines()
    cases = json.dumps([{}, *REFUSED.values()])
    _, transfer = connector_option("colocated", "store")
    printed = run_beside_vllm(stack, CHECK_SETTINGS, MODELS / "gqa", transfer, cases)
    plain, *verdicts = [line for line in printed if line.startswith("VERDICT")]
    assert plain == "VERDICT accepted"
    for name, verdict in zip(REFUSED, verdicts, strict=True):
        assert f"does not support {name}" in verdict


def test_an_engine_with_a_sliding_window_in_every_layer_does_not_start(stack):
    require_engines()
    model = shutil.copytree(MODELS / "gqa", stack.folder / "windowed")
    config = json.loads((model / "config.json").read_text())
    windowed = {"model_type": "mistral", "architectures": ["MistralForCausalLM"], "sliding_window": 256}
    (model / "config.json").write_text(json.dumps(config | windowed))
    engine = launch_engine(stack, "windowed", model, connector_option("colocated", stack.folder / "store"))
    with pytest.raises(AssertionError):
        engine.wait_until_ready()
    assert "does not support this model's KV cache (SlidingWindowSpec)" in engine.process.log.read_text()


def test_an_engine_whose_connector_port_is_taken_says_so_and_closes_its_sessions(stack):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        connector = connector_option("colocated", f"http://127.0.0.1:{free_port()}", port=port)
        engine = launch_engine(stack, "second", "gqa", connector)
        with pytest.raises(AssertionError):
            engine.wait_until_ready()
    log = engine.process.log.read_text()
    assert f"The connector cannot listen on 127.0.0.1:{port}" in log
    assert "Unclosed client session" not in log
