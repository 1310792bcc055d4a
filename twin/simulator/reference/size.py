"""How much work a run is for the reference model, so that one that is too large is refused at once."""

from math import ceil, floor, inf
from statistics import fmean
from typing import NamedTuple

from twin.cost.instance import InstanceCost
from twin.errors import InputError
from twin.simulator.reference.links import CHUNK_TOKENS
from twin.simulator.reference.timeline import MAX_SLICES
from twin.specs.scenario import Scenario
from twin.specs.traffic import MeanRequest
from twin.specs.workload import Workload, WorkloadClass
from twin.workloads.load import LoadedWorkload, mean_request, profile_generated

MAX_RUN_S = 600

# One core takes about this long, as measured with `paper-27b` and `paper-660b`.
CHUNK_S = 40e-6
STEP_S = 8e-6
NIC_SHARING_S = 2e-6
"""A step takes this much longer for each engine whose NIC carries collectives."""

TRANSFERS = 4
"""A request's KV is read, loaded into prefill, sent to decode, and copied into decode's HBM."""
SLICES_PER_LAYER = 3
"""A layer is loaded, computed and sent."""


class RunSize(NamedTuple):
    """This is the size of one workload class, or of a workload that has no classes."""

    workload: Workload
    mean: MeanRequest
    agents: int
    turns_each: float
    burst_requests: float
    """The scenario's bursts add this many requests to those of the workload's own agents."""

    @property
    def requests(self) -> float:
        return self.agents * self.turns_each + self.burst_requests


def require_small(scenario: Scenario, load: LoadedWorkload, with_timeline: bool) -> None:
    sizes = [_size_of(scenario, index, part) for index, part in enumerate(load.parts)]
    requests = sum(size.requests for size in sizes)
    request_s = sum(size.requests * _request_s(scenario, size.mean) for size in sizes) / requests
    slices = sum(size.requests * _slices(scenario, size.mean) for size in sizes) / requests
    most_in_time = MAX_RUN_S / request_s
    most_in_timeline = MAX_SLICES / slices if with_timeline else inf
    most_requests = min(most_in_time, most_in_timeline)
    if requests <= most_requests:
        return

    if most_in_timeline < most_in_time:
        problem = (
            f"the timeline would have about {requests * slices:,.0f} slices ({requests:,.0f} requests x "
            f"{slices:,.0f}), and its limit is {MAX_SLICES:,} slices"
        )
    else:
        problem = (
            f"the reference model would take about {requests * request_s / 60:,.0f} minutes "
            f"({requests:,.0f} requests x {request_s * 1000:.1f} ms), "
            f"and its limit is {MAX_RUN_S // 60} minutes"
        )
    to_leave_out = "--timeline" if requests <= most_in_time else "--reference"
    # Every class is cut by the same share, which leaves the mean request as it is.
    advice = "; and ".join(
        _advice(scenario, size, most_requests * size.requests / requests) for size in sizes
    )
    raise InputError(f"{problem}; {advice}, or run without {to_leave_out}")


def _request_s(scenario: Scenario, mean: MeanRequest) -> float:
    """Return how long one core takes to play a request."""
    cluster = scenario.cluster
    layers = _layers_followed(scenario)
    blocks_written = mean.output_tokens / cluster.block_tokens if cluster.store else 0
    chunks = 2 * layers + TRANSFERS * mean.input_tokens / CHUNK_TOKENS + blocks_written
    steps = mean.output_tokens / cluster.mtp.tokens_per_step + _passes(scenario, mean) * layers
    return chunks * CHUNK_S + steps * (STEP_S + NIC_SHARING_S * _engines_sharing_nics(scenario))


def _slices(scenario: Scenario, mean: MeanRequest) -> float:
    decode_steps = mean.output_tokens / scenario.cluster.mtp.tokens_per_step
    return SLICES_PER_LAYER * _layers_followed(scenario) + decode_steps


def _layers_followed(scenario: Scenario) -> int:
    """Only prefill with DRAM buffers is followed layer by layer. A stock engine's pass is one event."""
    cluster = scenario.cluster
    return cluster.model.layers if cluster.prefill and scenario.policy.uses_buffers else 1


def _passes(scenario: Scenario, mean: MeanRequest) -> int:
    return ceil((mean.input_tokens - mean.hit_tokens) / scenario.policy.batch_tokens)


def _engines_sharing_nics(scenario: Scenario) -> int:
    cost = InstanceCost.of(scenario.cluster, scenario.cluster.decoding_role)
    return cost.layout.dp if cost.decode_step(1, 1, 0).nic_collectives else 0


def _size_of(scenario: Scenario, class_index: int, load: LoadedWorkload) -> RunSize:
    workload = scenario.workload.parts[class_index]
    burst_agents = sum(fault.agents or 0 for fault in scenario.faults) if class_index == 0 else 0
    if load.paced:
        sessions = load.paced.sessions
        burst_requests = burst_agents * float(sessions.turn_counts.mean())
        return RunSize(workload, sessions.mean_request, workload.paced_requests, 1, burst_requests)
    if workload.trace or workload.requests_per_s:
        outputs = [turn.output_tokens for turn in load.turns()]
        mean = MeanRequest(load.traffic.input_tokens, load.traffic.hit_tokens, fmean(outputs))
        turns = len(outputs) / len(load.trajectories)
        return RunSize(workload, mean, len(load.trajectories), turns, burst_agents * turns)

    mean = mean_request(scenario.model_copy(update={"workload": workload, "seed": load.seed}))
    turns = profile_generated(workload, load.seed, scenario.cluster.block_tokens).mean_turns
    turns_each = turns
    if workload.duration_s:
        turns_each = ceil(workload.duration_s / _least_cycle_s(scenario, workload, mean))
    return RunSize(workload, mean, workload.generated_trajectories, turns_each, burst_agents * turns)


def _least_cycle_s(scenario: Scenario, workload: Workload, mean: MeanRequest) -> float:
    """Return the time of one turn and its pause on an idle cluster, leaving out all but decode."""
    cluster = scenario.cluster
    cost = InstanceCost.of(cluster, cluster.decoding_role)
    step_s = cost.decode_step(1, 1, cost.decode_attention_s(mean.input_tokens)).seconds
    pause_s = mean.pause_s
    if workload.max_think_s is not None:
        pause_s = min(pause_s, workload.max_think_s)
    front_end_s = cluster.calibration.front_end_s(mean.input_tokens)
    return pause_s + front_end_s + step_s * mean.output_tokens / cluster.mtp.tokens_per_step


def _advice(scenario: Scenario, size: RunSize, most_requests: float) -> str:
    """Say how to cut a class down to that many requests."""
    workload = size.workload
    where = f"in the class {workload.name}, " if isinstance(workload, WorkloadClass) else ""
    key = "" if where else "workload."
    own_requests = most_requests - size.burst_requests
    if size.burst_requests and own_requests < 1:
        return "give the burst faults fewer agents"
    if workload.requests_per_s:
        return f"{where}set {key}duration_s to {floor(own_requests / workload.requests_per_s):,} or less"
    if workload.trace:
        return f"{where}cut the trace to {floor(own_requests):,} requests or fewer"
    if workload.benchmark and workload.benchmark.requests:
        return f"{where}set {key}benchmark.requests to {floor(own_requests):,} or fewer"

    settings = []
    agents = floor(own_requests / size.turns_each)
    if agents:
        settings.append(f"{key}agents to {agents:,} or fewer")
    if workload.duration_s:
        turns_each = floor(own_requests / size.agents)
        duration_s = floor(turns_each * _least_cycle_s(scenario, workload, size.mean))
        if duration_s:
            settings.append(f"{key}duration_s to {duration_s:,} or less")
    if not settings:
        return f"{where}set {key}agents to 1, with a short {key}duration_s"
    return f"{where}set {', or '.join(settings)}"
