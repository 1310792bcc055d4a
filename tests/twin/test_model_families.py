"""The expected parameters are those of the model that transformers builds, or else the published ones."""

import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from controlplane.cli.main import app
from tests.twin.model_configs import (
    GLM_5,
    KIMI_K2,
    LLAMA4_MAVERICK,
    LLAMA_8B,
    MISTRAL_7B,
    MIXTRAL,
    NEMOTRON_3_SUPER,
    QWEN3_235B,
    QWEN35_27B,
    config,
    delta_net,
    experts,
    latent,
    load,
    without,
)
from twin import InputError, load_model, load_scenario, simulate
from twin.analysis.estimate.points import read_points
from twin.analysis.estimate.serving import estimate
from twin.cost.attention import AttentionCost
from twin.cost.roofline import Roofline
from twin.models.model import Model
from twin.schema import brief
from twin.specs.calibration import Calibration
from twin.specs.cluster import Layout
from twin.specs.hardware import Hardware

GLM_52_INDEXERS = ["full"] * 2 + ["full", "shared", "shared", "shared"] * 19
GEMMA_4 = {"head_dim": 256, "global_head_dim": 512, "sliding_window": 1024}
GEMMA_4_26B = config("gemma4_text", 2816, 30, 16, 8, 262144, 2112, **GEMMA_4) | {
    "hidden_size_per_layer_input": 0,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 2,
    "enable_moe_block": True,
    "num_experts": 128,
    "top_k_experts": 8,
    "moe_intermediate_size": 704,
}
GEMMA_4_E2B = config("gemma4_text", 1536, 35, 8, 1, 262144, 6144, **GEMMA_4) | {
    "sliding_window": 512,
    "layer_types": (["sliding_attention"] * 4 + ["full_attention"]) * 7,
    "num_kv_shared_layers": 20,
    "use_double_wide_mlp": True,
}
NEMOTRON_H_56B = config("nemotron_h", 8192, 118, 64, 8, 131072, 32768) | {
    "hybrid_override_pattern": "M-" * 54 + "*" * 10,
    "attention_head_dim": 128,
    "mamba_num_heads": 256,
    "mamba_head_dim": 64,
    "ssm_state_size": 256,
    "n_groups": 8,
    "conv_kernel": 4,
}
MINIMAX_M3 = config("minimax_m3", 6144, 60, 64, 4, 200064, 3072, head_dim=128) | {
    "num_local_experts": 128,
    "num_experts_per_tok": 4,
    "shared_intermediate_size": 3072,
    "dense_intermediate_size": 12288,
    "moe_layer_freq": [0] * 3 + [1] * 57,
    "sparse_attention_config": {
        "sparse_attention_freq": [0] * 3 + [1] * 57,
        "sparse_num_index_heads": 4,
        "sparse_index_dim": 128,
        "sparse_topk_blocks": 16,
        "sparse_block_size": 128,
    },
}
MIMO_V2 = config("mimo_v2_flash", 4096, 48, 64, 4, 152576, 16384, head_dim=192, v_head_dim=128) | {
    **experts(256, 8, 2048, n_shared_experts=None, moe_layer_freq=[0] + [1] * 47),
    "hybrid_layer_pattern": [0] * 9 + [1] * 39,
    "sliding_window": 128,
    "swa_num_attention_heads": 64,
    "swa_num_key_value_heads": 8,
    "swa_head_dim": 192,
    "swa_v_head_dim": 128,
}
KIMI_LINEAR = config("kimi_linear", 2304, 27, 32, 32, 163840, 9216) | {
    **latent(None, 128, 128),
    **experts(256, 8, 1024, num_shared_experts=1, first_k_dense_replace=1),
    "linear_attn_config": {
        "head_dim": 128,
        "num_heads": 32,
        "short_conv_kernel_size": 4,
        "kda_layers": [layer for layer in range(1, 27) if layer % 4],
    },
}
STEP_35 = config("step3p5", 4096, 45, 64, 8, 128896, 11264, head_dim=128, sliding_window=512) | {
    **experts(288, 8, 1280, share_expert_dim=1280),
    "moe_layers_enum": ",".join(map(str, range(3, 45))),
    "layer_types": (["full_attention"] + ["sliding_attention"] * 3) * 12,
    "attention_other_setting": {"num_attention_heads": 96},
}
GLM_45 = config("glm4_moe", 5120, 92, 96, 8, 151552, 12288, head_dim=128) | experts(
    160, 8, 1536, n_shared_experts=1, first_k_dense_replace=3
)
GLM_47_FLASH = (
    config("glm4_moe_lite", 2048, 47, 20, 20, 154880, 10240)
    | latent(768, 192, 256)
    | experts(64, 4, 1536, n_shared_experts=1)
)
QWEN3_NEXT = (
    config("qwen3_next", 2048, 48, 16, 2, 151936, 5120)
    | delta_net(32)
    | experts(512, 10, 512, shared_expert_intermediate_size=512)
)
QWEN2_MOE = config("qwen2_moe", 2048, 24, 16, 16, 151936, 5632) | experts(
    60, 4, 1408, shared_expert_intermediate_size=5632
)
GEMMA_3_27B = config("gemma3_text", 5376, 62, 32, 16, 262208, 21504, head_dim=128, sliding_window=1024)
PHI_MOE = MIXTRAL | {"model_type": "phimoe", "vocab_size": 32064, "intermediate_size": 6400}


def delta_net_state(value_heads, key_heads=16):
    return value_heads * 128 * 128 * 4 + 3 * (2 * key_heads + value_heads) * 128 * 2


def mamba_state(heads, state_dim):
    return heads * 64 * state_dim * 4 + 3 * (heads * 64 + 2 * 8 * state_dim) * 2


# Each has billions of parameters, KV bytes for each token, and bytes of state for each sequence.
FAMILIES = {
    "mistral": (MISTRAL_7B, 7.242, 131_072, 0),
    "mistral with a window": (MISTRAL_7B | {"sliding_window": 4096}, 7.242, 0, 4096 * 131_072),
    "ministral 3": (config("ministral3", 4096, 34, 32, 8, 131072, 14336), 8.490, 34 * 4096, 0),
    "mixtral": (MIXTRAL, 46.70, 131_072, 0),
    "glm-4": (config("glm4", 4096, 40, 32, 2, 151552, 13696), 9.400, 40 * 1024, 0),
    "glm-4.5": (GLM_45, 352.8, 92 * 4096, 0),
    "glm-4.7-flash": (GLM_47_FLASH, 29.94, 47 * 1152, 0),
    "glm-5": (GLM_5, 743.9, 109_824, 0),
    "glm-5.2": (GLM_5 | {"indexer_types": GLM_52_INDEXERS}, 743.4, 95_232, 0),
    "llama 4": (LLAMA4_MAVERICK, 400.7, 12 * 4096, 36 * 8192 * 4096),
    "gemma": (config("gemma", 3072, 28, 16, 16, 256000, 24576), 8.538, 28 * 16_384, 0),
    "gemma 2": (config("gemma2", 3584, 42, 16, 8, 256000, 14336), 9.242, 21 * 8192, 21 * 4096 * 8192),
    "gemma 3": (GEMMA_3_27B, 27.01, 10 * 8192, 52 * 1024 * 8192),
    "gemma 4 moe": (GEMMA_4_26B, 25.23, 5 * 4096, 25 * 1024 * 8192),
    "gemma 4 e2b": (GEMMA_4_E2B, 4.629, 3 * 2048, 12 * 512 * 1024),
    "phi-2": (config("phi", 2560, 32, 32, None, 51200, 10240), 2.779, 32 * 10_240, 0),
    "phi-3.5": (config("phi3", 3072, 32, 32, 32, 32064, 8192, sliding_window=262144), 3.821, 32 * 12_288, 0),
    "phi-4": (config("phi3", 5120, 40, 40, 10, 100352, 17920), 14.66, 40 * 5120, 0),
    "phi moe": (PHI_MOE | {"num_local_experts": 16}, 41.87, 131_072, 0),
    "nemotron-h": (NEMOTRON_H_56B, 56.32, 10 * 4096, 54 * mamba_state(256, 256)),
    "nemotron 3": (NEMOTRON_3_SUPER, 120.7, 8 * 1024, 40 * mamba_state(128, 128)),
    "qwen2 moe": (QWEN2_MOE, 14.32, 24 * 8192, 0),
    "qwen3-next": (QWEN3_NEXT, 79.67, 12 * 2048, 36 * delta_net_state(32)),
    "qwen3.5 dense": (QWEN35_27B, 26.90, 65_536, 48 * delta_net_state(48)),
    "qwen3-vl": (QWEN3_235B | {"model_type": "qwen3_vl_moe_text"}, 235.1, 192_512, 0),
    "minimax-m3": (MINIMAX_M3, 426.2, 60 * 2048 + 57 * 256, 0),
    "mimo-v2": (MIMO_V2, 308.8, 9 * 2560, 39 * 128 * 5120),
    "kimi linear": (KIMI_LINEAR, 49.12, 7 * 1152, 20 * delta_net_state(32, key_heads=32)),
    "step-3.5": (STEP_35, 196.96, 12 * 4096, 33 * 512 * 4096),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gives_its_sizes_with_no_warning(write, family):
    values, billions, kv_bytes, state_bytes = FAMILIES[family]
    model = load(write, values)
    assert model.parameters == pytest.approx(billions * 1e9, rel=0.0005)
    assert model.kv_bytes_per_token("bf16") == kv_bytes
    assert model.state_bytes_per_sequence("bf16") == state_bytes
    assert model.weight_bytes == 2 * model.parameters
    assert model.warnings == ()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_can_be_stored_and_simulated(write, family):
    model = load(write, FAMILIES[family][0])
    assert Model.model_validate(json.loads(json.dumps(brief(model)))) == model
    pool = {"nodes": 2, "hardware": "hgx-b200", "tp": 2}
    cluster = {"model": "checkpoint", "prefill": pool, "decode": pool}
    trace = write(
        "turns.csv", "trajectory,input_tokens,output_tokens,hit_tokens\na,9000,20,0\na,9500,20,8960\n"
    )
    result = simulate(load_scenario(write("scenario.json", json.dumps({"cluster": cluster})), trace=trace))
    assert 0 < result.tpot_s.mean < 0.1


def test_mistral_has_exactly_its_matrices(write):
    assert load(write, MISTRAL_7B).parameters == 7_241_465_856


@pytest.mark.parametrize(
    "keys",
    [
        {"index_topk_freq": 4, "index_skip_topk_offset": 3},
        {"index_topk_pattern": "FF" + "FSSS" * 19},
        {"indexer_types": GLM_52_INDEXERS, "index_topk_freq": 4, "index_topk_pattern": None},
    ],
)
def test_shared_indexers_are_read_however_they_are_written(write, keys):
    model = load(write, GLM_5 | keys)
    assert model.kv_bytes_per_token("bf16") == 95_232
    assert model.warnings == ()


def reads_in_a_step(model, context, tp=1):
    return AttentionCost(model, "bf16", tp, flops_per_s=float("inf"), bytes_per_s=1).decode_s(context, 1)


def test_a_layer_that_borrows_its_index_is_still_sparse_and_scans_no_keys(write):
    model = load(write, GLM_5 | {"indexer_types": GLM_52_INDEXERS})
    assert reads_in_a_step(model, 100_000) == 78 * 2048 * 1152 + 21 * 100_000 * 256


def test_a_layer_that_borrows_its_cache_still_reads_it(write):
    assert reads_in_a_step(load(write, GEMMA_4_E2B), 10_000) == 7 * 10_000 * 2048 + 28 * 512 * 1024


def test_an_indexers_keys_are_whole_on_every_gpu(write):
    model = load(write, MINIMAX_M3)
    assert model.kv_bytes_per_token("bf16", tp=4) == 60 * 2048 + 4 * 57 * 256
    selected_and_full = (57 * 2048 + 3 * 10_000) * 2048 / 4
    assert reads_in_a_step(model, 10_000, tp=4) == selected_and_full + 57 * 10_000 * 256


@pytest.mark.parametrize(("cached", "new"), [(0, 5000), (0, 20_000), (8000, 400), (30_000, 100)])
def test_chunked_attention_sees_only_its_own_chunk(write, cached, new):
    model = load(write, LLAMA4_MAVERICK | {"layer_types": ["chunked_attention"] * 48})
    visits = sum(position % 8192 + 0.5 for position in range(cached, cached + new))
    flops = AttentionCost(model, "bf16", 1, flops_per_s=1, bytes_per_s=float("inf")).prefill_s(cached, new)
    assert flops == pytest.approx(48 * visits * 4 * 40 * 128)
    assert reads_in_a_step(model, cached + new) == 48 * ((cached + new) % 8192) * 4096


def test_llama_4_reads_its_lists_of_layers(write):
    model = load(write, LLAMA4_MAVERICK | {"no_rope_layers": [1, 0] * 24, "moe_layers": [1, 2, 3]})
    assert (model.kv_bytes_per_token("bf16"), model.moe_layers) == (24 * 4096, 3)
    assert load(write, LLAMA4_MAVERICK | {"no_rope_layers": []}) == load(write, LLAMA4_MAVERICK)


def test_nemotron_may_list_its_layers_by_name(write):
    names = {"M": "mamba", "E": "moe", "*": "attention"}
    listed = [names[letter] for letter in NEMOTRON_3_SUPER["hybrid_override_pattern"]]
    values = without(NEMOTRON_3_SUPER, "hybrid_override_pattern", "num_hidden_layers")
    assert load(write, values | {"layers_block_type": listed}) == load(write, NEMOTRON_3_SUPER)


def test_each_of_nemotrons_layers_has_one_all_reduce(write):
    model = load(write, NEMOTRON_3_SUPER)
    roofline = Roofline(model, Hardware(preset="hgx-h200"), Layout(tp=8), "bf16", Calibration())
    one_s = roofline.network.all_reduce(2 * 100 * 4096, 8).seconds
    assert roofline.forward(100, 100, 1).collectives_s == pytest.approx(88 * one_s)


def test_a_pruned_llama_has_layers_with_no_attention_and_mlps_of_several_widths(write):
    whole = {"attention": {"n_heads_in_group": 4}, "ffn": {"ffn_mult": 5.25}}
    pruned = {"attention": {"no_op": True}, "ffn": {"ffn_mult": 2.625}}
    values = LLAMA_8B | {"model_type": "nemotron-nas", "block_configs": [whole] * 22 + [pruned] * 10}
    model = load(write, values)
    removed = 10 * 4096 * (2 * 4096 + 2 * 1024 + 3 * 7168)
    assert model.parameters == load(write, LLAMA_8B).parameters - removed
    assert (model.listed_layers, model.kv_bytes_per_token("bf16")) == (32, 22 * 4096)


def test_phi_3_small_says_that_its_sparse_layers_are_timed_as_dense(write):
    values = config("phi3small", 4096, 32, 32, 8, 100352, None, ff_intermediate_size=14336)
    model = load(write, values)
    assert model.parameters == pytest.approx(7.39e9, rel=0.001)
    assert "block-sparse" in model.warnings[0]


def test_layers_that_attend_to_an_image_have_weights_but_no_kv(write):
    model = load(write, {"model_type": "mllama", "text_config": {"model_type": "mllama_text_model"}})
    assert model.parameters == pytest.approx(9.775e9, rel=0.0005)
    assert model.kv_bytes_per_token("bf16") == 32 * 4096


@pytest.mark.parametrize("key", ["text_config", "llm_config", "language_config"])
def test_a_vision_model_is_its_text_part(write, key):
    wrapped = {"model_type": "any_wrapper", key: MISTRAL_7B, "vision_config": {"depth": 27}, "patch_size": 14}
    assert load(write, wrapped) == load(write, MISTRAL_7B)


def test_a_nested_config_takes_the_defaults_of_transformers(write):
    llava = load(write, {"model_type": "llava", "text_config": {"max_position_embeddings": 4096}})
    assert llava.parameters == pytest.approx(6.738e9, rel=0.0005)
    gemma = {
        "model_type": "gemma3",
        "text_config": without(GEMMA_3_27B, "vocab_size", "max_position_embeddings"),
    }
    assert load(write, gemma) == load(write, GEMMA_3_27B)


def test_a_plain_config_gets_no_default_for_a_main_dimension(write):
    with pytest.raises(InputError, match="needs the key 'hidden_size'"):
        load(write, without(LLAMA_8B, "hidden_size"))


@pytest.mark.parametrize(
    ("values", "key"),
    [
        (LLAMA_8B, "hidden_size"),
        (LLAMA_8B, "max_position_embeddings"),
        (LLAMA_8B, "model_type"),
        (MIXTRAL, "num_local_experts"),
        (KIMI_K2, "n_routed_experts"),
        (KIMI_K2, "first_k_dense_replace"),
        (GLM_5, "index_topk"),
        (GEMMA_3_27B, "sliding_window"),
        (NEMOTRON_3_SUPER, "hybrid_override_pattern"),
        ({"model_type": "llava"}, "text_config"),
    ],
)
def test_a_null_is_named(write, values, key):
    with pytest.raises(InputError, match=f"{key} is null"):
        load(write, values | {key: None})


@pytest.mark.parametrize("key", ["head_dim", "layer_types", "quantization_config", "tie_word_embeddings"])
def test_a_null_is_absent_where_transformers_takes_it_so(write, key):
    assert load(write, LLAMA_8B | {key: None}) == load(write, LLAMA_8B)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (GLM_5 | {"indexer_types": ["full"] * 77}, "indexer_types must have one entry for each"),
        (GLM_5 | {"indexer_types": ["half"] * 78}, "indexer_types has 'half'"),
        (NEMOTRON_3_SUPER | {"hybrid_override_pattern": "X" * 88}, "hybrid_override_pattern has 'X'"),
        (LLAMA_8B | {"num_key_value_heads": 7}, "num_key_value_heads is 7, which does not divide"),
        (LLAMA_8B | {"num_hidden_layers": 10**9}, "num_hidden_layers is 1000000000"),
        (LLAMA_8B | {"tie_word_embeddings": "false"}, "tie_word_embeddings is 'false'"),
        (without(MIXTRAL, "num_local_experts"), "needs the key .*'num_local_experts'"),
    ],
)
def test_a_wrong_value_is_refused_by_its_key(write, values, message):
    with pytest.raises(InputError, match=message):
        load(write, values)


@pytest.mark.parametrize(
    "keys",
    [
        {"indexer_types": ["full"] * 32},
        {"num_kv_shared_layers": 8},
        {"sliding_window": 4096},
        {"attention_variant": "folded"},
        {"brand_new_width": 512},
    ],
)
def test_an_unknown_key_that_may_change_the_cost_gets_a_warning(write, keys):
    [key] = keys
    for values in (LLAMA_8B | keys, {"text_config": LLAMA_8B | keys}):
        [warning] = load(write, values).warnings
        assert key in warning


def test_harmless_keys_get_no_warning(write):
    harmless = {
        "architectures": ["LlamaForCausalLM"],
        "_name_or_path": "somewhere",
        "eos_token_id": [1, 2],
        "rope_scaling": {"factor": 8},
        "rms_norm_eps": 1e-5,
        "attention_bias": True,
        "hidden_act": "silu",
        "torch_dtype": "float16",
        "router_aux_loss_coef": 0.001,
        "num_return_sequences": 1,
        "trained_by": "a team",
        "use_new_attention": False,
        "new_window": None,
    }
    assert load(write, LLAMA_8B | harmless) == load(write, LLAMA_8B)


def test_the_model_command_and_a_simulation_show_the_warning(write):
    path = write("config.json", json.dumps(LLAMA_8B | {"num_kv_shared_layers": 8}))
    [warning] = load_model(path).warnings
    assert warning in CliRunner().invoke(app, ["model", str(path)]).stdout
    assert json.loads(CliRunner().invoke(app, ["model", str(path), "--json"]).stdout)["warnings"] == [warning]
    trace = write("turns.csv", "trajectory,input_tokens,output_tokens,hit_tokens\na,100,2,0\n")
    scenario = load_scenario("paper-qwen32b", trace=trace, settings=[f"cluster.model={path}"])
    sent = type(scenario).model_validate(json.loads(json.dumps(brief(scenario))))
    assert warning in simulate(sent).warnings


def test_an_estimate_shows_the_warning(write):
    model = load(write, LLAMA_8B | {"num_kv_shared_layers": 8})
    table = "id,model,gpu,attn_tp,num_gpus,isl,osl,concurrency\na,qwen3-32b,h200,1,1,100,10,1\n"
    [point] = read_points(write("points.csv", table))
    assert model.warnings[0] in estimate(replace(point, model=model)).warnings
