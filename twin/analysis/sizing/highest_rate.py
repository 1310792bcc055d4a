"""The search for the highest request rate that a design serves within the SLO."""

from collections.abc import Callable

from twin.analysis.sizing.demand import Demand, typed_rate
from twin.analysis.sizing.trial import Trial, run_trial
from twin.specs.scenario import Scenario

MAX_TRIALS = 10
TOLERANCE = 1.06
"""The search ends once a rate that misses the SLO is within this ratio of one that meets it."""
FIRST_STEP = 1.12
"""The first step changes the rate by at least this ratio. Each later one is the square of the last."""
LARGEST_STEP = 4
LEAST_SHARE = 0.7
"""An overload lowers the rate to no less than this share, unless the steps have grown longer than that."""
LOWEST_RATE = 0.01


class RateSearch:
    """The search steps outwards until two rates bracket the SLO, and then halves the bracket."""

    def __init__(self, design: Scenario, demand: Demand, progress: Callable[[float], None]) -> None:
        self._design = design
        self._demand = demand
        self._progress = progress
        self._trials = 0
        self.highest_met: Trial | None = None
        self.lowest_missed: Trial | None = None

    @property
    def requests_per_s(self) -> float:
        """This is the highest rate that met the SLO, or 0 if none did."""
        return self.highest_met.requests_per_s if self.highest_met else 0

    @property
    def limiting_trial(self) -> Trial:
        """The run just past the highest rate shows best what gives way."""
        trial = self.lowest_missed or self.highest_met
        assert trial, "The search has not been run."
        return trial

    def run(self, first_rate: float, least_rate: float = 0) -> None:
        """Search from the first rate, and give up rather than try one below the least."""
        least_rate = max(LOWEST_RATE, least_rate)
        rate: float | None = max(least_rate, first_rate)
        while rate and rate >= least_rate and self._trials < MAX_TRIALS:
            trial = run_trial(self._design, self._demand, typed_rate(rate), self._report_progress)
            self._trials += 1
            if trial.meets_slo:
                self.highest_met = trial
            else:
                self.lowest_missed = trial
            rate = self._next_rate(trial)

    def _next_rate(self, last: Trial) -> float | None:
        met = self.highest_met
        missed = self.lowest_missed
        if met and missed:
            if missed.requests_per_s <= TOLERANCE * met.requests_per_s:
                return None
            return float((met.requests_per_s * missed.requests_per_s) ** 0.5)
        step = min(LARGEST_STEP, FIRST_STEP ** (2 ** (self._trials - 1)))
        if met:
            # The step is as long as both the latencies and the busiest resource leave room for.
            latency_room = max(met.ttft_ratio, met.tpot_ratio, 1 / LARGEST_STEP**2) ** -0.5
            resource_room = 1 / max(*met.result.use.pressure.values(), 1 / LARGEST_STEP)
            return float(last.requests_per_s * max(step, min(latency_room, resource_room)))
        # An overloaded cluster shows what it can serve, although it may then serve less than it could.
        return float(last.requests_per_s * min(1 / step, max(last.served_share, LEAST_SHARE)))

    def _report_progress(self, share_of_trial: float) -> None:
        self._progress(1 - 0.7 ** (self._trials + share_of_trial))
