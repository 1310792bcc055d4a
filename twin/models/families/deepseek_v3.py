"""DeepSeek-V3 and its relatives have latent attention. V3.2 and GLM-5 make it sparse with an indexer."""

from twin.models.attention import LatentAttention
from twin.models.config import Config, LayerStack, read_deepseek_experts, read_indexer

SPARSE_MODEL_TYPES = ("deepseek_v32", "glm_moe_dsa")
MODEL_TYPES = ("deepseek_v3", "kimi_k2", *SPARSE_MODEL_TYPES)


def read_layers(config: Config) -> LayerStack:
    indexer = read_indexer(config) if config["model_type"] in SPARSE_MODEL_TYPES else None
    latent = LatentAttention(
        layers=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        q_rank=config["q_lora_rank"] or 0,
        kv_rank=config["kv_lora_rank"],
        nope_dim=config["qk_nope_head_dim"],
        rope_dim=config["qk_rope_head_dim"],
        v_dim=config["v_head_dim"],
        indexer=indexer,
    )
    return LayerStack(attention=[latent], experts=read_deepseek_experts(config))
