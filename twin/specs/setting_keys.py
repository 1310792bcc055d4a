"""The dotted keys that can be set in a scenario, each with its present value and a description."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from twin.errors import InputError
from twin.models.model import Model
from twin.schema import Preset, Spec, brief
from twin.specs.idle_keys import idle_keys
from twin.specs.policy import SCORE_WEIGHTS
from twin.specs.scenario import Scenario
from twin.specs.workload import GENERATOR_KEYS, Workload

NOT_OFFERED = ("preset", "name", "faults", "fit", "observed", "tflops", "trace")
"""These are set through their parent's key, or by an option of their own."""
MODEL_KEYS = ("max_positions",)
"""A model's other dimensions come from its config.json."""
DESCRIPTIONS = {
    "model": "The model is this one from the catalog.",
    "max_positions": "The model's context holds at most this many tokens.",
    "prefill": "These engines compute prompts. With none, there is no such pool.",
    "decode": "These engines generate answers. With none, there is no such pool.",
    "nodes": "The pool has this many nodes.",
    "hardware": "Each node is of this kind from the catalog.",
    "gpu": "Each GPU is of this kind from the catalog.",
    "gpus": "Each node has this many GPUs.",
    "hbm_gib": "Each GPU has this many GiB of HBM.",
    "hbm_gb_per_s": "Each GPU reads its HBM at this rate.",
    "nvlink_gb_per_s": "Each GPU sends over NVLink at this rate.",
    "nvlink_domain_gpus": "NVLink joins this many GPUs.",
    "fabric": "The compute network is infiniband or efa.",
    "storage_nics": "Each node has this many storage NICs.",
    "storage_nic_gbps": "Each storage NIC has this speed.",
    "dram_gb_per_s": "Each node's DRAM has this bandwidth.",
    "kv_dtype": "KV is cached in this format: bf16, fp8, fp32 or mixed.",
    "draft_tokens": "Multi-token prediction drafts this many tokens in each step.",
    "capacity_gb": "The store holds this much. By default it never evicts anything.",
    "block_tokens": "The store keeps KV in blocks of this many tokens.",
    "calibration": "The cost model has the parameters of this engine, such as vllm or sglang.",
    "policy": "The policy is this preset.",
    "preset": "The workload is generated like this one from the catalog.",
    "agents": "The workload has this many agents.",
    "append_scale": "Each turn appends this many times as many tokens.",
    "generation_scale": "Each turn generates this many times as many tokens.",
    "max_think_s": "No pause between two turns lasts longer than this.",
    "output_tokens": "An answer has this many tokens.",
    "ttft_s": "The time to the first token may be this many seconds.",
    "tpot_s": "The time for each later token may be this many seconds.",
    "statistic": "The SLO limits this statistic of both latencies: mean or p99.",
    "seed": "This number fixes everything that is drawn at random.",
}
"""These describe the fields that have no description of their own, by the last part of the key."""


class SettingKey(NamedTuple):
    key: str
    value: Any
    """The value is JSON. That of a preset is its name."""
    description: str


def setting_keys(scenario: Scenario) -> list[SettingKey]:
    """Return the keys that have an effect on this scenario, in the order in which a scenario is written."""
    left_out = set(idle_keys(scenario))
    if scenario.policy.placement != "scored":
        left_out.update(f"policy.{weight}" for weight in SCORE_WEIGHTS)
    return [each for each in _keys_of(scenario, prefix="") if each.key not in left_out]


def value_at(scenario: Scenario, key: str) -> Any:
    """Return what the scenario has at a dotted key. A class goes by its name."""
    value: Any = scenario
    for part in key.split("."):
        if isinstance(value, tuple):
            children = {each.name: each for each in value}
        else:
            children = dict(value) if isinstance(value, Spec) else {}
        if part not in children:
            raise InputError(f"the scenario has no {key}")
        value = children[part]
    return value


def _keys_of(spec: Spec, prefix: str) -> Iterator[SettingKey]:
    for name in _offered_fields(spec):
        key = f"{prefix}{name}"
        value = getattr(spec, name)
        description = type(spec).model_fields[name].description or DESCRIPTIONS.get(name, "")
        if name == "classes":
            for each in value:
                yield from _keys_of(each, f"{key}.{each.name}.")
        elif not isinstance(value, Spec):
            yield SettingKey(key, brief(value), description)
        else:
            if isinstance(value, Preset):
                yield SettingKey(key, value.preset, description)
            yield from _keys_of(value, f"{key}.")


def _offered_fields(spec: Spec) -> list[str]:
    if isinstance(spec, Model):
        return list(MODEL_KEYS)
    names = [name for name in type(spec).model_fields if name not in NOT_OFFERED]
    if not isinstance(spec, Workload):
        return names
    if spec.classes:
        return ["classes"]
    if spec.trace is not None:
        refused = {"benchmark", *GENERATOR_KEYS}
    elif spec.benchmark:
        refused = {"resample", "trace_load", "append_scale", "generation_scale"}
    else:
        refused = {"resample", "trace_load", "benchmark"}
    own_preset = ["preset"] if spec.preset else []
    return own_preset + [name for name in names if name not in refused]
