"""Names what limited a run, from how much of each resource it used."""

SATURATED = 0.75

RESOURCES = {
    "prefill_storage_nic": "the prefill nodes' storage NICs",
    "decode_storage_nic": "the decode nodes' storage NICs",
    "store": "the storage system's bandwidth",
    "prefill_compute_nic": "the prefill nodes' compute NICs",
    "decode_compute_nic": "the decode nodes' compute NICs",
    "prefill_submit": "posting Layer Blocks on the prefill nodes",
    "decode_submit": "posting Layer Blocks on the decode nodes",
    "prefill_dram": "the prefill nodes' DRAM bandwidth",
    "decode_dram": "the decode nodes' DRAM bandwidth",
    "prefill_compute": "prefill compute",
    "decode_hbm": "the decode GPUs' HBM",
    "prefill_hbm": "the prefill GPUs' HBM",
    "prefill_buffer": "the prefill nodes' DRAM buffers",
    "decode_buffer": "the decode nodes' DRAM buffers",
    "decode_slots": "the decode HBM that is reserved for admitted requests",
}

_CAUSES_FIRST = (
    ("_nic", "store", "_submit", "_dram"),
    ("prefill_compute", "decode_hbm"),
    ("_hbm", "_buffer"),
)
"""A slow link also stalls the GPUs behind it, and slow GPUs fill the memories before them."""


def find_bottleneck(use: dict[str, float]) -> str | None:
    for endings in _CAUSES_FIRST:
        busiest = max((name for name in RESOURCES if name.endswith(endings)), key=use.__getitem__)
        if use[busiest] >= SATURATED:
            return busiest
    if use["decode_slots"] >= SATURATED:  # admitted requests are held up, so the busiest stage is to blame
        return max((name for name in RESOURCES if name != "decode_slots"), key=use.__getitem__)
    return None


def describe(resource: str | None, use: dict[str, float], jct_set_by: str) -> str:
    storage = (
        f"{use['prefill_storage_nic']:.0%} busy on prefill and {use['decode_storage_nic']:.0%} on decode"
    )
    if resource is None:
        busiest = max(RESOURCES, key=use.__getitem__)
        pace = "each turn's own latency" if jct_set_by == "cluster" else f"the workload's {jct_set_by}"
        most = f"{RESOURCES[busiest]}, at {use[busiest]:.0%}"
        return f"Nothing is saturated (the most used is {most}); the pace comes from {pace}."
    if resource.endswith("storage_nic"):
        return f"The limit is the storage NICs, which are {storage}."
    return f"The limit is {RESOURCES[resource]}, at {use[resource]:.0%}; the storage NICs are {storage}."
