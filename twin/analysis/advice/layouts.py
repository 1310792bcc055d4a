"""The layouts that the formulas rate highest for a demand, among those that real engines can run."""

from twin.analysis.sizing.design import fewest_nodes, instance_layouts, pool_of, with_cluster
from twin.analysis.sizing.formulas import PoolFormula, TurnSample
from twin.deploy.obstacles import obstacles
from twin.specs.cluster import MAX_POOL_NODES, Layout
from twin.specs.roles import Role
from twin.specs.scenario import Scenario


class LayoutChooser:
    def __init__(self, sample: TurnSample, requests_per_s: float, longest_tokens: int) -> None:
        """Every layout must hold a request of `longest_tokens`."""
        self._sample = sample
        self._requests_per_s = requests_per_s
        self._longest_tokens = longest_tokens

    def holds_requests(self, design: Scenario) -> bool:
        cluster = design.cluster
        return all(self._formula(design, role, cluster.layout(role)) for role in cluster.pools)

    def best(self, design: Scenario) -> list[Scenario]:
        """Return the design with the best layout in every pool. The list is empty if some pool has none."""
        for role in design.cluster.pools:
            ranked = self.ranked(design, role)
            if not ranked:
                return []
            design = with_layout(design, role, ranked[0])
        return [design]

    def ranked(self, design: Scenario, role: Role) -> list[Layout]:
        """Return a pool's layouts, by the nodes that they need and then by their engines in lockstep."""
        cluster = design.cluster
        ranks = {}
        for layout in instance_layouts(cluster, cluster.pool(role).hardware):
            formula = self._formula(design, role, layout)
            nodes = formula.nodes_for(self._requests_per_s, MAX_POOL_NODES) if formula else None
            if formula and nodes:
                obstacle_count = len(obstacles(with_layout(design, role, layout)))
                ranks[layout] = (obstacle_count, nodes, layout.dp, -formula.requests_per_s(nodes))
        return sorted(ranks, key=ranks.__getitem__)

    def _formula(self, design: Scenario, role: Role, layout: Layout) -> PoolFormula | None:
        # A real prefill engine holds all layers of a prompt, even where the twin streams them.
        whole_prompts = design.policy.model_copy(update={"loading": "blocking"})
        strict = design.model_copy(update={"policy": whole_prompts}) if design.policy.uses_buffers else design
        if not PoolFormula(strict, role, layout, self._sample).holds(self._longest_tokens):
            return None
        return PoolFormula(design, role, layout, self._sample)


def with_layout(design: Scenario, role: Role, layout: Layout) -> Scenario:
    cluster = design.cluster
    if layout == cluster.layout(role):
        return design
    pool = cluster.pool(role)
    step = fewest_nodes(pool.hardware, layout)
    nodes = max(step, pool.nodes // step * step)
    return with_cluster(design, **{str(role): pool_of(cluster, pool.hardware, layout, nodes)})
