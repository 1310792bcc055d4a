"""A scenario's workload, ready to play."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from twin.specs.scenario import Scenario
from twin.specs.traffic import MeanPrompt, MeanRequest
from twin.specs.workload import Workload
from twin.workloads.generate import generate_turns
from twin.workloads.traces import read_trace
from twin.workloads.trajectory import Trajectory

PROFILED_TRAJECTORIES = 128


@dataclass
class LoadedWorkload:
    trajectories: list[Trajectory]
    starts_s: list[float]
    traffic: MeanPrompt
    """What an operator would have profiled beforehand."""
    expected_requests: float
    notes: list[str]


def load_workload(scenario: Scenario) -> LoadedWorkload:
    workload, notes = scenario.workload, list[str]()
    if workload.duration_s:  # its agents are started as it runs
        traffic, _ = profile_generated(workload, scenario.seed, scenario.cluster.storage.block_tokens)
        return LoadedWorkload([], [0, workload.duration_s], traffic, 0, notes)
    if workload.trace is None:
        stream = generate_turns(workload, scenario.seed, scenario.cluster.storage.block_tokens)
        trajectories = list(map(Trajectory, islice(stream, workload.agents)))
        traffic, turns = profile_generated(workload, scenario.seed, scenario.cluster.storage.block_tokens)
    else:
        trajectories = read_trace(Path(workload.trace), notes)
        traffic, turns = profile(trajectories)

    unstamped = np.zeros(len(trajectories))
    if workload.rate:
        gaps = np.random.default_rng([scenario.seed, 1]).exponential(1 / workload.rate, len(trajectories))
        unstamped = gaps.cumsum() - gaps[0]
    stamps = np.array([trajectory.start_s for trajectory in trajectories], dtype=float) / workload.time_scale
    starts = np.where(np.isnan(stamps), unstamped, stamps)
    return LoadedWorkload(
        trajectories, (starts - starts.min()).tolist(), traffic, turns * len(trajectories), notes
    )


def profile_generated(workload: Workload, seed: int, block_tokens: int) -> tuple[MeanPrompt, float]:
    stream = generate_turns(workload.model_copy(update={"agents": PROFILED_TRAJECTORIES}), seed, block_tokens)
    return profile(list(map(Trajectory, islice(stream, PROFILED_TRAJECTORIES))))


def prompts_of(trajectory: Trajectory, seen: set[int]) -> Iterator[tuple[int, int]]:
    """Each turn's input and hit. `seen` is the blocks in the cache, and grows."""
    for input_tokens, _, hit_tokens, _, blocks in trajectory.turns:
        if blocks:
            hit_tokens = min(input_tokens, len(seen.intersection(blocks)) * trajectory.block_tokens)
            seen.update(blocks)
        yield input_tokens, hit_tokens


def profile(trajectories: list[Trajectory]) -> tuple[MeanPrompt, float]:
    """The mean prompt with its hit in a cache that forgets nothing, and the mean number of turns."""
    requests = inputs = hits = 0
    seen: set[int] = set()
    for trajectory in trajectories:
        for input_tokens, hit_tokens in prompts_of(trajectory, seen):
            requests, inputs, hits = requests + 1, inputs + input_tokens, hits + hit_tokens
    return MeanPrompt(inputs / requests, hits / requests), requests / len(trajectories)


def mean_request(scenario: Scenario) -> MeanRequest:
    """Return the mean request of a generated workload."""
    workload = scenario.workload.model_copy(update={"agents": PROFILED_TRAJECTORIES})
    stream = generate_turns(workload, scenario.seed, scenario.cluster.storage.block_tokens)
    turns = np.concatenate([each.tokens for each in islice(stream, PROFILED_TRAJECTORIES)])
    input_tokens, output_tokens, hit_tokens = turns.mean(axis=0).tolist()
    return MeanRequest(input_tokens, hit_tokens, output_tokens, workload.pause_s)
