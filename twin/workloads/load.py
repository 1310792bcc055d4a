"""A scenario's workload, ready to play, and its means."""

from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import numpy as np

from twin.specs.scenario import Scenario
from twin.specs.traffic import MeanPrompt, MeanRequest
from twin.specs.workload import Workload
from twin.workloads.generate import generate_turns
from twin.workloads.paced.arrivals import lone_requests_in_order
from twin.workloads.paced.footprint import Mix, cache_horizons
from twin.workloads.paced.pacer import PacedSessions
from twin.workloads.paced.sessions import remembering_sessions, sessions_of
from twin.workloads.prefix_order import in_prefix_order
from twin.workloads.resample import as_played
from twin.workloads.traces import read_trace
from twin.workloads.trajectory import Trajectory, Turn, TurnTable, prompts_of, with_sub_agents

PROFILED_TRAJECTORIES = 128
"""The means of a generated workload are taken over this many trajectories."""

_ARRIVALS_STREAM = 1
"""Joined to the seed, this keeps the random arrivals independent of the random turns."""


@dataclass
class LoadedWorkload:
    trajectories: list[Trajectory]
    """Sub-agents are inside their parents. A steady population has none: its agents start as it runs."""
    starts_s: list[float]
    """Each trajectory starts at its time here. A steady population has the two ends of its run."""
    traffic: MeanPrompt
    """An operator would have profiled this mean beforehand."""
    expected_requests: float
    notes: list[str]
    seed: int = 0
    classes: list["LoadedWorkload"] = field(default_factory=list)
    """A workload with classes has each of them here, and the fields above cover them all."""
    paced: PacedSessions | None = None
    """A workload with `requests_per_s` has no trajectories but these, unless each is a lone request."""

    @property
    def parts(self) -> list["LoadedWorkload"]:
        return self.classes or [self]

    def share_done(self, now_s: float, submitted: list[int]) -> float:
        """Return how far the slowest class has come, given how many requests each class has submitted."""
        return min(
            requests / part.expected_requests if part.trajectories else now_s / part.starts_s[-1]
            for part, requests in zip(self.parts, submitted, strict=True)
        )

    def turns(self) -> list[Turn]:
        """Return every turn, those of sub-agents too."""
        return [turn for trajectory in with_sub_agents(self.trajectories) for turn in trajectory.turns]


class WorkloadProfile(NamedTuple):
    mean_prompt: MeanPrompt
    """The mean prompt's hit is that of a prefix cache that evicts nothing."""
    mean_turns: float


@remembering_sessions()
def load_workload(scenario: Scenario) -> LoadedWorkload:
    workload = scenario.workload
    block_tokens = scenario.cluster.block_tokens
    seeds = seeds_of(workload, scenario.seed)
    parts = [
        _load_paced(part, seed, scenario) if part.requests_per_s else _load(part, seed, block_tokens)
        for part, seed in zip(workload.parts, seeds, strict=True)
    ]
    if not workload.classes:
        return parts[0]
    # Each agent has one request at a time, so the number of agents says best what an engine mostly sees.
    agents = [
        each.paced_requests or len(load.trajectories) or each.agents
        for each, load in zip(workload.classes, parts, strict=True)
    ]
    return LoadedWorkload(
        trajectories=[trajectory for part in parts for trajectory in part.trajectories],
        starts_s=[start_s for part in parts for start_s in part.starts_s],
        traffic=MeanPrompt(*np.average([part.traffic for part in parts], axis=0, weights=agents).tolist()),
        expected_requests=sum(part.expected_requests for part in parts),
        notes=[
            f"{each.name}: {note}"
            for each, load in zip(workload.classes, parts, strict=True)
            for note in load.notes
        ],
        seed=scenario.seed,
        classes=parts,
    )


def seeds_of(workload: Workload, seed: int) -> list[int]:
    """Return each class's seed, which is the scenario's, so that a class plays the same alone as with others.

    A class with the same source or rate as an earlier one would move in step with it, and gets its own.
    """
    seeds = []
    for index, each in enumerate(workload.classes):
        has_a_double = any(_is_alike(each, earlier) for earlier in workload.classes[:index])
        seeds.append(seed + crc32(each.name.encode()) if has_a_double else seed)
    return seeds or [seed]


def _is_alike(one: Workload, other: Workload) -> bool:
    same_rate = one.rate is not None and one.rate == other.rate
    return same_rate or (one.preset, one.trace) == (other.preset, other.trace)


def _load(workload: Workload, seed: int, block_tokens: int) -> LoadedWorkload:
    notes: list[str] = []
    if workload.trace is not None:
        trajectories = [each for each in read_trace(Path(workload.trace), notes) if not each.is_sub_agent]
        trajectories = as_played(trajectories, workload, seed)
        if not workload.rate:
            trajectories = in_prefix_order(trajectories, notes)
        means = profile(trajectories)
    else:
        means = profile_generated(workload, seed, block_tokens)
        if workload.duration_s:
            return LoadedWorkload([], [0, workload.duration_s], means.mean_prompt, 0, notes, seed)
        tables = islice(generate_turns(workload, seed, block_tokens), workload.generated_trajectories)
        trajectories = [turns.trajectory() for turns in tables]
    return LoadedWorkload(
        trajectories=trajectories,
        starts_s=start_times(trajectories, workload, seed),
        traffic=means.mean_prompt,
        expected_requests=means.mean_turns * len(trajectories),
        notes=notes,
        seed=seed,
    )


def _load_paced(workload: Workload, seed: int, scenario: Scenario) -> LoadedWorkload:
    block_tokens = scenario.cluster.block_tokens
    sessions = sessions_of(workload, seed, block_tokens)
    mean = sessions.mean_request
    load = LoadedWorkload(
        trajectories=[],
        starts_s=[0, workload.duration_s or 0],
        traffic=MeanPrompt(mean.input_tokens, mean.hit_tokens),
        expected_requests=workload.paced_requests,
        notes=list(sessions.notes),
        seed=seed,
    )
    if sessions.lone_requests:
        load.trajectories, starts_s = lone_requests_in_order(workload, sessions, seed, block_tokens)
        load.starts_s = starts_s.tolist()
    else:
        horizons = cache_horizons(scenario.cluster, scenario.policy, paced_mix(scenario))
        load.paced = PacedSessions(workload, sessions, horizons, seed)
    return load


def paced_mix(scenario: Scenario) -> Mix:
    """Return the sessions of each class that has a request rate, with that rate."""
    workload = scenario.workload
    return [
        (sessions_of(part, seed, scenario.cluster.block_tokens), part.requests_per_s)
        for part, seed in zip(workload.parts, seeds_of(workload, scenario.seed), strict=True)
        if part.requests_per_s
    ]


def start_times(trajectories: list[Trajectory], workload: Workload, seed: int) -> list[float]:
    """Return each trajectory's start, from 0: its time in the trace, or else a Poisson arrival, or else 0."""
    if workload.rate:
        rng = np.random.default_rng([seed, _ARRIVALS_STREAM])
        gaps_s = rng.exponential(1 / workload.rate, len(trajectories))
        arrivals_s = gaps_s.cumsum() - gaps_s[0]
    else:
        arrivals_s = np.zeros(len(trajectories))
    recorded_s = np.array([trajectory.start_s for trajectory in trajectories], dtype=float)  # None is NaN
    starts_s = np.where(np.isnan(recorded_s), arrivals_s, recorded_s / workload.time_scale)
    from_zero_s: list[float] = (starts_s - starts_s.min()).tolist()
    return from_zero_s


def profile(trajectories: list[Trajectory]) -> WorkloadProfile:
    """Return the means of top-level trajectories. A sub-agent's turns count for its parent."""
    requests = 0
    input_tokens = 0
    hit_tokens = 0
    cached_blocks: set[int] = set()
    for trajectory in with_sub_agents(trajectories):
        for prompt in prompts_of(trajectory, cached_blocks):
            requests += 1
            input_tokens += prompt.input_tokens
            hit_tokens += prompt.hit_tokens
    mean_prompt = MeanPrompt(input_tokens / requests, hit_tokens / requests)
    return WorkloadProfile(mean_prompt, mean_turns=requests / len(trajectories))


def profile_generated(workload: Workload, seed: int, block_tokens: int) -> WorkloadProfile:
    sample = _generate_sample(workload, seed, block_tokens)
    request = _mean_request_of(sample, workload.pause_s)
    mean_prompt = MeanPrompt(request.input_tokens, request.hit_tokens)
    if workload.benchmark:  # Its requests are shared among the agents, whose number the sample changes.
        requests = workload.benchmark.requests_in(workload)
        return WorkloadProfile(mean_prompt, mean_turns=requests / workload.generated_trajectories)
    return WorkloadProfile(mean_prompt, mean_turns=sum(map(len, sample)) / len(sample))


def mean_request(scenario: Scenario) -> MeanRequest:
    """Return the mean request of a generated workload. Classes count by their agents."""
    workload = scenario.workload
    means = [
        _mean_request_of(_generate_sample(part, seed, scenario.cluster.block_tokens), part.pause_s)
        for part, seed in zip(workload.parts, seeds_of(workload, scenario.seed), strict=True)
    ]
    if len(means) == 1:
        return means[0]
    return MeanRequest(*np.average(means, axis=0, weights=[part.agents for part in workload.parts]).tolist())


def _generate_sample(workload: Workload, seed: int, block_tokens: int) -> list[TurnTable]:
    sample_workload = workload.model_copy(update={"agents": PROFILED_TRAJECTORIES})
    return list(islice(generate_turns(sample_workload, seed, block_tokens), PROFILED_TRAJECTORIES))


def _mean_request_of(sample: list[TurnTable], pause_s: float) -> MeanRequest:
    requests = sum(map(len, sample))
    return MeanRequest(
        input_tokens=sum(int(turns.input_tokens.sum()) for turns in sample) / requests,
        hit_tokens=sum(int(turns.hit_tokens.sum()) for turns in sample) / requests,
        output_tokens=sum(int(turns.output_tokens.sum()) for turns in sample) / requests,
        pause_s=pause_s,
    )
