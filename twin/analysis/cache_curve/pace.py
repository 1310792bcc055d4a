"""When a workload's trajectories start, and what that assumes."""

from collections.abc import Sized
from dataclasses import dataclass
from itertools import islice
from math import inf
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from twin.analysis.cache_curve.timeline import MAX_REQUESTS, Delays, Floats, Timeline, TimelineBuilder
from twin.analysis.refusals import require_pace_applies
from twin.errors import InputError
from twin.specs.cache_sizing import CacheOptions
from twin.specs.workload import Workload
from twin.units import per_second, seconds
from twin.workloads.generate import generate_turns
from twin.workloads.load import profile_generated, seeds_of, start_times
from twin.workloads.paced.sessions import GENERATED_REQUESTS, GENERATED_TRAJECTORIES, lone_benchmark_requests
from twin.workloads.request_log import NO_TIMES_NOTE
from twin.workloads.resample import as_played
from twin.workloads.steady import TYPICAL_TPOT_S, TYPICAL_TTFT_S
from twin.workloads.traces import read_trace
from twin.workloads.trajectory import Trajectory, with_sub_agents


@dataclass(frozen=True)
class PacedRequests:
    timeline: Timeline
    duration_s: float | None
    """The requests are sent within this time. It is unknown if nothing says how fast they come."""
    steady_rates: Floats | None
    """In a load without end, each request stands for this many a second. Any other load is played once."""
    notes: list[str]


class _PlayedClass(NamedTuple):
    requests: int
    span_s: float
    """The class sends that many requests in this time."""
    is_timed: bool
    is_steady: bool
    has_sessions: bool
    notes: list[str]


def paced_requests(workload: Workload, options: CacheOptions, seed: int, block_tokens: int) -> PacedRequests:
    if options.requests_per_s:
        workload = _at_request_rate(workload, options.requests_per_s)
    builder = TimelineBuilder()
    played: list[_PlayedClass] = []
    for part, part_seed in zip(workload.parts, seeds_of(workload, seed), strict=True):
        notes: list[str] = []
        trajectories = _trajectories(part, part_seed, block_tokens, notes)
        each = _play(builder, len(played), trajectories, part, _delays(part, options), part_seed)
        played.append(each._replace(notes=[note for note in notes if note != NO_TIMES_NOTE] + each.notes))
    has_sessions = any(each.has_sessions for each in played)
    if not has_sessions and (options.ttft_s is not None or options.tpot_s is not None):
        raise InputError("no request of this workload waits for an answer, so give no TTFT and no TPOT")

    timeline = builder.timeline()
    prefixes = [f"{each.name}: " for each in workload.classes] or [""]
    notes = [prefix + note for prefix, each in zip(prefixes, played, strict=True) for note in each.notes]
    # The order of one class's lone requests is the same at any rate, so they need no steady state.
    if any(each.is_steady for each in played) and (has_sessions or len(played) > 1):
        return PacedRequests(timeline, None, _steady_rates(played, workload)[timeline.classes], notes)
    duration_s = max(each.span_s for each in played)
    is_timed = duration_s > 0 and all(each.is_timed for each in played)
    return PacedRequests(timeline, duration_s if is_timed else None, None, notes)


def _at_request_rate(workload: Workload, requests_per_s: float) -> Workload:
    if workload.classes:
        raise InputError("one request rate cannot pace several classes; give each class its requests_per_s")
    return workload.unpaced().model_copy(update={"requests_per_s": requests_per_s})


def _delays(workload: Workload, options: CacheOptions) -> Delays:
    return Delays(
        ttft_s=TYPICAL_TTFT_S if options.ttft_s is None else options.ttft_s,
        tpot_s=TYPICAL_TPOT_S if options.tpot_s is None else options.tpot_s,
        max_think_s=inf if workload.max_think_s is None else workload.max_think_s,
    )


def _is_steady(workload: Workload) -> bool:
    return bool(workload.requests_per_s or workload.duration_s)


def _trajectories(workload: Workload, seed: int, block_tokens: int, notes: list[str]) -> list[Trajectory]:
    """Return the top-level trajectories. Those of a generated load without end are a sample of it."""
    if workload.trace is not None:
        top_level = [each for each in read_trace(Path(workload.trace), notes) if not each.is_sub_agent]
        return as_played(top_level, workload, seed)
    if workload.benchmark and workload.requests_per_s:
        return list(islice(lone_benchmark_requests(workload, seed, block_tokens), GENERATED_REQUESTS))
    if _is_steady(workload) and not workload.benchmark:
        workload = workload.model_copy(update={"agents": GENERATED_TRAJECTORIES})
    count = workload.generated_trajectories
    if count * profile_generated(workload, seed, block_tokens).mean_turns > MAX_REQUESTS:
        raise InputError(
            f"the workload has over {MAX_REQUESTS:,} requests; give it a duration_s, so that a sample will do"
        )
    return [turns.trajectory() for turns in islice(generate_turns(workload, seed, block_tokens), count)]


def _play(
    builder: TimelineBuilder,
    class_index: int,
    trajectories: list[Trajectory],
    workload: Workload,
    delays: Delays,
    seed: int,
) -> _PlayedClass:
    has_timestamps = len({each.start_s for each in trajectories if each.start_s is not None}) > 1
    require_pace_applies(workload, trajectories)
    starts_s = np.array(start_times(trajectories, workload, seed))
    if workload.requests_per_s:
        starts_s = _starts_at_request_rate(trajectories, starts_s, workload.requests_per_s)

    first = len(builder)
    busy_s = 0.0
    for trajectory, start_s in zip(trajectories, starts_s.tolist(), strict=True):
        busy_s += builder.play(trajectory, start_s, delays, class_index) - start_s
    requests = len(builder) - first

    if workload.requests_per_s:
        span_s = requests / workload.requests_per_s
    elif workload.duration_s:  # Each agent is replaced when it ends, so they share the sample's work.
        span_s = busy_s / workload.agents
    else:
        span_s = max(builder.times_s[first:])
    has_sessions = requests > len(trajectories)
    agents_set_the_pace = workload.trace is None and has_sessions
    is_timed = has_timestamps or bool(workload.rate) or _is_steady(workload) or agents_set_the_pace
    notes = [_start_note(workload, len(trajectories), has_timestamps, has_sessions)]
    if has_sessions:
        notes.append(_delay_note(delays))
    elif workload.trace and workload.max_think_s is not None:
        notes.append("No request of the trace follows a pause, so the limit on pauses has no effect.")
    return _PlayedClass(requests, span_s, is_timed, _is_steady(workload), has_sessions, notes)


def _starts_at_request_rate(
    trajectories: list[Trajectory], starts_s: Floats, requests_per_s: float
) -> Floats:
    """Stretch the starts to fit the rate. Those that have no times follow each other evenly."""
    requests = np.array([_request_count(trajectory) for trajectory in trajectories])
    even_starts_s = (requests.cumsum() - requests) / requests_per_s
    if not starts_s.any():
        return np.asarray(even_starts_s)
    return np.asarray(starts_s * even_starts_s[-1] / starts_s.max())


def _request_count(trajectory: Trajectory) -> int:
    return sum(len(cast(Sized, agent.turns)) for agent in with_sub_agents([trajectory]))


def _steady_rates(played: list[_PlayedClass], workload: Workload) -> Floats:
    """Return how often a second each request of a class recurs. A class that ends counts at its mean rate."""
    names = [f"the class {each.name}" for each in workload.classes] or ["the workload"]
    for name, each in zip(names, played, strict=True):
        if not (each.is_timed and each.span_s):
            raise InputError(f"{name} has no request rate, which a steady load needs; give it requests_per_s")
    return np.array([1 / each.span_s for each in played])


def _start_note(workload: Workload, trajectories: int, has_timestamps: bool, has_sessions: bool) -> str:
    if workload.requests_per_s:
        starts = "The trace's times are stretched" if has_timestamps else "Trajectories start evenly"
        return f"{starts}, so as to keep up {per_second(workload.requests_per_s)} requests a second."
    if workload.duration_s:
        return f"{workload.agents:,} agents are at work at all times."
    if has_timestamps:
        speed = workload.time_scale * workload.trace_load
        return "The trace is played at its own times" + ("." if speed == 1 else f", {speed:g} times as fast.")
    if workload.rate:
        return f"{per_second(workload.rate)} trajectories start each second, at random times."
    if workload.trace is None:
        return f"All {trajectories:,} agents start together."
    if not has_sessions:
        return "The trace has no arrival times, so its requests are taken in the order of the file."
    return (
        f"The trace has no arrival times, so all {trajectories:,} trajectories are taken to start together. "
        "The sizes grow with the number at work at once, so give your request rate to size your own cache."
    )


def _delay_note(delays: Delays) -> str:
    limit = ", however long, so a few long pauses can set the working set"
    if delays.max_think_s < inf:
        limit = f", of at most {seconds(delays.max_think_s)}"
    return (
        f"An agent's next turn follows its answer and its think time{limit}. An answer is taken to need "
        f"{seconds(delays.ttft_s)}, and {seconds(delays.tpot_s)} for each token."
    )
