"""How many instances each side should have, from its live figures."""

from math import ceil
from typing import NamedTuple

from twin.control.replan import LONGEST_PROMPT_TOKENS
from twin.cost.instance import InstanceCost
from twin.cost.throughput import decode_batch, prefill_rate
from twin.schema import Spec
from twin.specs.cluster import ClusterSpec
from twin.specs.policy import Switches
from twin.specs.roles import ROLES, Role
from twin.specs.scaling import Scaling
from twin.specs.traffic import MeanRequest
from twin.specs.workload import Slo
from twin.telemetry.diagnosis import HBM_FULL
from twin.telemetry.figures import Figures

STEP = 0.25
"""Of a side: the most that is advised at once, or else one instance."""


class SideAdvice(Spec):
    instances: int
    needed: int | None
    """By the present load, within the bounds. Unknown without the figures."""
    advised: int
    """A step towards that, once the need has lasted."""
    reason: str
    since: float
    """When the need last changed its direction."""


class ScalingAdvice(Spec):
    at: float
    prefill: SideAdvice
    decode: SideAdvice
    swap_from: Role | None = None
    """The side whose nodes the other can take, so that none need be added."""
    assumptions: list[str] = []

    def side(self, role: Role) -> SideAdvice:
        return self.prefill if role == "prefill" else self.decode


class Situation(NamedTuple):
    cluster: ClusterSpec
    switches: Switches
    slo: Slo
    scaling: Scaling
    figures: Figures
    cause: str
    """Of the diagnosis."""
    instances: dict[Role, int]


def advise(situation: Situation, now: float, old: ScalingAdvice | None) -> ScalingAdvice:
    needs = _needs(situation)
    sides = {
        role: _step(situation, role, *needs[role], now, old.side(role) if old else None) for role in ROLES
    }
    short = [role for role, side in sides.items() if side.advised > side.instances]
    spare = [role for role, side in sides.items() if (side.needed or side.instances) < side.instances]
    if not (short and spare and _same_nodes(situation.cluster)):
        return ScalingAdvice(at=now, prefill=sides["prefill"], decode=sides["decode"])
    giver, taker = sides[spare[0]], sides[short[0]]
    gpus = (taker.advised - taker.instances) * situation.cluster.layout(short[0]).gpus
    left = giver.instances - ceil(gpus / situation.cluster.layout(spare[0]).gpus)
    swaps = left >= (giver.needed or 0)
    if swaps:  # a swap need not wait as a shrinking does
        sides[spare[0]] = giver.model_copy(update={"advised": min(left, giver.advised)})
    return ScalingAdvice(
        at=now, prefill=sides["prefill"], decode=sides["decode"], swap_from=spare[0] if swaps else None
    )


def _same_nodes(cluster: ClusterSpec) -> bool:
    return cluster.prefill.hardware == cluster.decode.hardware


def _needs(situation: Situation) -> dict[Role, tuple[float | None, str]]:
    """Instances at full use, each with its reason."""
    cluster, switches, slo, scaling, figures, *_ = situation
    rate, prompts, outputs = figures.requests_per_s, figures.prompt_tokens_per_s, figures.output_tokens_per_s
    if (
        not (rate and prompts and outputs)
        or figures.hit_rate is None
        or max(prompts, outputs) > LONGEST_PROMPT_TOKENS * rate
    ):
        return dict.fromkeys(ROLES, (None, "no requests with their token counts are reported"))
    demand = MeanRequest(prompts / rate, figures.hit_rate * prompts / rate, outputs / rate)
    needs: dict[Role, tuple[float | None, str]] = dict.fromkeys(
        ROLES, (None, "even one request misses the SLO")
    )
    if each := prefill_rate(InstanceCost.of(cluster, "prefill"), cluster, switches, demand, slo):
        uncached = (1 - figures.hit_rate) * prompts
        needs["prefill"] = (
            rate / each,
            f"{uncached:,.0f} uncached tokens a second, at {uncached * each / rate:,.0f} an instance",
        )
    decode = InstanceCost.of(cluster, "decode")
    ceiling = scaling.batch_ceiling or decode_batch(decode, demand, slo).each_engine
    if figures.running.decode is None:
        needs["decode"] = None, "no decode engine reports its running requests"
    elif ceiling:
        # Requests also queue at decode when what feeds it is slow, and more of it would not help those.
        full = (figures.kv_usage.decode or 0) >= HBM_FULL
        load = figures.running.decode
        if full:
            load += (figures.waiting.decode or 0) + figures.queued_for("decode_hbm")
        needs["decode"] = (
            load / ceiling / decode.layout.dp,
            f"{load:,.0f} requests, at a ceiling of {ceiling:,.0f} an engine",
        )
    return needs


def _step(
    situation: Situation, role: Role, load: float | None, reason: str, now: float, old: SideAdvice | None
) -> SideAdvice:
    scaling, figures, have = situation.scaling, situation.figures, situation.instances[role]
    if load is None:
        return SideAdvice(instances=have, needed=None, advised=have, reason=reason, since=now)
    reads = (figures.storage_nic_use.of(role) or 0) / situation.cluster.calibration.storage_efficiency * have
    if reads > load:  # the side's nodes are also its storage NICs
        load, reason = (
            reads,
            f"{reason}; but its storage NICs are {figures.storage_nic_use.of(role):.0%} busy",
        )
    needed = ceil(load / scaling.target_use - 1e-9)
    if needed <= have and situation.cause == {"prefill": "prefill_compute", "decode": "decode_hbm"}[role]:
        needed, reason = have + 1, f"{reason}; but the diagnosis finds it to be the limit"
    needed = min(max(needed, scaling.fewest_instances), scaling.most_instances)
    way = (needed > have) - (needed < have)
    lasting = old and old.instances == have and way * ((old.needed or have) - have) > 0
    since = old.since if old and lasting else now
    due = now - since >= (scaling.up_after_s if way > 0 else scaling.down_after_s)
    change = way * min(abs(needed - have), max(1, int(STEP * have))) if due else 0
    return SideAdvice(instances=have, needed=needed, advised=have + change, reason=reason, since=since)
