"""Agent trajectories with the published means of the DualPath paper's data sets, which are not public.

Each trajectory has its own scale for appends, its own scale for generations, and its own final length. Those
three come from quasi-random points, so that even a hundred trajectories meet the means.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import exp
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin import catalog
from twin.specs.workload import Workload
from twin.workloads.benchmark import benchmark_turns
from twin.workloads.observed import observed_turns
from twin.workloads.sobol import sobol_points
from twin.workloads.trajectory import TurnTable

_TAIL_SHARE = 0.01
"""This share is cut from each end of the distribution of the trajectories' scales."""
_TURN_SIGMA = 0.6
"""The turns of one trajectory vary around its scales as a log-normal with this sigma."""
_DRAW_MARGIN = 1.2
_EXTRA_TURNS = 8
"""More turns are drawn than a trajectory should need, by the margin and then by this many."""
_SHORTEST_TURN_TOKENS = 2
"""A turn appends at least one token and generates at least one."""


@dataclass(frozen=True)
class WorkloadPreset:
    """An entry of `twin/catalog/workloads.yaml`."""

    max_tokens: int
    first_prompt_tokens: int
    final_tokens: float
    """A trajectory ends at this context length on average."""
    append_tokens: float
    append_sigma: float
    generation_tokens: float
    generation_sigma: float


class TrajectoryQuantiles(NamedTuple):
    """Each field places one trajectory in a distribution over trajectories, from 0 to 1."""

    append: float
    generation: float
    final_length: float


def generate_turns(workload: Workload, seed: int, block_tokens: int) -> Iterator[TurnTable]:
    """Yield the turns of one trajectory after another, without end."""
    rng = np.random.default_rng(seed)
    for turns in _turns_without_pauses(workload, block_tokens, rng):
        if workload.tool_s or workload.think_s:
            turns.set_think_times(_think_times(workload, len(turns), rng))
        yield turns


def _turns_without_pauses(
    workload: Workload, block_tokens: int, rng: np.random.Generator
) -> Iterator[TurnTable]:
    if workload.benchmark:
        return benchmark_turns(workload, workload.benchmark, block_tokens, rng)
    all_quantiles = _even_quantiles(workload.agents, rng)
    if observed := workload.observed:
        return (observed_turns(workload, observed, each.append, rng) for each in all_quantiles)
    return (_preset_turns(workload, each, block_tokens, rng) for each in all_quantiles)


def _even_quantiles(batch_size: int, rng: np.random.Generator) -> Iterator[TrajectoryQuantiles]:
    """Yield scrambled Sobol' points, which fill the unit cube evenly, one batch after another.

    Sobol' points are balanced only in batches of a power of two. So each coordinate is moved to the centre
    of its rank's slice, and on each axis a batch has exactly one point in each of `batch_size` equal slices.

    The batch is then shuffled. In their own order every eighth point is alike, so eight engines that took
    trajectories in turn would each get only one kind.
    """
    while True:
        points = sobol_points(batch_size, rng)
        ranks = points.argsort(axis=0).argsort(axis=0)
        slice_centres = (ranks + 0.5) / batch_size
        yield from map(TrajectoryQuantiles._make, rng.permutation(slice_centres).tolist())


def _preset_turns(
    workload: Workload, quantiles: TrajectoryQuantiles, block_tokens: int, rng: np.random.Generator
) -> TurnTable:
    """Draw turns until the context reaches its final length. A turn hits every whole block before it."""
    preset = WorkloadPreset(**catalog.entry("workloads", str(workload.preset)))
    mean_append = workload.append_scale * preset.append_tokens
    mean_append *= _log_normal(quantiles.append, preset.append_sigma)
    mean_output = workload.generation_scale * preset.generation_tokens
    mean_output *= _log_normal(quantiles.generation, preset.generation_sigma)
    # Final lengths are uniform around the preset's mean, up to its maximum.
    final_tokens = preset.max_tokens - 2 * quantiles.final_length * (preset.max_tokens - preset.final_tokens)

    mean_turn_tokens = max(_SHORTEST_TURN_TOKENS, mean_append + mean_output)
    drawn_turns = int(_DRAW_MARGIN * final_tokens / mean_turn_tokens) + _EXTRA_TURNS
    appends = _turn_sizes(mean_append, drawn_turns, preset, rng)
    outputs = _turn_sizes(mean_output, drawn_turns, preset, rng)
    appends[0] = preset.first_prompt_tokens

    contexts_after = np.cumsum(appends + outputs)
    inputs = contexts_after - outputs
    hits = (inputs - appends) // block_tokens * block_tokens
    kept_turns = max(1, int(np.searchsorted(contexts_after, final_tokens, side="right")))
    return TurnTable(inputs[:kept_turns], outputs[:kept_turns], hits[:kept_turns])


def _turn_sizes(
    mean_tokens: float, count: int, preset: WorkloadPreset, rng: np.random.Generator
) -> NDArray[np.int32]:
    mu_for_mean_of_one = -(_TURN_SIGMA**2) / 2
    sizes = rng.lognormal(mu_for_mean_of_one, _TURN_SIGMA, count) * mean_tokens
    return sizes.round().clip(1, preset.max_tokens // 2).astype(np.int32)


def _log_normal(quantile: float, sigma: float) -> float:
    """Return a quantile of the log-normal with median 1, less its tails."""
    trimmed = _TAIL_SHARE + quantile * (1 - 2 * _TAIL_SHARE)
    return exp(sigma * NormalDist().inv_cdf(trimmed))


def _think_times(workload: Workload, turns: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Draw the wait before each turn: a tool's time, and for some turns a person's as well."""
    person_s = rng.exponential(workload.think_s, turns)
    waits_for_person = rng.random(turns) < workload.think_share
    tool_s = rng.exponential(workload.tool_s, turns)
    return tool_s + np.where(waits_for_person, person_s, 0.0)
