"""Scenarios of every shape that can be deployed, and a way to run their scripts with no engine."""

import json
import re
import subprocess
from typing import NamedTuple

from tests.support import scenario_of

CLASSES = "[{name: people, priority: 1, preset: agent-32k}, {name: rollouts, preset: agent-64k}]"
H200 = "{hardware: hgx-h200, nodes: 1, tp: 4, ep: 4}"
SHAPES = {
    "colocated with DRAM": ("h200-colocated", {"cluster__colocated__nodes": 2}),
    "colocated with HBM alone, and classes": (
        "h200-colocated",
        {
            "cluster__colocated": "{nodes: 1, kv_cache_tokens: 300000, hardware: {dram_cache_gb: 0}}",
            "workload__classes": CLASSES,
            "policy__placement": "scored",
            "policy__batch_tokens": 500,
        },
    ),
    "colocated with DRAM and a store": (
        "h200-colocated",
        {"cluster__colocated__nodes": 1, "cluster__storage": "{capacity_gb: 9000}"},
    ),
    "colocated with a store alone": (
        "h200-colocated",
        {"cluster__colocated": "{nodes: 1, hardware: {dram_cache_gb: 0}}", "cluster__storage": "{}"},
    ),
    "TP across hosts": ("h200-colocated", {"cluster__colocated": "{nodes: 2, tp: 16, ep: 16}"}),
    "TP and DP across hosts": ("h200-colocated", {"cluster__colocated": "{nodes: 4, tp: 16, ep: 32}"}),
    "stock disaggregation": (
        "h200-disaggregated",
        {"cluster__prefill__nodes": 1, "cluster__decode__nodes": 1},
    ),
    "all three pools": (
        "h200-disaggregated",
        {"cluster__prefill__nodes": 1, "cluster__decode__nodes": 1, "cluster__colocated": H200},
    ),
    "DualPath": (
        "paper-qwen32b",
        {"cluster__prefill__tp": 4, "cluster__decode__tp": 8, "cluster__storage__capacity_gb": 20000},
    ),
    "DualPath with wide EP": ("paper-660b", {"cluster__model": "deepseek-r1", "cluster__decode__tp": 2}),
    "DualPath with instances that straddle nodes": (
        "paper-qwen32b",
        {
            "cluster__model": "gpt-oss-120b",
            "cluster__prefill": "{nodes: 3, tp: 2, dp: 3}",
            "cluster__decode": "{nodes: 1, tp: 2, ep: 4}",
        },
    ),
    "a model that the connector refuses": ("paper-27b", {}),
    "MTP": ("paper-660b", {"cluster__model": "deepseek-r1", "cluster__mtp__draft_tokens": 2}),
    "a drafter": ("gb200-qwen3-235b", {"cluster__prefill__nodes": 1, "cluster__decode__nodes": 4}),
    "linear attention": (
        "h200-disaggregated",
        {
            "cluster__model": "{preset: qwen3.5-122b-a10b}",
            "cluster__prefill__nodes": 1,
            "cluster__decode__nodes": 1,
        },
    ),
    "experts in a few groups": ("h200-colocated", {"cluster__colocated": "{nodes: 1, tp: 8, dp: 1, ep: 2}"}),
}
STAND_IN = '#!/bin/sh\nprintf "%s\\0" "$@" ENVIRONMENT\nenv -0\n'


class Started(NamedTuple):
    """A script would have started an engine on this node, with these arguments and this environment."""

    node: str
    arguments: list[str]
    environment: dict[str, str]

    def option(self, flag):
        return self.arguments[self.arguments.index(flag) + 1] if flag in self.arguments else None

    @property
    def transfer(self):
        return json.loads(self.option("--kv-transfer-config") or "null")


def scenario_shaped(shape):
    name, settings = SHAPES[shape]
    return scenario_of(name, **settings)


def run_script(text, folder, model="the/model"):
    """Run each process of the script, with stand-ins for the engines. Return them by their names."""
    for program in "vllm", "python3":
        (folder / program).write_text(STAND_IN)
        (folder / program).chmod(0o755)
    (folder / "script.sh").write_text(text)
    environment = {"PATH": f"{folder}:/usr/bin:/bin", "MODEL": str(model), "TWINPATH_CONNECTOR_KEY": "key"}
    started = {}
    for name, node in re.findall(r"^(\S+)\)\n  # Run this on (\S+)\.$", text, re.MULTILINE):
        printed = subprocess.check_output(["sh", "script.sh", name], cwd=folder, env=environment, text=True)
        arguments, _, variables = printed.partition("\0ENVIRONMENT\0")
        pairs = [variable.split("=", 1) for variable in variables.split("\0") if variable]
        started[name] = Started(node, arguments.split("\0"), dict(pairs))
    return started
