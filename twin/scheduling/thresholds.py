"""Turns a policy's thresholds, which are in seconds, into a plan's, which are in tokens."""

from typing import NamedTuple

from twin.cost.instance import InstanceCost
from twin.specs.cluster import Cluster
from twin.specs.plan import Plan
from twin.specs.policy import Switches


class Traffic(NamedTuple):
    """The mean request."""

    input_tokens: float
    hit_tokens: float


def make_plan(cluster: Cluster, switches: Switches, traffic: Traffic, storage_bytes_per_s: float) -> Plan:
    """`storage_bytes_per_s` is the line rate of a prefill node's storage NICs."""
    token_bytes = max(1, cluster.model.kv_bytes_per_token(cluster.kv_dtype))
    read_rate = storage_bytes_per_s * cluster.calibration.storage_efficiency / token_bytes
    prompt_rate = prompt_tokens_per_s(InstanceCost.of(cluster, "prefill"), switches, traffic)
    return Plan(
        switches=switches,
        alpha_tokens=round(switches.alpha_s * read_rate),
        beta_tokens=max(1, round(switches.beta_s * prompt_rate)),
        reasons=(
            f"alpha is {switches.alpha_s:g} s of a prefill node reading {read_rate:,.0f} tokens/s",
            f"beta is {switches.beta_s:g} s of an engine taking {prompt_rate:,.0f} prompt tokens/s, with "
            f"{traffic.hit_tokens:,.0f} of the mean prompt's {traffic.input_tokens:,.0f} cached",
        ),
    )


def prompt_tokens_per_s(cost: InstanceCost, switches: Switches, traffic: Traffic) -> float:
    """Whole prompts, cached tokens included, through one engine whose passes are full."""
    new = max(1, traffic.input_tokens - traffic.hit_tokens)
    prompt_s = cost.prompt_s(traffic.hit_tokens + new, traffic.hit_tokens)
    batch = min(switches.batch_tokens / new, (switches.quota_s or float("inf")) / prompt_s)
    pass_s = cost.prefill(batch * new, batch * new * cost.layout.dp, batch).seconds + batch * prompt_s
    return batch * (traffic.hit_tokens + new) / pass_s
