"""The flags that fill each key of a simulation's request, so that a refusal names what the user typed."""

from twin.errors import Labels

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
    "plan.requests_per_s": "--requests-per-s",
    "plan.headroom": "--headroom",
    "plan.offers": "--hardware",
    "plan.offers.hardware": "--hardware",
    "plan.offers.gpu_hour": "the price in --hardware",
    "plan.offers.storage_nic_hour": "--storage-nic-price",
    "plan.precisions": "--precision",
    "plan.draft_tokens": "--mtp",
    "plan.storage_nics": "--storage-nics",
    "plan.policies": "--policy",
    "plan": "",
}
