"""Scaling advice says how many instances each pool should have, from the cluster's live figures."""

from collections.abc import Callable, Mapping
from math import ceil
from types import MappingProxyType
from typing import NamedTuple

from pydantic import Field

from twin.control.replan import MAX_MEAN_TOKENS
from twin.cost.instance import InstanceCost
from twin.cost.throughput import colocated_batch, decode_batch, prefill_rate
from twin.schema import Spec
from twin.specs.cluster import ClusterSpec
from twin.specs.policy import Switches
from twin.specs.roles import ROLES, Role
from twin.specs.scaling import Scaling
from twin.specs.traffic import MeanRequest
from twin.specs.workload import Slo
from twin.telemetry.diagnosis import Cause
from twin.telemetry.diagnosis.engine_limits import waiting_for_decode
from twin.telemetry.diagnosis.evidence import FULL_KV_USAGE
from twin.telemetry.figures import Figures
from twin.units import per_second

MAX_STEP_SHARE = 0.25
"""One step changes a pool by at most this share of its instances, or by one instance if that is more."""
TRICKLE_REQUESTS_PER_S = 1
"""Below this rate, a few seconds may hold a request's prompt without its answer, or the reverse."""
ADVICE_FRESH_S = 60
"""Older advice is not given out, and is no evidence that a need has lasted."""
_ROUNDING_ERROR = 1e-9


class PoolAdvice(Spec):
    instances: int
    """This many instances are in service. Those that have stopped answering still count."""
    drained: int = 0
    """This many more are drained. No other count includes them."""
    needed: int | None
    """The present load needs this many instances, within the bounds. It is None without the figures."""
    advised: int
    """The advice moves one step towards the need, once the need has lasted."""
    reason: str
    since: float
    """The need last changed its direction at this time."""

    @property
    def shortfall(self) -> int:
        """The pool needs this many more instances. It is negative for a surplus, and 0 if unknown."""
        return 0 if self.needed is None else self.needed - self.instances

    @property
    def step(self) -> int:
        """The advice is to add this many instances. It is negative if the pool should shrink."""
        return self.advised - self.instances


class ScalingAdvice(Spec):
    """There is advice for each pool that the cluster has."""

    at: float
    prefill: PoolAdvice | None = None
    decode: PoolAdvice | None = None
    colocated: PoolAdvice | None = Field(None, exclude_if=lambda advice: advice is None)
    swap_from: Role | None = None
    """This pool can give up the nodes that another needs, so that none has to be added."""
    assumptions: list[str] = []

    @property
    def pools(self) -> dict[Role, PoolAdvice]:
        return {role: advice for role in ROLES if (advice := getattr(self, role))}


class ScalingInputs(NamedTuple):
    cluster: ClusterSpec
    switches: Switches
    slo: Slo
    scaling: Scaling
    figures: Figures
    diagnosed_cause: Cause
    instances: dict[Role, int]
    """These instances are in service, so none of them is drained."""
    drained: Mapping[Role, int] = MappingProxyType({})
    routing_outage: str | None = None
    """This says what keeps requests from the engines, if the gateway or the router is down."""
    routing_doubt: str | None = None
    """This says why requests might not be reaching the engines, though no router is known to be down."""
    silent: Mapping[Role, int] = MappingProxyType({})
    """This many of the instances in service have stopped answering."""
    layouts_per_instance: Mapping[Role, float] = MappingProxyType({})
    """An instance has this many times the ranks of its pool's layout, as a dense model's with `dp` has."""
    starting: Mapping[Role, int] = MappingProxyType({})
    """This many more instances have pods that are not ready yet."""


class _PoolLoad(NamedTuple):
    instances: float | None
    """The load would keep this many instances fully busy. It is None if that is unknown."""
    reason: str
    is_unreported: bool = False
    """Nothing is known of the demand, so nothing speaks against the last advice."""


def advise(inputs: ScalingInputs, now: float, old: ScalingAdvice | None) -> ScalingAdvice:
    """Return the advice now. `old` is the last advice, which says how long each need has lasted."""
    pools = {}
    for role in inputs.cluster.pools:
        old_pool = old.pools.get(role) if old else None
        if old and old_pool and not old_pool.step and now - old.at >= ADVICE_FRESH_S:
            old_pool = None
        pools[role] = _advise_pool(inputs, role, now, old_pool)
    swap = _find_swap(inputs.cluster, pools)
    if swap:
        # A swap need not wait, as a pool that only shrinks must.
        advised = min(swap.instances_left, pools[swap.giver].advised)
        pools[swap.giver] = pools[swap.giver].model_copy(update={"advised": advised})
    return ScalingAdvice.model_validate({"at": now, "swap_from": swap.giver if swap else None, **pools})


class _Swap(NamedTuple):
    giver: Role
    instances_left: int


def _find_swap(cluster: ClusterSpec, pools: dict[Role, PoolAdvice]) -> _Swap | None:
    """Find a pool that can spare, in the same hardware, the GPUs by which another is advised to grow."""
    taker = next((role for role, advice in pools.items() if advice.advised > advice.instances), None)
    giver = next((role for role, advice in pools.items() if advice.shortfall < 0), None)
    if taker is None or giver is None or cluster.pool(taker).hardware != cluster.pool(giver).hardware:
        return None
    gpus = (pools[taker].advised - pools[taker].instances) * cluster.layout(taker).gpus
    instances_given = ceil(gpus / cluster.layout(giver).gpus)
    surplus = -pools[giver].shortfall
    if instances_given > surplus:
        return None
    return _Swap(giver, pools[giver].instances - instances_given)


def _advise_pool(inputs: ScalingInputs, role: Role, now: float, old: PoolAdvice | None) -> PoolAdvice:
    scaling = inputs.scaling
    instances = inputs.instances[role]
    drained = inputs.drained.get(role, 0)
    silent = inputs.silent.get(role, 0)
    load, reason, is_unreported = _pool_load(inputs, role)
    if silent:
        reason += f"; the counts include {silent} not answering"
    if drained:
        reason += f"; the counts leave out {drained} drained"
    if is_unreported and old and _still_stands(old, inputs, role):
        reason += "; the last advice stands"
        return old.model_copy(update={"drained": drained, "needed": None, "reason": reason})
    if load is None:
        return PoolAdvice(
            instances=instances, drained=drained, needed=None, advised=instances, reason=reason, since=now
        )
    needed = ceil(load / scaling.target_use - _ROUNDING_ERROR)
    is_the_limit = inputs.diagnosed_cause in _SIZING_BY_ROLE[role].limiting_causes
    if needed <= instances and is_the_limit and not silent:
        needed = instances + 1
        reason += "; but the diagnosis finds this pool to be the limit"
    needed = min(max(needed, scaling.fewest_instances), scaling.most_instances)

    shortfall = needed - instances
    since = old.since if old and _need_has_lasted(old, instances, shortfall) else now
    wait_s = scaling.up_after_s if shortfall > 0 else scaling.down_after_s
    advised = _step_towards(needed, instances) if now - since >= wait_s else instances
    if starting := inputs.starting.get(role):  # An autoscaler would remove any that the advice leaves out.
        advised = max(advised, min(needed, instances + starting))
        reason += f"; {starting} more starting"
    return PoolAdvice(
        instances=instances, drained=drained, needed=needed, advised=advised, reason=reason, since=since
    )


def _still_stands(old: PoolAdvice, inputs: ScalingInputs, role: Role) -> bool:
    """Say whether an advised step outlasts a gap in the figures. No pool shrinks while its router is down."""
    scaling = inputs.scaling
    if not old.step or old.instances != inputs.instances[role]:
        return False
    if old.step > 0:
        return old.advised <= scaling.most_instances
    return old.advised >= scaling.fewest_instances and not inputs.routing_outage


def _need_has_lasted(old: PoolAdvice, instances: int, shortfall: int) -> bool:
    old_shortfall = old.step if old.needed is None else old.shortfall
    still_short = old_shortfall > 0 and shortfall > 0
    still_spare = old_shortfall < 0 and shortfall < 0
    return old.instances == instances and (still_short or still_spare)


def _step_towards(needed: int, instances: int) -> int:
    largest_step = max(1, int(MAX_STEP_SHARE * instances))
    return min(max(needed, instances - largest_step), instances + largest_step)


def _pool_load(inputs: ScalingInputs, role: Role) -> _PoolLoad:
    """Return the load on a pool's engines or, if it is greater, on the storage NICs of the same nodes."""
    request = _mean_request(inputs.figures, role)
    if request is None:
        return _load_without_a_mean_request(inputs, role)
    engine_load = _SIZING_BY_ROLE[role].engine_load(inputs, request)
    nic_use = inputs.figures.storage_nic_use.of(role) or 0
    # The use is a mean over all of the pool's nodes, drained or not.
    all_instances = inputs.instances[role] + inputs.drained.get(role, 0)
    nic_load = nic_use / inputs.cluster.calibration.storage_efficiency * all_instances
    if engine_load.instances is not None and nic_load > engine_load.instances:
        return _PoolLoad(
            nic_load,
            f"{engine_load.reason}; the storage NICs, at {nic_use:.0%} of line rate, "
            "are busier than the engines, so the pool is sized by its NICs",
        )
    return engine_load


_NO_TOKEN_COUNTS = "no requests are reported with their token counts"


def _load_without_a_mean_request(inputs: ScalingInputs, role: Role) -> _PoolLoad:
    """Tell a pool that is measured to be idle from one whose load is unknown."""
    figures = inputs.figures
    prompts, answers = map(figures.traffic_of, _prompt_and_answer_roles(role))
    requests = prompts.requests_per_s
    output_tokens = answers.output_tokens_per_s
    if requests is None or output_tokens is None:
        return _PoolLoad(None, _NO_TOKEN_COUNTS, is_unreported=True)
    if requests and output_tokens:
        return _PoolLoad(None, _NO_TOKEN_COUNTS)
    if cause := inputs.routing_outage or inputs.routing_doubt:
        return _PoolLoad(None, f"the demand is unknown, because {cause}", is_unreported=True)

    held = figures.queued or 0
    for each in _prompt_and_answer_roles(role):
        held = max(held, (figures.waiting.of(each) or 0) + (figures.running.of(each) or 0))
    if held > 1 or requests >= TRICKLE_REQUESTS_PER_S:
        return _PoolLoad(None, "requests are under way, but none has gone all the way through lately")
    if requests or output_tokens or held:
        return _PoolLoad(0, "requests are rare, and come one at a time")
    return _PoolLoad(0, "the engines answer, and no requests arrive")


def _prompt_and_answer_roles(role: Role) -> tuple[Role, Role]:
    """Return the pools that count the prompts and the answers of the requests that a pool serves."""
    return ("colocated", "colocated") if role == "colocated" else ("prefill", "decode")


def _mean_request(figures: Figures, role: Role) -> MeanRequest | None:
    """Return the mean of the requests that a pool serves."""
    prompts, answers = map(figures.traffic_of, _prompt_and_answer_roles(role))
    requests = prompts.requests_per_s
    prompt_tokens = prompts.prompt_tokens_per_s
    output_tokens = answers.output_tokens_per_s
    if not (requests and prompt_tokens and output_tokens) or prompts.hit_rate is None:
        return None
    if max(prompt_tokens, output_tokens) > MAX_MEAN_TOKENS * requests:
        return None
    return MeanRequest(
        input_tokens=prompt_tokens / requests,
        hit_tokens=prompts.hit_rate * prompt_tokens / requests,
        output_tokens=output_tokens / requests,
    )


_SLO_OUT_OF_REACH = _PoolLoad(None, "even one request misses the SLO")


def _prefill_load(inputs: ScalingInputs, request: MeanRequest) -> _PoolLoad:
    cost = InstanceCost.of(inputs.cluster, "prefill")
    rate_per_instance = prefill_rate(cost, inputs.cluster, inputs.switches, request, inputs.slo)
    if not rate_per_instance:
        return _SLO_OUT_OF_REACH
    rate_per_instance *= inputs.layouts_per_instance.get("prefill", 1)
    rate = inputs.figures.traffic_of("prefill").requests_per_s or 0
    uncached_tokens = request.input_tokens - request.hit_tokens
    return _PoolLoad(
        rate / rate_per_instance,
        f"{uncached_tokens * rate:,.0f} uncached tokens arrive a second, "
        f"and an instance computes {uncached_tokens * rate_per_instance:,.0f}",
    )


def _decode_load(inputs: ScalingInputs, request: MeanRequest) -> _PoolLoad:
    figures = inputs.figures
    if figures.running.decode is None:
        return _PoolLoad(None, "no decode engine reports its running requests")
    cost = InstanceCost.of(inputs.cluster, "decode")
    batch_ceiling = inputs.scaling.batch_ceiling or decode_batch(cost, request, inputs.slo).batch_size
    if not batch_ceiling:
        return _SLO_OUT_OF_REACH
    requests = figures.running.decode
    # Requests also queue at decode when what feeds it is slow, and more instances would not help those.
    if (figures.kv_usage.decode or 0) >= FULL_KV_USAGE:
        requests += waiting_for_decode(figures)
    engines_per_instance = cost.layout.dp * inputs.layouts_per_instance.get("decode", 1)
    return _PoolLoad(
        requests / batch_ceiling / engines_per_instance,
        f"{requests:,.0f} requests are decoding, and an engine's batch holds up to {batch_ceiling:,.0f}",
    )


def _colocated_load(inputs: ScalingInputs, request: MeanRequest) -> _PoolLoad:
    cost = InstanceCost.of(inputs.cluster, "colocated")
    settings = inputs.switches
    if inputs.scaling.batch_ceiling:
        most_requests = min(settings.batch_sequences, inputs.scaling.batch_ceiling)
        settings = settings.model_copy(update={"batch_sequences": most_requests})
    capacity = colocated_batch(cost, settings, request, inputs.slo)
    if not capacity.requests_per_s:
        return _SLO_OUT_OF_REACH
    rate_per_instance = capacity.requests_per_s * inputs.layouts_per_instance.get("colocated", 1)
    rate = inputs.figures.traffic_of("colocated").requests_per_s or 0
    return _PoolLoad(
        rate / rate_per_instance,
        f"{per_second(rate)} requests arrive a second, "
        f"and an instance serves {per_second(rate_per_instance)} "
        f"within the SLO, with {capacity.batch_size:,.0f} in an engine's batch",
    )


class _PoolSizing(NamedTuple):
    engine_load: Callable[[ScalingInputs, MeanRequest], _PoolLoad]
    limiting_causes: tuple[Cause, ...]
    """The diagnosis gives one of these causes when the pool is too small."""


_SIZING_BY_ROLE: dict[Role, _PoolSizing] = {
    "prefill": _PoolSizing(_prefill_load, ("prefill_compute",)),
    "decode": _PoolSizing(_decode_load, ("decode_hbm",)),
    "colocated": _PoolSizing(
        _colocated_load, ("colocated_hbm", "token_budget", "prompt_interference", "decode_batch")
    ),
}
