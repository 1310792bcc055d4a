"""What the adaptive tick makes of each node: how fast it reads, and whether to keep away from it."""

from twin.specs.policy import Switches
from twin.specs.roles import ROLES
from twin.telemetry.bandwidth import LEAST_SHARE, near
from twin.telemetry.views import NodeView


def read_rates(nodes: list[NodeView], efficiency: float, planned: dict[str, float]) -> dict[str, float]:
    """A node whose NICs are unknown is rated by its reads alone, or else keeps the figure that it had."""
    rates = {}
    fastest = max((node.bandwidth.bytes_per_s or 0 for node in nodes), default=0)
    for node in nodes:
        if node.storage_bytes_per_s is not None:
            rates[node.name] = node.bandwidth.usable(
                node.storage_bytes_per_s, efficiency, planned.get(node.name)
            )
        elif node.bandwidth.bytes_per_s is not None and fastest:
            rate = max(node.bandwidth.bytes_per_s, LEAST_SHARE * fastest)
            old = planned.get(node.name)
            rates[node.name] = old if old is not None and near(old, rate) else rate
        elif node.name in planned:
            rates[node.name] = planned[node.name]
    return rates


def read_shares(
    nodes: list[NodeView], rates: dict[str, float], switches: Switches, avoid: set[str]
) -> dict[str, float]:
    reading = {n.name for n in nodes if n.name not in avoid and (switches.second_path or n.role == "prefill")}
    total = sum(rate for name, rate in rates.items() if name in reading)
    return {name: round(rate / total * (name in reading), 4) for name, rate in rates.items() if total}


def unhealthy_nodes(nodes: list[NodeView], switches: Switches, now: float) -> dict[str, str]:
    """With the reason for each. If most of a side seems ill the readings are to blame, so none is."""
    found: dict[str, str] = {}
    for role in ROLES:
        side = [node for node in nodes if node.role == role]
        ill = {node.name: why for node in side if (why := _ailment(node, switches, now))}
        if 2 * len(ill) <= len(side):
            found |= ill
    return found


def _ailment(node: NodeView, switches: Switches, now: float) -> str | None:
    if node.is_stale(now):
        return "has stopped reporting"
    if now < node.suspect_until:
        return "has a slow GPU" if node.slow_gpu else "was lately silent or slow"
    if node.storage_bytes_per_s == 0 and node.role == "prefill" and not switches.second_path:
        return "cannot read, and the second path is off"
    return None
