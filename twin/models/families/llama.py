"""Llama has grouped-query attention in every layer, and no experts."""

from twin.models.config import Config, LayerStack, grouped_query_layers

MODEL_TYPES = ("llama",)


def read_layers(config: Config) -> LayerStack:
    return LayerStack(attention=grouped_query_layers(config, config["num_hidden_layers"]))
