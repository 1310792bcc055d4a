"""The flags that fill each key of a simulation's request, so that a refusal names what the user typed."""

from twin.errors import Labels

_FLAG_OF_GOALS_KEY = {
    "requests_per_s": "--requests-per-s",
    "headroom": "--headroom",
    "offers": "--hardware",
    "offers.hardware": "--hardware",
    "offers.gpu_hour": "the price in --hardware",
    "offers.storage_nic_hour": "--storage-nic-price",
    "dram_gb_month": "--dram-price",
    "storage_tb_month": "--storage-price",
}
FLAG_OF_KEY: Labels = {
    "name": "--name",
    "cluster": "--cluster",
    "set": "--set",
    "vary": "--vary",
    "vary.policy": "--policy",
    "seeds": "--seeds",
    "load": "--load",
    "faults": "--fault",
    "plan.gpus": "--gpus",
    "plan.precisions": "--precision",
    "plan.draft_tokens": "--mtp",
    "plan.storage_nics": "--storage-nics",
    "plan.policies": "--policy",
    "plan.pools": "--pools",
    "plan.dram_cache_gb": "--dram-cache-gb",
    "plan.buffer_gb": "--buffer-gb",
    "plan": "",
    "advise": "",
    **{f"{goal}.{key}": flag for goal in ("plan", "advise") for key, flag in _FLAG_OF_GOALS_KEY.items()},
}
