"""A demand is a workload's requests without their pace, so that it can be played at any rate."""

from functools import cached_property
from math import ceil

import numpy as np

from twin.errors import InputError
from twin.specs.scenario import Scenario
from twin.specs.traffic import MeanRequest
from twin.specs.workload import MAX_DURATION_S, MAX_PACED_REQUESTS, MIN_PACED_REQUESTS, Slo
from twin.workloads.load import seeds_of
from twin.workloads.paced.footprint import Mix
from twin.workloads.paced.sessions import Sessions, sessions_of
from twin.workloads.steady import TYPICAL_TPOT_S, TYPICAL_TTFT_S

RUN_REQUESTS = 6000
"""A run has at least this many requests, to steady its means."""
UNEVEN_SAMPLING_ERROR = 0.1
UNEVEN_RUN_LENGTH = 1.6
"""A trace whose work rests on a few sessions, and so has that sampling error, runs this much longer."""
MAX_LONE_REQUESTS = 15_000
"""A trace of lone requests starts cold, so a run plays all of it, up to this many."""
MIN_CLASS_REQUESTS = 50 * MIN_PACED_REQUESTS
RUN_ANSWERS = 6
"""A run lasts for this many of the answers that are under way, so that the batches have filled by halfway."""
RUN_TTFT_LIMITS = 15
LONGEST_TTFT_LIMIT_S = 10
"""A run lasts for that many times the SLO's TTFT, up to this one, so that an overload has time to show."""

STORE_HORIZONS_S = tuple(3600 * hours for hours in (1, 2, 4, 8, 24))
LOST_TOKENS_SHARE = 0.05
"""A store keeps prefixes for the first of those times at which its misses add only this share of compute."""

_BOOTSTRAP_SAMPLES = 200
_MOST_BOOTSTRAP_SESSIONS = 20_000


class Demand:
    """The classes of a workload keep their shares of the requests at every rate."""

    def __init__(self, scenario: Scenario, class_rates: list[float] | None = None) -> None:
        """A workload with several classes needs their rates, of which only the proportions count."""
        workload = scenario.workload
        self._workload = workload
        self._slos = scenario.slos
        self.sessions = class_sessions(scenario)
        rates = class_rates or [1.0]
        self._shares = [rate / sum(rates) for rate in rates]
        self.longest_tokens = max(
            part.longest_tokens or int((each.input_tokens + each.output_tokens).max())
            for part, each in zip(workload.parts, self.sessions, strict=True)
        )

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for each in self.sessions for note in each.notes))

    @property
    def shares_prefixes(self) -> bool:
        """Lone requests hit on each other, so their hits depend on the whole fleet's cache in any run."""
        return any(each.lone_requests and each.hit_tokens.any() for each in self.sessions)

    @cached_property
    def mean_request(self) -> MeanRequest:
        means = [each.mean_request for each in self.sessions]
        return MeanRequest(*np.average(means, axis=0, weights=self._shares).tolist())

    @cached_property
    def strictest_slo(self) -> Slo:
        return Slo(ttft_s=min(slo.ttft_s for slo in self._slos), tpot_s=min(slo.tpot_s for slo in self._slos))

    @cached_property
    def sampling_error(self) -> float:
        """Another trace of the same traffic would be this much heavier or lighter, 19 times in 20."""
        parts = zip(self._workload.parts, self.sessions, strict=True)
        return max((_work_error(sessions) for part, sessions in parts if part.trace), default=0)

    @cached_property
    def store_horizon_s(self) -> float:
        """A store that keeps each prefix for this long loses few hits."""
        return max(map(_store_horizon_s, self.sessions))

    def describe(self) -> str:
        mean = self.mean_request
        hit_rate = mean.hit_tokens / max(1, mean.input_tokens)
        played = "They are generated"
        if self._workload.traces:
            parts = zip(self._workload.parts, self.sessions, strict=True)
            requests = sum(len(sessions) for part, sessions in parts if part.trace)
            played = f"The trace's {requests:,} requests are replayed turn by turn"
        return (
            f"{played}, with a mean of {mean.input_tokens:,.0f} prompt tokens and {mean.output_tokens:,.0f} "
            f"output tokens. Unlimited caches would hit {hit_rate:.1%} of the prompt tokens."
        )

    def share_longer_than(self, tokens: int) -> float:
        """Return the share of the requests whose prompt and answer together have more tokens than that."""
        shares = [np.mean(each.input_tokens + each.output_tokens > tokens) for each in self.sessions]
        return float(np.average(shares, weights=self._shares))

    def mix(self, requests_per_s: float) -> Mix:
        rates = [share * requests_per_s for share in self._shares]
        return list(zip(self.sessions, rates, strict=True))

    def on(self, design: Scenario, requests_per_s: float) -> Scenario:
        """Return the scenario in which that design serves this demand, at that rate."""
        duration_s = self.duration_s(requests_per_s)
        if requests_per_s * duration_s > MAX_PACED_REQUESTS:
            raise InputError(
                f"a run at {requests_per_s:,.0f} requests a second would have over {MAX_PACED_REQUESTS:,} "
                "requests; size a part of the fleet for its share of the demand"
            )
        parts = [
            part.unpaced().model_copy(update={"requests_per_s": _tidy(rate), "duration_s": duration_s})
            for part, (_, rate) in zip(self._workload.parts, self.mix(requests_per_s), strict=True)
        ]
        if self._workload.classes:
            workload = self._workload.model_copy(update={"classes": tuple(parts)})
        else:
            [workload] = parts
        return design.model_copy(update={"workload": workload, "faults": ()})

    def duration_s(self, requests_per_s: float) -> int:
        requests = max(RUN_REQUESTS, MIN_CLASS_REQUESTS / max(0.01, min(self._shares)))
        if self.sampling_error > UNEVEN_SAMPLING_ERROR:
            requests = max(requests, UNEVEN_RUN_LENGTH * RUN_REQUESTS)
        if self.shares_prefixes:
            requests = max(requests, min(MAX_LONE_REQUESTS, sum(map(len, self.sessions))))
        scarcest_class_s = MIN_PACED_REQUESTS / min(self._shares) / requests_per_s
        return ceil(min(MAX_DURATION_S, max(self.settling_s, requests / requests_per_s, scarcest_class_s)))

    @cached_property
    def settling_s(self) -> float:
        """No run is shorter than this, however high its rate."""
        # Long answers stay in the batch for longer, so the mean of those under way is weighted by length.
        output_tokens = max(
            np.average(each.output_tokens, weights=each.output_tokens + 1) for each in self.sessions
        )
        answer_s = TYPICAL_TTFT_S + TYPICAL_TPOT_S * float(output_tokens)
        ttft_limit_s = min(LONGEST_TTFT_LIMIT_S, max(slo.ttft_s for slo in self._slos))
        return max(RUN_ANSWERS * answer_s, RUN_TTFT_LIMITS * ttft_limit_s)


def class_sessions(scenario: Scenario) -> list[Sessions]:
    workload = scenario.workload
    seeds = seeds_of(workload, scenario.seed)
    return [
        sessions_of(part, seed, scenario.cluster.block_tokens)
        for part, seed in zip(workload.parts, seeds, strict=True)
    ]


def typed_rate(requests_per_s: float) -> float:
    """Return a rate that a user could type, with three significant digits."""
    return float(f"{requests_per_s:.3g}")


def _tidy(requests_per_s: float) -> float:
    return float(f"{requests_per_s:.6g}")


def _store_horizon_s(sessions: Sessions) -> float:
    computed_tokens = (sessions.input_tokens - sessions.hit_tokens).sum()
    for horizon_s in STORE_HORIZONS_S:
        is_lost = (sessions.idle_s > horizon_s) & np.isfinite(sessions.idle_s)
        if sessions.hit_tokens[is_lost].sum() <= LOST_TOKENS_SHARE * computed_tokens:
            return horizon_s
    return STORE_HORIZONS_S[-1]


def _work_error(sessions: Sessions) -> float:
    """Resample the sessions, and return half the 95% range of the work a request, as a share of its mean.

    The work is that of prefill or of decode, whichever is less certain: tokens times the context of each.
    """
    rng = np.random.default_rng(0)
    count = len(sessions.turn_counts)
    drawn = min(count, _MOST_BOOTSTRAP_SESSIONS)
    draws = rng.integers(count, size=(_BOOTSTRAP_SAMPLES, drawn))
    turns = sessions.turn_counts[draws].sum(axis=1)
    errors = []
    for tokens in sessions.input_tokens - sessions.hit_tokens, sessions.output_tokens:
        work = sessions.by_session((tokens + 1) * (sessions.input_tokens + 1))
        low, middle, high = np.percentile(work[draws].sum(axis=1) / turns, [2.5, 50, 97.5])
        errors.append((high - low) / 2 / middle * (drawn / count) ** 0.5)
    return float(max(errors))
