"""Reads the files that describe a checkpoint: its config.json, and its quantiser's files beside that."""

import json
from pathlib import Path
from typing import Any

from twin.errors import InputError
from twin.io.text import parse_mapping, read_text
from twin.models.huggingface import from_config
from twin.models.model import Model
from twin.models.quantisation.sources import COMPANION_FILES

CONFIG_FILE = "config.json"
MAX_CONFIG_CHARS = 64 * 2**20
"""A quantised MoE checkpoint may list every expert's matrices, which takes many megabytes."""


def read_checkpoint(path: Path) -> Model:
    """Read a config.json, or the folder that holds one."""
    config_file = _config_file(path)
    config = _read_object(config_file)
    companions = {name: _read_object(file) for name, file in _companions(config_file).items()}
    try:
        model = from_config(config, companions)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    strays = [name for name in COMPANION_FILES if config_file.with_name(name).exists()]
    if not strays or companions or model.quantisation:
        return model
    warning = (
        f"The {strays[0]} beside the model's config was not read, since it may belong to another model. "
        f"If it belongs to this one, name the config {CONFIG_FILE}."
    )
    return model.model_copy(update={"warnings": (*model.warnings, warning)})


def checkpoint_files(path: Path) -> list[Path]:
    """Return every file that `read_checkpoint` reads."""
    config_file = _config_file(path)
    return [config_file, *_companions(config_file).values()]


def _config_file(path: Path) -> Path:
    return path / CONFIG_FILE if path.is_dir() else path


def _companions(config_file: Path) -> dict[str, Path]:
    """Return the quantisers' files by their usual names. They share any prefix of the config's name."""
    if not config_file.name.lower().endswith(CONFIG_FILE):
        return {}
    prefix = config_file.name[: -len(CONFIG_FILE)]
    files = {name: config_file.with_name(prefix + name) for name in COMPANION_FILES}
    return {name: file for name, file in files.items() if file.exists()}


def _read_object(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_CONFIG_CHARS)
    if path.suffix.lower() != ".json":
        # Through JSON, YAML's dates and its keys that are numbers become text.
        text = json.dumps(parse_mapping(text, str(path)), default=str, skipkeys=True)
    try:
        # transformers writes with this module, which has `Infinity` although JSON does not.
        values = json.loads(text)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{path} does not parse as JSON, so it is no model's config: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold a mapping of keys to values")
    return values
