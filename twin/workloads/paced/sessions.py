"""A workload's turns, laid end to end, so that an agent can be started at any of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from itertools import islice
from math import inf
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from twin.specs.traffic import MeanRequest
from twin.specs.workload import Workload
from twin.workloads.generate import generate_turns
from twin.workloads.resample import resampled
from twin.workloads.steady import TYPICAL_TPOT_S, TYPICAL_TTFT_S
from twin.workloads.traces import read_trace
from twin.workloads.trajectory import Trajectory, TurnTable, prompts_of, with_sub_agents

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

GENERATED_TRAJECTORIES = 512
GENERATED_REQUESTS = 4096
"""A generated workload stands as a sample of this many trajectories, or of a benchmark's lone requests."""

HORIZONS_S = np.concatenate([[0], np.geomspace(0.5, 30 * 86_400, 80)])
"""The footprint is worked out for these times, and interpolated between them."""

_remembered: ContextVar[dict[object, "Sessions"] | None] = ContextVar("remembered sessions", default=None)


class Sessions:
    """Each array has an entry for each turn. A sub-agent is a session of its own."""

    def __init__(self, top_level: list[Trajectory], max_think_s: float, notes: list[str]) -> None:
        self.notes = notes
        self.top_level_count = len(top_level)
        trajectories = list(with_sub_agents(top_level))
        self._starts_s = [each.start_s or 0 for each in top_level for _ in with_sub_agents([each])]
        cached_blocks: set[int] = set()
        tables = [_as_columns(trajectory, cached_blocks) for trajectory in trajectories]
        inputs, outputs, hits, think_s = np.concatenate(tables, axis=1)
        self.input_tokens: Floats = inputs
        self.output_tokens: Floats = outputs
        self.hit_tokens: Floats = hits
        """A cache that evicts nothing would have these hits."""
        self.turn_counts: Ints = np.array([table.shape[1] for table in tables])
        """This one array has an entry for each session."""
        ends = self.turn_counts.cumsum()
        self.first_turns: Ints = ends - self.turn_counts
        self._session_ends = ends.repeat(self.turn_counts)
        self.think_s: Floats = think_s.clip(0, max_think_s)
        self.think_s[self.first_turns] = inf
        """A session's first turn has waited for ever."""
        self.lone_requests = trajectories if len(self) == len(trajectories) else []
        """If every session is one request, these are the requests as they came, with ids and times."""

    def __len__(self) -> int:
        return len(self.input_tokens)

    @cached_property
    def mean_request(self) -> MeanRequest:
        waits_s = self.think_s[np.isfinite(self.think_s)]
        return MeanRequest(
            input_tokens=float(self.input_tokens.mean()),
            hit_tokens=float(self.hit_tokens.mean()),
            output_tokens=float(self.output_tokens.mean()),
            # A few waits of hours would set the mean, although caches and retention live on the short ones.
            pause_s=float(np.median(waits_s)) if waits_s.size else 0,
        )

    @cached_property
    def answer_s(self) -> Floats:
        """Each turn takes this long on a typical cluster."""
        return TYPICAL_TTFT_S + TYPICAL_TPOT_S * self.output_tokens

    @cached_property
    def idle_s(self) -> Floats:
        """Each turn comes this long after the one before it, on a typical cluster."""
        return self.think_s + np.roll(self.answer_s, 1)

    @cached_property
    def turns_by_wait_and_length(self) -> Ints:
        """The turns are in order of their wait, to the nearest power of two, and then of their length."""
        return np.lexsort([self.input_tokens, np.log2(1 + self.think_s).round()])

    @cached_property
    def footprint_tokens(self) -> Floats:
        """At one request a second, this many distinct tokens are used within each of `HORIZONS_S`.

        A turn's context counts until the next turn replaces it. A lone request adds only its new tokens.
        """
        context_tokens = self.input_tokens + self.output_tokens
        if self.lone_requests:
            context_tokens = context_tokens - self.hit_tokens
        until_next_s = np.roll(self.idle_s, -1)
        return np.array([np.mean(context_tokens * until_next_s.clip(0, each)) for each in HORIZONS_S])

    @property
    def starts_span_s(self) -> float:
        """The trace's timestamps cover this long a time, which is 0 if it has none."""
        return max(self._starts_s) - min(self._starts_s)

    def recorded_times_s(self) -> Floats | None:
        """Return when each turn would be sent to a typical cluster, if the trace has timestamps."""
        if not self.starts_span_s:
            return None
        starts_s = np.array(self._starts_s)
        elapsed_s = np.nan_to_num(self.idle_s, posinf=0).cumsum()
        offsets_s = starts_s - starts_s.min() - elapsed_s[self.first_turns]
        return np.asarray(elapsed_s + offsets_s.repeat(self.turn_counts))

    def by_session(self, values: Floats) -> Floats:
        """Return the sum of the turns' values in each session."""
        return np.add.reduceat(values, self.first_turns)

    def rest_from(self, turn: int) -> TurnTable:
        """Return the turns of a session from this one on."""
        rest = slice(turn, self._session_ends[turn])
        table = TurnTable(self.input_tokens[rest], self.output_tokens[rest], self.hit_tokens[rest])
        table.set_think_times(np.nan_to_num(self.think_s[rest], posinf=0))
        return table


def sessions_of(workload: Workload, seed: int, block_tokens: int) -> Sessions:
    """Read or generate the sessions of a workload that has no classes. Its pace makes no difference."""
    remembered = _remembered.get()
    if remembered is None:
        return _read_or_generate(workload, seed, block_tokens)
    is_the_same_at_any_seed = workload.trace is not None and not workload.resample
    key = (workload.unpaced(), None if is_the_same_at_any_seed else seed, block_tokens)
    if key not in remembered:
        remembered[key] = _read_or_generate(workload, seed, block_tokens)
    return remembered[key]


@contextmanager
def remembering_sessions() -> Iterator[None]:
    """Read each trace only once within the block, for a search that plays it many times."""
    outer = _remembered.get()
    token = _remembered.set({} if outer is None else outer)
    try:
        yield
    finally:
        _remembered.reset(token)


def lone_benchmark_requests(workload: Workload, seed: int, block_tokens: int) -> Iterator[Trajectory]:
    """Yield a benchmark's requests without end, each as a client of its own."""
    open_loop = workload.model_copy(update={"rate": 1})
    for turns in generate_turns(open_loop, seed, block_tokens):
        yield turns.trajectory()


def _read_or_generate(workload: Workload, seed: int, block_tokens: int) -> Sessions:
    notes: list[str] = []
    if workload.trace is not None:
        trajectories = [each for each in read_trace(Path(workload.trace), notes) if not each.is_sub_agent]
        if workload.resample:
            trajectories = resampled(trajectories, seed)
    elif workload.benchmark:
        trajectories = list(islice(lone_benchmark_requests(workload, seed, block_tokens), GENERATED_REQUESTS))
    else:
        sample = workload.model_copy(update={"agents": GENERATED_TRAJECTORIES})
        tables = islice(generate_turns(sample, seed, block_tokens), GENERATED_TRAJECTORIES)
        trajectories = [turns.trajectory() for turns in tables]
    return Sessions(trajectories, inf if workload.max_think_s is None else workload.max_think_s, notes)


def _as_columns(trajectory: Trajectory, cached_blocks: set[int]) -> Floats:
    """Return rows of input, output and hit tokens and think times, with a column for each turn."""
    turns = list(trajectory.turns)
    prompts = prompts_of(trajectory._replace(turns=turns), cached_blocks)
    rows = [
        (turn.input_tokens, turn.output_tokens, prompt.hit_tokens, turn.think_s)
        for turn, prompt in zip(turns, prompts, strict=True)
    ]
    return np.array(rows, dtype=float).T
