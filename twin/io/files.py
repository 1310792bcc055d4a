"""Scenarios and models from the user's disk. The server never uses this: it opens no user's path."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from twin import catalog
from twin.errors import InputError, validated
from twin.io.text import MAX_CHARS, parse_mapping, parse_setting
from twin.models.huggingface import from_config
from twin.models.model import Model
from twin.schema import Spec, merged, nested
from twin.specs.calibration import Calibration
from twin.specs.hardware import Gpu, Hardware
from twin.specs.roles import ROLES
from twin.specs.scenario import Scenario

DESCRIPTION_SUFFIXES = (".yaml", ".yml", ".json")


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
        data = merged(data, inline_files(nested(*parse_setting(setting)), Path()))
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
            text = file.read(MAX_CHARS + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    return parse_mapping(text, str(path), as_json=path.suffix.lower() == ".json")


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
        if isinstance(name := holder.get(key), str) and name.lower().endswith(DESCRIPTION_SUFFIXES):
            holder[key] = validated(spec, read_mapping(folder / name), name)
    if isinstance(trace := workload.get("trace"), str):
        workload["trace"] = str(folder / trace)
    return data


DESCRIPTIONS = DESCRIPTION_SUFFIXES
