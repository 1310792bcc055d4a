"""Scenarios and models from the user's disk. The server never uses this: it opens no user's path."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import orjson
import yaml

from twin import catalog
from twin.errors import InputError, validated
from twin.limits import require_plain
from twin.models.huggingface import from_config
from twin.models.model import Model
from twin.specs.base import ROLES, Spec, merged
from twin.specs.calibration import Calibration
from twin.specs.hardware import Gpu, Hardware
from twin.specs.scenario import Scenario

MAX_FILE_CHARS = 2**20


def load_scenario(
    name: str | Path, trace: str | Path | None = None, policy: str | None = None, settings: Iterable[str] = ()
) -> Scenario:
    """A built-in name or a file. `trace` replaces its workload, and `settings` (`a.b=value`) apply last."""
    if str(name).lower() in catalog.entries("scenarios"):
        data: Any = {"preset": str(name)}
    elif Path(name).exists():
        data = inline_files(read_mapping(Path(name)), Path(name).parent)
    else:
        raise InputError(f"{name} is neither a file nor one of: {', '.join(catalog.entries('scenarios'))}")
    if isinstance(preset := data.pop("preset", None), str):
        data = merged(catalog.entry("scenarios", preset), data)
    if trace is not None:
        data["workload"] = {"trace": str(trace)}
    if policy is not None:
        data["policy"] = policy
    for setting in settings:
        data = merged(data, inline_files(_parse_setting(setting), Path()))
    return validated(Scenario, data, name)


def load_model(name: str | Path) -> Model:
    """A catalog name, a Hugging Face config.json, or the folder that holds one."""
    path = Path(name)
    if str(name).lower() in catalog.entries("models"):
        return Model.model_validate(str(name))
    if not path.exists():
        raise InputError(f"{name} is neither a file nor one of: {', '.join(catalog.entries('models'))}")
    config = read_mapping(path / "config.json" if path.is_dir() else path)
    try:
        return from_config(config)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def read_mapping(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARS + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(text) > MAX_FILE_CHARS:
        raise InputError(f"{path} is over {MAX_FILE_CHARS:,} characters, too long for a description")
    data = _parse(text, str(path), as_json=path.suffix.lower() == ".json")
    if not isinstance(data, dict):
        raise InputError(f"{path} must hold a mapping of keys to values")
    return data


def _parse(text: str, where: str, as_json: bool = False) -> Any:
    try:
        data = orjson.loads(text) if as_json else yaml.safe_load(text)
    except RecursionError:
        raise InputError(f"{where} is nested too deeply") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{where} does not parse: {' '.join(str(error).split())}") from None
    return require_plain(data, where)


def _parse_setting(setting: str) -> dict[str, Any]:
    key, equals, text = setting.partition("=")
    if not equals or not all(parts := key.strip().split(".")):
        raise InputError(f"--set {setting}: write it as KEY=VALUE, as in workload.agents=512")
    value = _parse(text, f"--set {key}")
    for part in reversed(parts[1:]):
        value = {part: value}
    return {parts[0]: value}


def inline_files(data: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Replaces each path with what it holds. A path is relative to the file that names it."""

    def mapping(*keys: str) -> dict[str, Any]:
        found: Any = data
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else {}

    cluster, workload = mapping("cluster"), mapping("workload")
    if isinstance(model := cluster.get("model"), str) and model.lower() not in catalog.entries("models"):
        cluster["model"] = load_model(folder / model)
    holders: list[tuple[dict[str, Any], str, type[Spec]]] = [(cluster, "calibration", Calibration)]
    for role in ROLES:
        holders.append((mapping("cluster", role), "hardware", Hardware))
        holders.append((mapping("cluster", role, "hardware"), "gpu", Gpu))
    for holder, key, spec in holders:
        if isinstance(name := holder.get(key), str) and name.lower().endswith((".yaml", ".yml", ".json")):
            holder[key] = validated(spec, read_mapping(folder / name), name)
    if isinstance(trace := workload.get("trace"), str):
        workload["trace"] = str(folder / trace)
    return data
