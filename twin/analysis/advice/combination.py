"""Several changes made together, with no more of them than the saving needs."""

from contextlib import suppress
from typing import NamedTuple

from twin.analysis.advice.changes import Change, DoesNotApply
from twin.analysis.advice.fleet_sizer import FleetSizer
from twin.analysis.advice.fleets import Fleet, is_deployable
from twin.specs.scenario import Scenario
from twin.units import listed, uncapitalised

TOGETHER = "together"


class Combination(NamedTuple):
    start: Fleet | None
    """The combination began as this fleet, if that one served the demand."""
    design: Scenario
    changes: list[Change]
    without_additions: "Combination | None" = None

    @property
    def title(self) -> str:
        first, *others = (change.title for change in self.changes)
        return listed([first, *map(uncapitalised, others)])

    def with_each(self, additions: list[Change], sizer: FleetSizer) -> "Combination":
        """Add each change that applies, and that leaves the design as deployable as today's."""
        design = self.design
        changes = list(self.changes)
        for change in additions:
            with suppress(DoesNotApply):
                [added] = change.designs(design, sizer.layouts)
                if is_deployable(added, sizer.today):
                    design = added
                    changes.append(change)
        return Combination(self.start, design, changes, without_additions=self)

    def sized(self, sizer: FleetSizer, cost_to_beat: float) -> Fleet:
        """Size the combination. Then drop each addition, the most effort first, that saves it no node."""
        fleet = sizer.cheapest(TOGETHER, self.title, [self.design], self.start, cost_to_beat)
        bare = self.without_additions or self
        needed = self.changes[len(bare.changes) :]
        for change in reversed(needed.copy()):
            rest = [each for each in needed if each is not change]
            simpler = bare.with_each(rest, sizer)
            if len(simpler.changes) < 2:
                break
            if as_large := sizer.on_the_same_nodes(fleet, simpler.title, simpler.design):
                fleet = as_large
                needed = rest
        return fleet
