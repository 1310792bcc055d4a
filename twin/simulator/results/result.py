"""The result of one simulation. Its JSON form is public; `null` means that nothing was there to measure."""

from typing import Literal

from twin.schema import Spec
from twin.specs.roles import Role

JctCause = Literal["cluster", "arrivals", "think time"]
TokenKind = Literal["input", "hit", "output"]


BEHIND_SHARE = 0.05
BEHIND_REQUESTS = 5
"""The number of requests under way varies by itself, so a shortfall counts only if it passes both."""


class Distribution(Spec):
    mean: float | None = None
    p50: float | None = None
    p90: float | None = None
    p99: float | None = None
    max: float | None = None


class Requests(Spec):
    submitted: int
    completed: int
    rejected: int
    rejected_because: dict[str, int]
    failed: int = 0
    """Faults cut these requests off more often than the policy retries."""
    retries: int = 0
    preempted: int = 0
    """A full engine preempted this many of the completed requests, once or more."""
    preemptions: int = 0


class Throughput(Spec):
    requests_per_s: float | None
    input_tokens_per_s: float | None
    output_tokens_per_s: float | None


class SloOutcome(Spec):
    ttft_s: float
    tpot_s: float
    statistic: str
    met: bool
    """That statistic of both latencies was within its limit, over the whole run."""
    attainment: float
    """This share of the submitted requests each kept within both limits."""


class Window(Spec):
    """A window is a stretch of a run's time."""

    from_s: float
    to_s: float

    @property
    def length_s(self) -> float:
        return self.to_s - self.from_s

    def share_before(self, time_s: float) -> float:
        return min(1, max(0, time_s - self.from_s) / self.length_s)


class Steady(Spec):
    """These figures cover the second half of the time in which trajectories start, after the warm-up."""

    requests_per_s: float
    output_tokens_per_s: float
    ttft_s: Distribution
    ttst_s: Distribution
    tpot_s: Distribution
    backlog_growing: bool
    within_slo: bool
    # A result of the first release lacks the rest.
    window: Window | None = None
    requests: int | None = None
    """The latencies are those of this many requests, which were sent in the window."""
    ttft_standard_error_s: float | None = None
    """This is the least error of the mean, since requests that queue together are not independent."""

    @property
    def offered_requests_per_s(self) -> float | None:
        if self.window is None or self.requests is None:
            return None
        return self.requests / self.window.length_s

    @property
    def falls_behind(self) -> bool:
        """Clearly fewer requests were answered in the window than were sent in it."""
        if self.window is None or self.requests is None:
            return False
        shortfall = self.requests - self.requests_per_s * self.window.length_s
        return shortfall > max(BEHIND_SHARE * self.requests, BEHIND_REQUESTS)


class ClassResult(Spec):
    """These are one workload class's figures, judged by its own SLO."""

    priority: int
    requests: Requests
    tokens: dict[TokenKind, int]
    jct_s: float | None
    ttft_s: Distribution
    tpot_s: Distribution
    slo: SloOutcome
    steady: Steady | None


class Headroom(Spec):
    """This estimate from the run's means leaves out queueing, so TTFT rises before it is reached."""

    load_ratio: float
    """The cluster could serve this many times the run's request rate, at the same hit rate.

    It is below 1 if the run misses the SLO's TPOT through too much load.
    """
    requests_per_s: float
    limited_by: str
    """This resource of `Use` would then be the limit."""


class Use(Spec):
    """Each resource has a utilisation from 0 to 1 in the interval that ends at each time.

    That is the share of time in use for a link or a GPU, and the share that requests hold for a memory.
    """

    times_s: list[float]
    series: dict[str, list[float]]
    mean: dict[str, float]
    """The means are weighted by the requests under way, so that a long idle tail hides nothing."""
    fullness: dict[str, float] = {}
    """For compute, this is that mean with each pass counted only as far as it was full."""

    @property
    def pressure(self) -> dict[str, float]:
        """This says how near each resource is to being the limit. A pass with room to spare is no limit."""
        if "colocated_compute" in self.fullness and "prefill_compute" not in self.fullness:
            return self.mean | self.fullness | {"prefill_compute": 0}  # These are the same GPUs.
        return self.mean | self.fullness


class Timeline(Spec):
    """These figures cover the requests that got their first token in each of `Use`'s intervals."""

    requests_per_s: list[float]
    ttft_s: list[float | None]


class Bounds(Spec):
    pd_ratio: float | None
    bottleneck_free_pd_range: tuple[float, float] | None
    gb_per_pflop: float | None


class Trust(Spec):
    calibration: str
    parameters: Literal["fitted", "spec-sheet"]
    fitted_to: str | None
    inside_fit: bool | None = None
    """The fit covered this run's GPUs and the length of its contexts. An older result does not say."""


class Result(Spec):
    basis: Literal["simulated"] = "simulated"
    policy: str
    requests: Requests
    tokens_submitted: dict[Literal["input", "output"], int]
    tokens: dict[TokenKind, int]
    hit_tokens_by_tier: dict[Literal["hbm", "dram", "decode", "storage"], int]
    reusable_tokens: int | None = None
    """Caches that evict nothing, and that every engine can reach, would have hit this many tokens."""
    requests_by_pool: dict[Role, int] = {}
    jct_s: float | None
    jct_set_by: JctCause
    throughput: Throughput
    ttft_s: Distribution
    ttst_s: Distribution
    tpot_s: Distribution
    ttft_phases_s: dict[str, float | None]
    slo: SloOutcome
    """With classes, `met` and `attainment` judge each request by its own class's SLO."""
    steady: Steady | None
    """A run whose trajectories all start at once has no steady state."""
    classes: dict[str, ClassResult] = {}
    read_bytes: dict[Role, int]
    kept_bytes: int
    """Decode sent prefill this much retained KV, which needed no read."""
    write_bytes: int
    use: Use
    timeline: Timeline
    bottleneck: str
    bottleneck_resource: str | None
    headroom: Headroom | None = None
    bounds: Bounds
    trust: Trust
    warnings: list[str]
    assumptions: list[str] = []
    """The result rests on these defaults, which the scenario left as they were."""

    def path_split(self) -> dict[str, float | None]:
        """Return the share of the loaded KV that each pool read, and the share that decode had retained."""
        paths = {str(role): size for role, size in self.read_bytes.items()}
        paths["kept"] = self.kept_bytes
        total = sum(paths.values())
        return {path: size / total if total else None for path, size in paths.items()}
