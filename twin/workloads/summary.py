"""A trace reduced to histograms, from which a steady load of any size can be generated."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from twin.specs.scenario import Scenario
from twin.specs.workload import Bin, Observed, Workload
from twin.workloads.load import load_workload

BIN_COUNT = 64
MAX_BIN_TOKENS = 1e7
"""`Observed` takes no bin above this length."""
LOWEST_EDGE_SHARE = 0.999
"""The first bin starts just under the shortest length, so that it has a width when all lengths are equal."""
DEFAULT_MAX_THINK_S = 60
"""Waits are cut to this, because a wait of hours is an agent that has left, not one that holds memory."""


def summarised_trace(scenario: Scenario) -> Workload:
    """Return a generated workload with the lengths, the hit rate and the mean pause of a trace."""
    load = load_workload(scenario)
    turns = load.turns()
    inputs = np.array([turn.input_tokens for turn in turns], dtype=float)
    outputs = np.array([turn.output_tokens for turn in turns], dtype=float)
    think_s = np.array([turn.think_s for turn in turns], dtype=float)

    max_think_s = scenario.workload.max_think_s
    if max_think_s is None:
        max_think_s = DEFAULT_MAX_THINK_S
    pause_s = float(think_s.clip(0, max_think_s).mean())
    hit_rate = load.traffic.hit_tokens / max(1, load.traffic.input_tokens)
    observed = Observed(
        prompt_tokens=_histogram(inputs), output_tokens=_histogram(outputs), hit_rate=hit_rate
    )
    return Workload(observed=observed, tool_s=pause_s)


def _histogram(lengths: NDArray[np.float64]) -> list[Bin]:
    """Return the bins that hold any length, of `BIN_COUNT` that grow geometrically."""
    lengths = lengths.clip(1, MAX_BIN_TOKENS)
    edges = np.geomspace(lengths.min() * LOWEST_EDGE_SHARE, lengths.max(), BIN_COUNT + 1)
    counts, _ = np.histogram(lengths, edges)
    bins = []
    for (low, high), count in zip(pairwise(edges.tolist()), counts.tolist(), strict=True):
        if count:
            bins.append((round(low, 1), round(high, 1), count))
    return bins
