"""What a design has to pay for, and what that costs a month at the user's prices."""

from math import ceil

from pydantic import Field

from twin.analysis.sizing.demand import Demand
from twin.analysis.sizing.design import buffering_roles
from twin.cost.cache_capacity import caching_roles
from twin.schema import Spec
from twin.specs.prices import Prices
from twin.specs.roles import Role
from twin.specs.scenario import Scenario
from twin.units import listed
from twin.workloads.paced.footprint import tokens_used_within

HOURS_IN_MONTH = 730
ITEM_NAMES = {"gpus": "GPUs", "dram": "DRAM", "storage": "storage", "nics": "storage NICs"}


class CostItem(Spec):
    amount: float = Field(description="GPUs, GB of DRAM, TB of storage, or storage NICs")
    cost_per_month: float | None = Field(description="It is null if some is used and no price was given")


class Costs(Spec):
    gpus: CostItem
    dram: CostItem
    storage: CostItem
    nics: CostItem

    @property
    def per_month(self) -> float | None:
        """The total leaves out whatever has no price. It is unknown if the GPUs have none."""
        if self.gpus.cost_per_month is None:
            return None
        return sum(item.cost_per_month or 0 for _, item in self)

    @property
    def deciding(self) -> float:
        """Designs are compared on their cost or, where no prices were given, on their GPU-hours."""
        return self.per_month or self.gpus.amount * HOURS_IN_MONTH


def monthly_costs(design: Scenario, demand: Demand, requests_per_s: float, prices: Prices) -> Costs:
    cluster = design.cluster
    gpus = []
    nics = []
    dram_gb = 0.0
    for role, pool in cluster.pools.items():
        offer = prices.offer_for(pool.hardware)
        gpus.append(_hourly(pool.gpus, offer.gpu_hour if offer else None))
        nic_count = pool.nodes * pool.hardware.storage_nics if cluster.store else 0
        nics.append(_hourly(nic_count, (offer.storage_nic_hour or None) if offer else None))
        dram_gb += pool.nodes * node_dram_gb(design, role)
    storage_tb = store_gb(design, demand, requests_per_s) / 1000
    return Costs(
        gpus=_summed(gpus),
        dram=_monthly(dram_gb, prices.dram_gb_month),
        storage=_monthly(storage_tb, prices.storage_tb_month),
        nics=_summed(nics),
    )


def describe_prices(prices: Prices) -> str:
    """Return the prices that were given, so that a reader of the report can check its sums."""
    phrases = []
    for offer in prices.offers:
        node = offer.hardware.preset or "the custom node"
        phrases.append(f"{offer.gpu_hour:,g} a GPU-hour on {node}")
        if offer.storage_nic_hour:
            phrases.append(f"{offer.storage_nic_hour:,g} an hour for each of its storage NICs")
    if prices.dram_gb_month is not None:
        phrases.append(f"{prices.dram_gb_month:,g} a GB-month of DRAM")
    if prices.storage_tb_month is not None:
        phrases.append(f"{prices.storage_tb_month:,g} a TB-month of storage")
    terms = f"Costs are in their currency, and a month has {HOURS_IN_MONTH} hours."
    return f"The prices are {listed(phrases)}. {terms}"


def node_dram_gb(design: Scenario, role: Role) -> float:
    """Return the DRAM that one of a pool's nodes gives to KV, in its prefix cache and its buffer."""
    hardware = design.cluster.pool(role).hardware
    cache_gb = hardware.dram_cache_gb if role in caching_roles(design.cluster, design.policy) else 0
    buffer_gb = hardware.buffer_gb if role in buffering_roles(design) else 0
    return cache_gb + buffer_gb


def store_gb(design: Scenario, demand: Demand, requests_per_s: float) -> float:
    store = design.cluster.store
    if store is None:
        return 0
    return store.capacity_gb or needed_store_gb(design, demand, requests_per_s)


def needed_store_gb(design: Scenario, demand: Demand, requests_per_s: float) -> float:
    """Return the size, in whole TB, of a store that loses hardly any hit."""
    cluster = design.cluster
    tokens = tokens_used_within(demand.store_horizon_s, demand.mix(requests_per_s))
    return 1000 * max(1, ceil(tokens * cluster.model.kv_bytes_per_token(cluster.kv_dtype) / 1e12))


def _hourly(amount: float, price_per_hour: float | None) -> CostItem:
    return _monthly(amount, None if price_per_hour is None else price_per_hour * HOURS_IN_MONTH)


def _monthly(amount: float, price: float | None) -> CostItem:
    if not amount:
        return CostItem(amount=0, cost_per_month=0)
    return CostItem(amount=amount, cost_per_month=None if price is None else amount * price)


def _summed(items: list[CostItem]) -> CostItem:
    costs = [item.cost_per_month for item in items if item.cost_per_month is not None]
    total = sum(costs) if len(costs) == len(items) else None
    return CostItem(amount=sum(item.amount for item in items), cost_per_month=total)
