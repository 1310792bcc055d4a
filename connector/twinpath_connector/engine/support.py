"""Which models and settings the connector serves, and all that decides the bytes of their KV."""

import json
from hashlib import blake2b
from typing import NamedTuple, NoReturn

import vllm
from vllm.config import VllmConfig
from vllm.v1.kv_cache_interface import KVCacheConfig

from twinpath_connector.blocks import BlockFormat
from twinpath_connector.engine.cache_groups import describe
from twinpath_connector.errors import SetupError
from twinpath_connector.settings import ConnectorSettings

DRAFTERS_WITHOUT_KV = ("ngram", "ngram_gpu", "suffix", "medusa", "mlp_speculator")
PLAIN_KV_TYPES = ("auto", "float16", "bfloat16", "fp8", "fp8_e4m3", "fp8_e5m2")
ROPES_THAT_FOLLOW_THE_LENGTH = ("longrope", "dynamic")


class KvLayout(NamedTuple):
    layer_names: list[str]
    blocks: int
    block_tokens: int
    all_heads: int
    format: BlockFormat


def require_supported_settings(config: VllmConfig, settings: ConnectorSettings) -> None:
    parallel = config.parallel_config
    speculation = config.speculative_config
    hash_algorithm = config.cache_config.prefix_caching_hash_algo
    if config.kv_transfer_config.kv_connector != "DualPathConnector":
        _refuse(f"being one part of {config.kv_transfer_config.kv_connector}")
    if config.model_config.runner_type != "generate":
        _refuse(f"a {config.model_config.runner_type} model")
    if parallel.pipeline_parallel_size > 1:
        _refuse("pipeline parallelism (--pipeline-parallel-size)")
    if parallel.decode_context_parallel_size > 1 or parallel.prefill_context_parallel_size > 1:
        _refuse("context parallelism (--decode-context-parallel-size, --prefill-context-parallel-size)")
    if parallel.enable_dbo and settings.layerwise:
        _refuse('dual-batch overlap (--enable-dbo) with layerwise loading. Set "layerwise": false')
    if speculation and speculation.method not in DRAFTERS_WITHOUT_KV:
        _refuse(f"speculative decoding by {speculation.method}, whose draft KV depends on the next token")
    if config.cache_config.cache_dtype not in PLAIN_KV_TYPES:
        _refuse(f"--kv-cache-dtype {config.cache_config.cache_dtype}")
    if not hash_algorithm.startswith("sha256"):
        _refuse(f"--prefix-caching-hash-algo {hash_algorithm}, since prompts could be made to collide")


def kv_layout(config: VllmConfig, cache: KVCacheConfig) -> KvLayout:
    """Describe the engine's KV cache, or refuse it unless every layer keeps the same KV for every token."""
    groups = [describe(group) for group in cache.kv_cache_groups]
    if len(groups) != 1 or len(groups[0].specs) != 1 or not groups[0].keeps_every_token:
        kinds = ", ".join(group.kinds for group in groups) or "none"
        _refuse(
            f"this model's KV cache ({kinds}). It serves causal GQA and MLA, but not state-space layers, "
            "sparse attention's indexer, or a sliding window in every layer"
        )
    [spec] = groups[0].specs
    if spec.num_head_slots or spec.page_size_padded or spec.tokens_per_state != 1:
        _refuse("a KV cache whose heads are packed, padded or compressed")
    if cache.hash_block_size not in (None, spec.block_size):
        _refuse(f"prefixes hashed by {cache.hash_block_size} tokens in blocks of {spec.block_size}")
    all_heads = 1 if config.model_config.use_mla else config.model_config.get_total_num_kv_heads()
    layer_bytes = spec.page_size_bytes // spec.num_kv_heads * all_heads
    names = list(cache.kv_cache_groups[0].layer_names)
    return KvLayout(
        names, cache.num_blocks, spec.block_size, all_heads, BlockFormat([layer_bytes] * len(names))
    )


def model_identity(config: VllmConfig, layout: KvLayout) -> dict[str, str]:
    """Return what decides a block's bytes, apart from its tokens, the weights and the attention back end."""
    model = config.model_config
    described = model.hf_config.to_dict()
    for incidental in "_name_or_path", "transformers_version":
        described.pop(incidental, None)
    text = json.dumps(described, sort_keys=True, default=str)
    if any(f'"{rope}"' in text for rope in ROPES_THAT_FOLLOW_THE_LENGTH):
        text += f" up to {model.max_model_len} tokens"
    return {
        "vLLM's version": vllm.__version__,
        "the model's config": digest_of(text),
        "dtype": str(model.dtype),
        "quantization": str(model.quantization),
        "the KV type": config.cache_config.cache_dtype,
        "the block size": f"{layout.block_tokens} tokens in {layout.format.size} bytes",
        "the order of layers": digest_of(" ".join(layout.layer_names)),
        "the sliding window": str(model.disable_sliding_window),
        "the prefix hash": config.cache_config.prefix_caching_hash_algo,
    }


def digest_of(text: str) -> str:
    return blake2b(text.encode(), digest_size=16).hexdigest()


def _refuse(what: str) -> NoReturn:
    raise SetupError(f"DualPathConnector does not support {what}.")
