"""The result of one simulation. Its JSON form is public; `null` means that nothing was there to measure."""

from typing import Literal

from twin.schema import Spec
from twin.specs.roles import Role

JctCause = Literal["cluster", "arrivals", "think time"]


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


class Steady(Spec):
    """These figures cover the second half of the time in which trajectories start, after the warm-up."""

    requests_per_s: float
    output_tokens_per_s: float
    ttft_s: Distribution
    ttst_s: Distribution
    tpot_s: Distribution
    backlog_growing: bool
    within_slo: bool


class Use(Spec):
    """Each resource has a utilisation from 0 to 1 in the interval that ends at each time."""

    times_s: list[float]
    series: dict[str, list[float]]
    mean: dict[str, float]
    """The means are weighted by the requests under way, so that a long idle tail hides nothing."""


class Timeline(Spec):
    """These figures cover the requests that got their first token in each of `Use`'s intervals."""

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
    jct_set_by: JctCause
    throughput: Throughput
    ttft_s: Distribution
    ttst_s: Distribution
    tpot_s: Distribution
    ttft_phases_s: dict[str, float | None]
    slo: SloOutcome
    steady: Steady | None
    """A run whose trajectories all start at once has no steady state."""
    read_bytes: dict[Role, int]
    kept_bytes: int
    """Decode sent prefill this much retained KV, which needed no read."""
    write_bytes: int
    use: Use
    timeline: Timeline
    bottleneck: str
    bottleneck_resource: str | None
    bounds: Bounds
    trust: Trust
    warnings: list[str]

    def path_split(self) -> dict[str, float | None]:
        """Return the share of the loaded KV that each pool read, and the share that decode had retained."""
        paths = {str(role): size for role, size in self.read_bytes.items()}
        paths["kept"] = self.kept_bytes
        total = sum(paths.values())
        return {path: size / total if total else None for path, size in paths.items()}
