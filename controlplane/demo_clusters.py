"""A new installation opens with these simulated clusters. This module needs no Django.

Each store has room for all of its cluster's storage NICs, but not so much that slowing it changes nothing.
"""

from typing import Any

DEMOS: dict[str, dict[str, Any]] = {
    "demo": {
        "preset": "paper-27b",
        "cluster": {"prefill": {"nodes": 2}, "decode": {"nodes": 2}, "storage": {"gb_per_s": 300}},
        # This load reads about 1.4 times what the prefill nodes' storage NICs can carry.
        "workload": {"agents": 2400, "tool_s": 20},
    },
    "gb200": {
        "preset": "gb200-qwen3-235b",
        "cluster": {"storage": {"gb_per_s": 900}},
        "workload": {"agents": 2000, "tool_s": 20},
    },
}
