"""Other traces like a given one: a bootstrap sample of it, or a multiple of its load.

Trajectories that continue one another, such as the requests of one conversation, form a family and are
drawn together. A second copy of a family gets block ids of its own, so it never hits on the first.
"""

from collections import Counter
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np

from twin.specs.workload import Workload
from twin.workloads.trajectory import Trajectory, with_sub_agents

_RESAMPLING_STREAM = 2
"""Joined to the seed, this keeps the draws independent of the random arrivals."""


class _Link(NamedTuple):
    """A trajectory begins with this many blocks that an earlier one was the first to use."""

    shared_blocks: int
    earlier: int
    later: int


class _Draw(NamedTuple):
    place: float
    """The draws are played in the order of their places."""
    position: int
    """The trace has the drawn trajectory at this position."""
    copy: int


def as_played(trajectories: list[Trajectory], workload: Workload, seed: int) -> list[Trajectory]:
    """Return a trace's top-level trajectories, after the workload's `resample` and `trace_load`."""
    if workload.resample:
        trajectories = resampled(trajectories, seed)
    if workload.trace_load == 1:
        return trajectories
    if any(each.start_s for each in trajectories):
        return [_sped_up(each, workload.trace_load) for each in trajectories]
    return _multiplied(trajectories, workload.trace_load)


def resampled(trajectories: list[Trajectory], seed: int) -> list[Trajectory]:
    """Draw as many trajectories again, with replacement. They start at the trace's own times.

    A family keeps its order and its spacing, but moves to a random place in the trace. Two copies of it
    would otherwise arrive together, in bursts that the trace does not have.
    """
    rng = np.random.default_rng([seed, _RESAMPLING_STREAM])
    in_order = sorted(trajectories, key=lambda each: each.start_s or 0)
    families = _families(in_order)
    copies = Counter[int]()
    draws: list[_Draw] = []
    while len(draws) < len(in_order):
        chosen = int(rng.integers(len(families)))
        family = families[chosen]
        shift = rng.uniform(-family[0], len(in_order) - family[-1])
        draws += [_Draw(position + shift, position, copies[chosen]) for position in family]
        copies[chosen] += 1
    played = sorted(draws[: len(in_order)])
    return [
        copy_of(in_order[draw.position], draw.copy)._replace(start_s=slot.start_s)
        for draw, slot in zip(played, in_order, strict=True)
    ]


def _sped_up(trajectory: Trajectory, multiple: float) -> Trajectory:
    if trajectory.start_s is None:
        return trajectory
    return trajectory._replace(start_s=trajectory.start_s / multiple)


def _multiplied(trajectories: list[Trajectory], multiple: float) -> list[Trajectory]:
    """Play a batch several times over. The last copy has as many of its first trajectories as are due."""
    size = len(trajectories)
    wanted = max(1, round(multiple * size))
    return [copy_of(trajectories[number % size], copy=number // size) for number in range(wanted)]


def _families(trajectories: list[Trajectory]) -> list[list[int]]:
    """Return the positions of each family's members, in order.

    Trajectories that share the longest prefixes are joined first. A family's size is limited, since a
    system prompt that all of them share would otherwise leave only one family to draw.
    """
    from scipy.cluster.hierarchy import DisjointSet  # SciPy is slow to import.

    count = len(trajectories)
    most_members = min(count // 2, ceil(2 * sqrt(count)))
    families = DisjointSet(range(count))
    for link in sorted(_links(trajectories), key=lambda link: -link.shared_blocks):
        if families.subset_size(link.earlier) + families.subset_size(link.later) <= most_members:
            families.merge(link.earlier, link.later)
    return sorted(sorted(family) for family in families.subsets())


def _links(trajectories: list[Trajectory]) -> list[_Link]:
    first_user: dict[int, int] = {}
    links = []
    for position, trajectory in enumerate(trajectories):
        shared_with: dict[int, int] = {}
        for turn in (turn for agent in with_sub_agents([trajectory]) for turn in agent.turns):
            for depth, block in enumerate(turn.blocks, start=1):
                user = first_user.setdefault(block, position)
                if user != position:
                    shared_with[user] = max(depth, shared_with.get(user, 0))
        if shared_with:
            closest = max(shared_with, key=shared_with.__getitem__)
            links.append(_Link(shared_with[closest], closest, position))
    return links


def copy_of(trajectory: Trajectory, copy: int) -> Trajectory:
    """Return the trajectory with the block ids of that copy of the trace. Copy 0 is the trace itself."""
    if not copy or not trajectory.block_tokens:
        return trajectory
    copies: dict[int, Trajectory] = {}
    # In this order, a sub-agent is copied before its parent takes it.
    for agent in reversed(list(with_sub_agents([trajectory]))):
        turns = [turn._replace(blocks=[hash((copy, block)) for block in turn.blocks]) for turn in agent.turns]
        sub_agents = [each._replace(trajectory=copies[id(each.trajectory)]) for each in agent.sub_agents]
        copies[id(agent)] = agent._replace(turns=turns, sub_agents=sub_agents)
    return copies[id(trajectory)]
