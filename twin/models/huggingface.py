"""Read a model's dimensions from a Hugging Face config.json. A family that is not known is never guessed."""

from typing import Any

from pydantic import ValidationError

from twin.errors import InputError, explain
from twin.models.config import Config, LayerStack
from twin.models.families import readers
from twin.models.model import Model
from twin.models.precision import Precision


def from_config(document: Any) -> Model:
    config = _language_model_config(document)
    model_type = str(config.get("model_type"))
    read_layers = readers().get(model_type)
    if read_layers is None:
        raise InputError(
            f"model_type {model_type!r:.60} is not understood; the known types are {', '.join(readers())}. "
            "Give the model's dimensions in the scenario instead"
        )
    config = document | config
    try:
        return _model(config, read_layers(config))
    except KeyError as error:
        raise InputError(f"a {model_type} config needs the key {error}") from None
    except ValidationError as error:
        raise InputError(explain(error)) from None
    except (TypeError, AttributeError, ZeroDivisionError) as error:
        quoted = [key for key, value in config.items() if isinstance(value, str) and value.isdecimal()]
        cause = f"remove the quotes from {', '.join(quoted):.200}" if quoted else error
        raise InputError(f"a dimension is not a positive whole number ({cause})") from None


def _language_model_config(document: Any) -> Config:
    """Return the document, or the `text_config` in which a multimodal model describes its language model."""
    if isinstance(document, dict):
        config = document.get("text_config", document)
        if isinstance(config, dict):
            return config
    raise InputError("a config.json must hold one JSON object")


def _model(config: Config, stack: LayerStack) -> Model:
    has_dense_layers = stack.experts is None or stack.experts.layers != config["num_hidden_layers"]
    return Model(
        hidden=config["hidden_size"],
        vocabulary=config["vocab_size"],
        max_positions=config["max_position_embeddings"],
        attention=stack.attention,
        mlp_width=config["intermediate_size"] if has_dense_layers else 0,
        experts=stack.experts,
        tied_embeddings=config.get("tie_word_embeddings", False),
        precision=_precision(config),
    )


def _precision(config: Config) -> Precision:
    quantisation = config.get("quantization_config") or {}
    method = quantisation.get("quant_method")
    if method == "mxfp4" or config.get("expert_dtype") == "fp4":
        return "mxfp4"
    return "fp8" if method == "fp8" else "bf16"
