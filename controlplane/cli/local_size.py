"""A run on this machine has no limit on its size, so one that is enormous is pointed out before it starts."""

from collections.abc import Sequence
from pathlib import Path

from twin.analysis.run_size import (
    MAX_RUN_REQUESTS,
    MAX_TOTAL_REQUESTS,
    TYPICAL_RUNS_IN_CAPACITY_SEARCH,
    expected_requests_of_each,
)
from twin.errors import InputError
from twin.io.records import count_lines, trace_files
from twin.io.terminal import warn
from twin.specs.scenario import Scenario

REQUESTS_PER_CORE_HOUR = 40_000_000
"""The simulator's speed is of this order; see docs/performance.md."""


def check_size(scenarios: Sequence[Scenario], find_capacity: bool = False, may_refuse: bool = False) -> None:
    """Warn of runs that will take long. With `may_refuse`, refuse more than a server would take at all."""
    requests = _total_requests(scenarios)
    if find_capacity:
        requests *= TYPICAL_RUNS_IN_CAPACITY_SEARCH
    if requests <= MAX_RUN_REQUESTS:
        return
    size = (
        f"about {requests / 1e6:,.0f} million requests, "
        f"which takes a core roughly {requests / REQUESTS_PER_CORE_HOUR:,.1f} h"
    )
    if may_refuse and requests > MAX_TOTAL_REQUESTS:
        raise InputError(
            f"this would simulate {size}; use fewer agents, values or seeds, or add --force to run it anyway"
        )
    warn(f"Warning: this simulates {size}. Ctrl-C stops it.")


def _total_requests(scenarios: Sequence[Scenario]) -> float:
    """A trace is taken to have a request a line, since reading a large one would take a minute."""
    traces = {trace for scenario in scenarios for trace in scenario.workload.traces}
    lines = max((sum(map(count_lines, trace_files(Path(trace)))) for trace in traces), default=0)
    return sum(expected_requests_of_each(scenarios, lines))
