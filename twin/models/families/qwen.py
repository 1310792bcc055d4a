"""The dense Qwen2 and Qwen3 have grouped-query attention, with an optional window in the upper layers."""

from twin.models.config import Config, LayerStack, full_and_sliding_layers

MODEL_TYPES = ("qwen2", "qwen3")


def read_layers(config: Config) -> LayerStack:
    sliding_layers = 0
    # Many configs set `sliding_window` and leave it switched off.
    if config.get("use_sliding_window"):
        sliding_layers = max(0, config["num_hidden_layers"] - config["max_window_layers"])
    return LayerStack(attention=full_and_sliding_layers(config, sliding_layers))
