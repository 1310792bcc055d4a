"""The result of one simulation. Its JSON form is public; `null` means that nothing was there to measure."""

from typing import Literal

from twin.schema import Spec
from twin.specs.roles import Role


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
    """Cut off by faults more often than the policy retries."""
    retries: int = 0


class Throughput(Spec):
    requests_per_s: float | None
    input_tokens_per_s: float | None
    output_tokens_per_s: float | None


class SloOutcome(Spec):
    ttft_s: float
    tpot_s: float
    statistic: str
    met: bool
    """By that statistic, over the whole run."""
    attainment: float
    """The share of submitted requests that each kept within both limits."""


class Steady(Spec):
    """The second half of the time in which trajectories start, unless they all start at once."""

    requests_per_s: float
    output_tokens_per_s: float

    ttft_s: Distribution
    ttst_s: Distribution
    tpot_s: Distribution
    backlog_growing: bool
    within_slo: bool


class Use(Spec):
    """Each resource's use from 0 to 1, in the interval that ends at each time."""

    times_s: list[float]
    series: dict[str, list[float]]
    mean: dict[str, float]
    """Weighted by the requests under way in each interval, so that a long idle tail hides nothing."""


class Timeline(Spec):
    """For the requests that got their first token in each of `Use`'s intervals."""

    requests_per_s: list[float]
    ttft_s: list[float | None]


class Bounds(Spec):
    pd_ratio: float
    bottleneck_free_pd_range: tuple[float, float] | None
    gb_per_pflop: float | None


class Trust(Spec):
    calibration: str
    parameters: Literal["fitted", "spec-sheet"]
    fitted_to: str | None


class Result(Spec):
    basis: Literal["simulated"] = "simulated"
    policy: str
    requests: Requests
    tokens_submitted: dict[Literal["input", "output"], int]
    tokens: dict[Literal["input", "hit", "output"], int]
    hit_tokens_by_tier: dict[Literal["hbm", "dram", "decode", "storage"], int]
    jct_s: float | None
    jct_set_by: Literal["cluster", "arrivals", "think time"]
    throughput: Throughput
    ttft_s: Distribution
    ttst_s: Distribution
    tpot_s: Distribution
    ttft_phases_s: dict[str, float | None]
    slo: SloOutcome
    steady: Steady | None
    read_bytes: dict[Role, int]
    kept_bytes: int
    """Fed to prefill from what decode had kept, with no read."""
    write_bytes: int
    use: Use
    timeline: Timeline
    bottleneck: str
    bottleneck_resource: str | None
    bounds: Bounds
    trust: Trust
    warnings: list[str]

    def path_split(self) -> dict[str, float | None]:
        """The share of loaded KV that took each of the three paths."""
        paths = {
            "prefill": self.read_bytes["prefill"],
            "decode": self.read_bytes["decode"],
            "kept": self.kept_bytes,
        }
        total = sum(paths.values())
        return {path: size / total if total else None for path, size in paths.items()}
