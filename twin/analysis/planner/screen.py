"""Every layout of one kind of hardware, rated in closed form. Sides are rated once, and paired as arrays."""

from collections.abc import Iterator
from itertools import product
from math import ceil, log2
from typing import NamedTuple

import numpy as np

from twin.cost.instance import InstanceCost
from twin.cost.memory import side_limits
from twin.cost.throughput import LIMITS, Floats, decode_batch, prefill_rate, storage_rate
from twin.specs.cluster import ClusterSpec, Layout, Mtp, PoolSpec
from twin.specs.hardware import Hardware
from twin.specs.roles import ROLES, Role
from twin.specs.scenario import Scenario
from twin.specs.sizing import HardwareOffer, PlannerInput
from twin.specs.traffic import MeanRequest

WIDEST_GPUS = 64
MOST_NODE_COUNTS = 36


class Option(NamedTuple):
    """One side."""

    nodes: int
    layout: Layout
    requests_per_s: float


class Screen:
    """Its arrays have an entry for each layout."""

    def __init__(
        self,
        sizing: PlannerInput,
        offer: HardwareOffer,
        demand: MeanRequest,
        longest_tokens: int,
        most_gpus: int,
    ) -> None:
        self._sizing, self._demand, self._longest_tokens = sizing, demand, longest_tokens
        hardware = offer.hardware
        most_nodes = most_gpus // hardware.gpus
        stride = 2 ** max(0, ceil(log2(max(1, most_nodes) / MOST_NODE_COUNTS)))
        self._node_counts = range(stride, min(most_nodes, 1025), stride)
        unit = max(1, hardware.nvlink_domain_gpus // hardware.gpus) if sizing.whole_racks else 1
        self._variants: list[tuple[Scenario, list[Option], list[Option]]] = []
        columns = [np.zeros((10, 0))]
        for scenario in self._scenarios(hardware):
            prefills, decodes = (list(self._options(scenario, role)) for role in ROLES)
            if not (prefills and decodes):
                continue
            p, d = (each.ravel() for each in np.indices((len(prefills), len(decodes))))
            (p_nodes, p_rate, p_kind), (d_nodes, d_rate, d_kind) = (
                _arrays(prefills)[:, p],
                _arrays(decodes)[:, d],
            )
            nodes = np.ceil((p_nodes + d_nodes) / unit) * unit
            storage = storage_rate(scenario.cluster, scenario.policy, demand, p_nodes, d_nodes)
            nics = scenario.cluster.prefill.hardware.storage_nics
            hourly = nodes * (hardware.gpus * (offer.gpu_hour or 1) + nics * offer.storage_nic_hour)
            variant = np.full(len(p), len(self._variants))
            table = np.array(
                [variant, p, d, p_kind, d_kind, nodes * hardware.gpus, hourly, p_rate, d_rate, storage]
            )
            columns.append(table[:, nodes <= most_nodes])
            self._variants.append((scenario, prefills, decodes))
        table = np.hstack(columns)
        self._choices, self._kinds = table[:3].astype(int), table[[3, 4, 0]]
        self.gpus, self.hourly, self._rates = table[5], table[6], table[7:]

    def __len__(self) -> int:
        return len(self.gpus)

    @property
    def requests_per_s(self) -> Floats:
        return np.asarray(self._rates.min(axis=0))

    @property
    def slack(self) -> Floats:
        """Of the part that is next to be the limit. Among equals, more of it is safer."""
        return np.asarray(np.sort(self._rates, axis=0)[1])

    def scenario(self, index: int) -> Scenario:
        variant, *picks = map(int, self._choices[:, index])
        scenario, *options = self._variants[variant]
        sides: dict[str, PoolSpec] = {}
        for role, side, pick in zip(ROLES, options, picks, strict=True):
            nodes, layout, _ = side[pick]
            experts = {"dp": layout.dp, "ep": layout.ep} if scenario.cluster.model.experts else {}
            sides[role] = PoolSpec(
                nodes=nodes, hardware=scenario.cluster.pool(role).hardware, tp=layout.tp, **experts
            )
        return scenario.model_copy(update={"cluster": scenario.cluster.model_copy(update=sides)})

    def correct(self, index: int, requests_per_s: float, limit: str | None) -> None:
        """Simulation gave this. The part to blame is marked down in every layout that shares it."""
        part = LIMITS.index(limit) if limit else int(self._rates[:, index].argmin())
        alike = (self._kinds[part] == self._kinds[part, index]) & (
            self._choices[0] == self._choices[0, index]
        )
        self._rates[part, alike] *= min(1, requests_per_s / self._rates[part, index])

    def _scenarios(self, hardware: Hardware) -> Iterator[Scenario]:
        sizing = self._sizing
        cluster, tflops = sizing.scenario.cluster, hardware.gpu.tflops
        own = cluster.precision or cluster.model.precision
        usable = [
            each for each in sizing.precisions or [own] if each in tflops or each == cluster.model.precision
        ]
        for precision, drafts, nics, policy in product(
            dict.fromkeys(usable or ([] if sizing.precisions else ["fp8" if "fp8" in tflops else "bf16"])),
            dict.fromkeys(sizing.draft_tokens or [0, cluster.mtp.draft_tokens]),
            dict.fromkeys(sizing.storage_nics or [hardware.storage_nics]),
            sizing.policies or [sizing.scenario.policy],
        ):
            side = PoolSpec(nodes=1, hardware=hardware.model_copy(update={"storage_nics": nics}))
            mtp = Mtp(draft_tokens=drafts, acceptance=cluster.mtp.acceptance)
            variant = cluster.model_copy(
                update={"prefill": side, "decode": side, "precision": precision, "mtp": mtp}
            )
            yield sizing.scenario.model_copy(update={"cluster": variant, "policy": policy, "faults": ()})

    def _options(self, scenario: Scenario, role: Role) -> Iterator[Option]:
        cluster, demand, hardware = scenario.cluster, self._demand, scenario.cluster.pool(role).hardware
        for layout in layouts_of(cluster, hardware):
            cost = InstanceCost.of(cluster, role, layout)
            if any(
                limit.tokens < self._longest_tokens
                for limit in side_limits(cluster, cost, role, scenario.policy)
            ):
                continue
            if role == "prefill":
                rate = prefill_rate(cost, cluster, scenario.policy, demand, scenario.slo)
            else:
                rate = decode_batch(cost, demand, scenario.slo).requests_per_s
            for nodes in self._node_counts if rate else ():
                if nodes * hardware.gpus % layout.gpus == 0:
                    yield Option(nodes, layout, rate * nodes * hardware.gpus / layout.gpus)


def layouts_of(cluster: ClusterSpec, hardware: Hardware) -> Iterator[Layout]:
    """Powers of two. TP stays in an NVLink domain. Experts spread over the instance, or TP shards them."""
    model, sizes = cluster.model, [2**power for power in range(WIDEST_GPUS.bit_length())]
    for tp in sizes:
        tiles = hardware.gpus % tp == 0 or tp % hardware.gpus == 0
        if tp > hardware.nvlink_domain_gpus or not tiles or any(each.heads % tp for each in model.attention):
            continue
        yield Layout(tp)
        if model.experts:
            yield from (
                Layout(tp, gpus // tp, gpus) for gpus in sizes if max(2, tp) <= gpus <= model.experts.routed
            )


def _arrays(options: list[Option]) -> Floats:
    kinds = {layout: number for number, layout in enumerate(dict.fromkeys(each.layout for each in options))}
    return np.array([(each.nodes, each.requests_per_s, kinds[each.layout]) for each in options]).T
