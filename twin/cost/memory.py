"""Whether a request can ever be served, with the arithmetic when it cannot."""

from math import inf
from typing import NamedTuple

from twin.cost.instance import InstanceCost
from twin.errors import InputError
from twin.specs.cluster import ClusterSpec
from twin.specs.definition import ClusterDefinition
from twin.specs.policy import Switches
from twin.specs.roles import ROLES, Role


class MemoryLimit(NamedTuple):
    place: str
    capacity_bytes: float
    token_bytes: float
    state_bytes: float
    holds_output: bool = False

    @property
    def tokens(self) -> float:
        if not self.capacity_bytes:
            return 0
        return (self.capacity_bytes - self.state_bytes) // self.token_bytes if self.token_bytes else inf


def pool_limits(
    cluster: ClusterSpec, cost: InstanceCost, role: Role, switches: Switches
) -> list[MemoryLimit]:
    streamed = role == "prefill" and switches.loading == "layerwise"
    resident = min(1, 2 / cost.layers) if streamed else 1  # one layer computes while the next arrives
    token_bytes, state_bytes = cost.kv_bytes_per_token * resident, cost.state_bytes * resident
    place = f"a {role} engine's HBM ({_weights(cost)})"
    room = cost.kv_capacity_bytes if cost.kv_capacity_bytes > cost.state_bytes else 0
    limits = [MemoryLimit(place, room, token_bytes, state_bytes, role == "decode")]
    if not switches.free_io:
        token_bytes = cluster.model.kv_bytes_per_token(cluster.kv_dtype)
        state_bytes = cluster.model.state_bytes_per_sequence(cluster.kv_dtype)
        limits.append(
            MemoryLimit(
                f"a {role} node's DRAM buffer", cost.hardware.buffer_gb * 1e9, token_bytes, state_bytes
            )
        )
    return limits


def _weights(cost: InstanceCost) -> str:
    return (
        f"{cost.usable_hbm_bytes / 1e9:.1f} GB usable - {cost.weight_bytes / 1e9:.1f} GB of weights "
        f"on each GPU, at {cost.layout}"
    )


class MemoryLimits:
    def __init__(self, cluster: ClusterSpec, switches: Switches) -> None:
        sides: list[list[MemoryLimit]] = []
        for role in ROLES:
            cost = InstanceCost.of(cluster, role)
            if cost.kv_capacity_bytes <= cost.state_bytes:
                raise InputError(f"the model does not fit {role}'s HBM: {_weights(cost)}; raise tp or ep")
            sides.append(pool_limits(cluster, cost, role, switches))
        self._limits: list[MemoryLimit] = [limit for pair in zip(*sides, strict=True) for limit in pair]
        self.safe_tokens = min(limit.tokens for limit in self._limits)
        """Up to this length, prompt and answer together, there is no need to ask."""

    def exceeded(self, input_tokens: int, output_tokens: int) -> MemoryLimit | None:
        for limit in self._limits:
            if input_tokens + limit.holds_output * output_tokens > limit.tokens:
                return limit
        return None

    def require(self, tokens: int) -> None:
        if limit := self.exceeded(tokens, 0):
            needed_gb = (tokens * limit.token_bytes + limit.state_bytes) / 1e9
            raise InputError(
                f"the longest request does not fit {limit.place}: {tokens:,} tokens x "
                f"{limit.token_bytes:,.0f} "
                f"bytes + {limit.state_bytes:,.0f} of state = {needed_gb:.1f} GB, but it has "
                f"{limit.capacity_bytes / 1e9:.1f} GB; give it more memory, or use a smaller kv_dtype"
            )


def require_fit(definition: ClusterDefinition, switches: Switches) -> None:
    """Refuse, with the arithmetic, a live cluster that cannot hold its weights or its longest request."""
    if switches.free_io:
        raise InputError("free I/O, as in the preset oracle, is for simulations only")
    if definition.cluster:
        limits = MemoryLimits(definition.cluster, switches)
        if definition.workload:
            limits.require(definition.workload.longest_tokens or 0)


side_limits = pool_limits
