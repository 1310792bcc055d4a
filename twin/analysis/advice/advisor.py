"""The advisor sizes each change for the demand, then the changes that helped together, and chooses one."""

from contextlib import suppress
from math import inf

from twin.analysis.advice.changes import (
    DUALPATH,
    PREFILL_ONLY,
    PREFIX_ROUTING,
    RESIZE,
    RETENTION,
    SHARED_STORE,
    Change,
    DoesNotApply,
    Effect,
    changes_for,
    reads_layerwise,
)
from twin.analysis.advice.combination import TOGETHER, Combination
from twin.analysis.advice.demand_rate import DemandRate, demand_rate_of
from twin.analysis.advice.fleet_sizer import FleetSizer
from twin.analysis.advice.fleets import Fleet, is_deployable, option_of
from twin.analysis.advice.notes import advice_notes, advice_warning
from twin.analysis.advice.options import TODAY, Advice, Option, RuledOut
from twin.analysis.advice.verdict import LEAST_SAVING, choose, verdict_of
from twin.analysis.cache_curve.curve import cache_curve
from twin.analysis.cache_curve.result import CacheCurve
from twin.analysis.progress import Progress, ignore_progress, part_of
from twin.cost.cache_capacity import caching_roles
from twin.cost.memory import MemoryLimits
from twin.errors import InputError
from twin.simulator.results.notes import assumptions
from twin.specs.advice import AdviceInput
from twin.specs.scenario import Scenario
from twin.workloads.paced.sessions import remembering_sessions

COMBINATIONS = 2
DEMAND_SHARE = 0.08
"""Settling the demand takes about this share of the time."""
BUSY_READS = 0.4
"""Reading faster saves no node while every link on the way from the store has less than this utilisation."""
MAX_LEADER_CHECKS = 8


@remembering_sessions()
def advise(goal: AdviceInput, progress: Progress = ignore_progress) -> Advice:
    MemoryLimits(goal.scenario.cluster, goal.scenario.policy)  # This refuses weights that do not fit.
    rate = demand_rate_of(goal, part_of(progress, 0, DEMAND_SHARE))
    return Advisor(goal, rate, part_of(progress, DEMAND_SHARE, 1)).advise()


class Advisor:
    def __init__(self, goal: AdviceInput, rate: DemandRate, progress: Progress) -> None:
        self._goal = goal
        self._rate = rate
        self._share_done = 0.0
        self._sizer = FleetSizer(goal, rate, lambda share_of_run: progress(self._share_done))
        self._today = self._sizer.measure_today()
        self._fleets: dict[str, Fleet] = {}
        self._ruled_out: list[RuledOut] = []

    def advise(self) -> Advice:
        todays_hardware = [pool.hardware for pool in self._today.design.cluster.pools.values()]
        others = [each.hardware for each in self._goal.offers if not all(map(each.is_for, todays_hardware))]
        changes = changes_for(others)
        for change in changes:
            self._try_alone(change)
            self._share_done += 1 / (len(changes) + 2)
        self._try_together(changes)
        self._share_done += 1 / (len(changes) + 2)
        self._check_the_leader()

        options = self._options()
        recommended = choose(options)
        at_demand = self._today.at_demand
        return Advice(
            verdict=verdict_of(options, recommended, self._dualpath_helps()),
            recommended=recommended.name if recommended else None,
            requests_per_s=self._rate.requests_per_s,
            demand=self._rate.describe(),
            warning=advice_warning(self._today.design, self._rate.demand),
            options=options,
            ruled_out=self._ruled_out,
            cache=_cache_curve_of(at_demand.scenario),
            notes=list(advice_notes(self._goal, self._rate, self._today, options)),
            defaults=list(assumptions(at_demand.scenario, at_demand.result.use.mean)),
        )

    @property
    def _unchanged(self) -> Fleet | None:
        """This is today's design at the size that the demand needs, if there is such a size."""
        return self._today if self._rate.is_todays_capacity else self._fleets.get(RESIZE)

    @property
    def _base(self) -> Fleet | None:
        """Later changes start from this fleet.

        If the engines cache prefixes already, routing to them is only a setting, so it is kept if it helps.
        """
        today = self._today.design
        routed = self._fleets.get(PREFIX_ROUTING)
        if caching_roles(today.cluster, today.policy) and self._saves(routed, against=self._unchanged):
            return routed
        return self._unchanged

    @property
    def _base_design(self) -> Scenario:
        return self._base.design if self._base else self._today.design

    @property
    def _one_read_path(self) -> Fleet | None:
        """This fleet differs from DualPath only in that its prefill nodes do all of the reading."""
        return self._base if reads_layerwise(self._today.design) else self._fleets.get(PREFILL_ONLY)

    def _try_alone(self, change: Change) -> None:
        try:
            self._fleets[change.name] = self._fleet_with(change)
        except DoesNotApply as reason:
            self._ruled_out.append(RuledOut(name=change.name, title=change.title, reason=str(reason)))

    def _fleet_with(self, change: Change) -> Fleet:
        """Size a change. Where its cause says what it can save, that overrules the noise between runs."""
        sizer = self._sizer
        if change.name == RESIZE and self._rate.is_todays_capacity:
            raise DoesNotApply("The demand was taken from today's size, so that size is right by definition.")
        designs = change.designs(self._base_design, sizer.layouts)

        parent = self._one_read_path if Effect.NEEDS_CONNECTOR in change.effects else self._base
        if parent and Effect.SPEEDS_READS in change.effects and parent.read_use < BUSY_READS:
            on_parent, *_ = change.designs(parent.design, sizer.layouts)
            caveat = f"It saves no node, since reads use only {parent.read_use:.0%} of their busiest link."
            return sizer.as_large_as(parent, change.name, change.title, on_parent)._replace(caveat=caveat)

        fleet = sizer.cheapest(change.name, change.title, designs, like=parent)
        if change.name == RESIZE and fleet.design == self._today.design:
            reason = "Today's size is the smallest found that leaves the headroom."
            self._ruled_out.append(RuledOut(name=change.name, title=change.title, reason=reason))
        if parent and Effect.NEVER_SLOWS in change.effects and fleet.gpus > parent.gpus:
            return sizer.as_large_as(parent, change.name, change.title, designs[0])
        return fleet

    def _try_together(self, changes: list[Change]) -> None:
        """Combine the changes that helped by themselves: those that add up, alone and on the best other."""
        helpful = [change for change in changes if self._saves(self._fleets.get(change.name), self._base)]
        additions = [change for change in helpful if Effect.ADDS_TO_OTHERS in change.effects]
        others = [change for change in helpful if change not in additions]
        others.sort(key=lambda change: self._cost_of(change.name))
        starts = [Combination(self._base, self._base_design, [])]
        for change in others:
            fleet = self._fleets[change.name]
            starts.append(Combination(fleet, fleet.design, [change]))

        combinations = [start.with_each(additions, self._sizer) for start in starts]
        for combination in [each for each in combinations if len(each.changes) > 1][:COMBINATIONS]:
            rivals = [name for name, fleet in self._fleets.items() if self._saves(fleet, against=None)]
            with suppress(DoesNotApply):
                self._fleets[TOGETHER] = combination.sized(self._sizer, min(map(self._cost_of, rivals)))

    def _saves(self, fleet: Fleet | None, against: Fleet | None) -> bool:
        if fleet is None or not is_deployable(fleet.design, self._today.design):
            return False
        return against is None or self._sizer.cost_of(fleet.design) < self._sizer.cost_of(against.design)

    def _check_the_leader(self) -> None:
        """The cheapest of many options may only have been lucky, so it must also serve other samples."""
        for _ in range(MAX_LEADER_CHECKS):
            leader = choose(self._options())
            if leader is None or leader.name == TODAY or self._fleets[leader.name].other_samples:
                return
            self._fleets[leader.name] = self._sizer.checked_on_other_samples(self._fleets[leader.name])

    def _dualpath_helps(self) -> bool | None:
        """Return whether DualPath, with or without retention, saves anything. None means it is in use."""
        today = self._today.design
        if reads_layerwise(today) and today.policy.second_path:
            return None
        costs = [self._cost_of(name) for name in (DUALPATH, RETENTION) if name in self._fleets]
        rivals = [self._base, self._one_read_path, self._fleets.get(SHARED_STORE)]
        rival_cost = min((self._sizer.cost_of(rival.design) for rival in rivals if rival), default=inf)
        return any(cost <= (1 - LEAST_SAVING) * rival_cost for cost in costs)

    def _options(self) -> list[Option]:
        today = self._today
        changed = [fleet for fleet in self._fleets.values() if fleet.design != today.design]
        return [option_of(fleet, today, self._rate, self._goal) for fleet in [today, *changed]]

    def _cost_of(self, name: str) -> float:
        return self._sizer.cost_of(self._fleets[name].design)


def _cache_curve_of(today: Scenario) -> CacheCurve | None:
    """Return the curve, unless the model or the workload has no prefixes to cache."""
    try:
        return cache_curve(today)
    except InputError:
        return None
