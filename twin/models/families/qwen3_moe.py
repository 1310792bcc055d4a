"""Qwen3 MoE has grouped-query attention, and experts in every nth layer that is not listed as dense."""

from twin.models.config import Config, LayerStack, full_and_sliding_layers, read_experts

MODEL_TYPES = ("qwen3_moe",)


def read_layers(config: Config) -> LayerStack:
    layers = config["num_hidden_layers"]
    period = config.get("decoder_sparse_step", 1)
    listed_as_dense = set(config.get("mlp_only_layers") or ())
    made_dense = [layer for layer in listed_as_dense if (layer + 1) % period == 0]
    moe_layers = layers // period - len(made_dense)
    sliding_layers = layers if config.get("use_sliding_window") else 0
    return LayerStack(
        experts=read_experts(config, moe_layers, "num_experts", "moe_intermediate_size"),
        attention=full_and_sliding_layers(config, sliding_layers),
    )
