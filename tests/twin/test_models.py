import csv
import json
import sys
from typing import get_args

import pytest
from typer.testing import CliRunner

from controlplane.cli.main import app
from twin import InputError, catalog, load_model
from twin.models import families
from twin.models.attention.base import KvDtype

LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}
NEW_FAMILY = """
from twin.models.config import LayerStack, full_and_sliding_layers

MODEL_TYPES = ("windowed",)

def read_layers(config):
    return LayerStack(attention=full_and_sliding_layers(config, config["num_hidden_layers"]))
"""


def test_a_config_gives_llama_3_8b(write):
    model = load_model(write("model/config.json", json.dumps(LLAMA)).parent)
    assert model.parameters == pytest.approx(8.03e9, rel=0.001)
    assert (model.kv_bytes_per_token("bf16"), model.kv_bytes_per_token("fp8")) == (131_072, 65_536)
    assert model.kv_bytes_per_token("fp32") == 262_144


def test_a_family_with_experts_may_have_only_dense_layers(write):
    experts = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    dense = LLAMA | experts | {"model_type": "qwen3_moe", "mlp_only_layers": list(range(32))}
    model = load_model(write("config.json", json.dumps(dense)))
    assert model.experts is None
    assert model.parameters == pytest.approx(8.03e9, rel=0.001)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mamba"}, "'mamba' is not understood"),
        ({"model_type": "gpt_oss"}, "needs the key 'layer_types'"),
        ({"num_hidden_layers": -1}, "layers"),
        ({"hidden_size": "wide"}, "not a positive whole number"),
        ({"hidden_size": "4096"}, "remove the quotes from hidden_size"),
    ],
)
def test_what_is_not_understood_is_refused(write, change, message):
    with pytest.raises(InputError, match=message):
        load_model(write("config.json", json.dumps(LLAMA | change)))


def test_every_public_config_gives_the_expected_sizes(data):
    rows = list(csv.DictReader((data / "models/expected.csv").read_text().splitlines()))
    assert rows
    for row in rows:
        model = load_model(data / f"models/{row['model']}.json")
        billions = [model.parameters / 1e9, model.active_parameters / 1e9]
        assert billions == pytest.approx([float(row["total_B"]), float(row["active_B"])], rel=0.005), row
        assert model.kv_bytes_per_token("bf16") == int(row["kv_bytes_per_token_bf16"]), row
        assert model.state_bytes_per_sequence("bf16") == int(row["state_bytes_per_seq"]), row
        if row["model"].lower() in catalog.entries("models"):
            assert load_model(row["model"]).attention == model.attention
            assert load_model(row["model"]).parameters == model.parameters


def test_a_family_is_one_new_file(write, monkeypatch):
    source = write("more/windowed.py", NEW_FAMILY)
    monkeypatch.setattr(families, "__path__", [*families.__path__, str(source.parent)])
    families.readers.cache_clear()
    try:
        config = LLAMA | {"model_type": "windowed", "sliding_window": 4096}
        model = load_model(write("config.json", json.dumps(config)))
    finally:
        families.readers.cache_clear()
        sys.modules.pop("twin.models.families.windowed", None)
    assert model.kv_bytes_per_token("bf16") == 0
    assert model.state_bytes_per_sequence("bf16") == 4096 * 131_072


@pytest.mark.parametrize(
    ("model_types", "message"), [('("windowed")', "must be a tuple"), ('("llama",)', "another family reads")]
)
def test_a_family_that_claims_the_wrong_types_is_refused(write, monkeypatch, model_types, message):
    source = write("more/windowed.py", NEW_FAMILY.replace('("windowed",)', model_types))
    monkeypatch.setattr(families, "__path__", [*families.__path__, str(source.parent)])
    try:
        with pytest.raises(TypeError, match=message):
            families.readers.__wrapped__()
    finally:
        sys.modules.pop("twin.models.families.windowed", None)


def test_deepseek_v32_in_fp8_keeps_its_scales_and_its_indexer():
    assert load_model("deepseek-v3.2").kv_bytes_per_token("fp8") == 61 * (656 + 132)


@pytest.mark.parametrize("kv_dtype", get_args(KvDtype))
def test_the_model_command_takes_every_kv_dtype_that_a_scenario_does(kv_dtype):
    result = CliRunner().invoke(app, ["model", "qwen3-235b-a22b", "--kv-dtype", kv_dtype])
    assert result.exit_code == 0, result.output
