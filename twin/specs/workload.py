"""A workload is what a cluster is asked to do, and an SLO is how quickly it must answer."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from twin import catalog
from twin.errors import InputError
from twin.schema import Count, CountOrZero, Name, NonNegative, Positive, Spec

Tokens = Annotated[float, Field(ge=0, le=1e7)]
Bin = tuple[Tokens, Tokens, Positive]
GENERATOR_KEYS = (
    "agents",
    "append_scale",
    "generation_scale",
    "tool_s",
    "think_s",
    "think_share",
)
"""These keys shape a generated workload, and would have no effect on a trace."""
OTHER_LOAD_KEYS = ("agents", "rate", "time_scale", "trace_load")
"""These keys set the load of a workload that has no `requests_per_s`."""
PACE_KEYS = (*OTHER_LOAD_KEYS, "requests_per_s", "duration_s")
CLASS_HEADER = "X-Twinpath-Class"
"""A client of the gateway names its request's class in this header."""
GIVE_A_SOURCE = "give either preset or trace, or else benchmark, observed or classes"
MAX_AGENTS = 1_000_000
MAX_DURATION_S = 1e6
MIN_PACED_REQUESTS = 8
MAX_PACED_REQUESTS = 20_000_000
MAX_CLASSES = 16
REQUESTS_PER_CLIENT = 10
"""InferenceMAX's benchmarks send this many requests for each client."""
MAX_BENCHMARK_TOKENS = 10_000_000

Lengths = int | tuple[int, int]
"""Requests have this length, or lengths drawn evenly from the first figure to the second."""


def bounds_of(lengths: Lengths) -> tuple[int, int]:
    return (lengths, lengths) if isinstance(lengths, int) else lengths


class Observed(Spec):
    """This is traffic as engines' histograms show it. A bin is (low, high, weight), and is filled evenly."""

    prompt_tokens: tuple[Bin, ...] = Field(min_length=1, max_length=256)
    output_tokens: tuple[Bin, ...] = Field(min_length=1, max_length=256)
    hit_rate: float = Field(ge=0, le=1)


class Benchmark(Spec):
    """These are a load generator's requests. `agents` clients send them, or they arrive at `rate`."""

    input_tokens: Lengths = Field(description="A prompt has this many tokens, with its shared prefix.")
    output_tokens: Lengths
    requests: int | None = Field(
        None, ge=1, le=10_000_000, description="The run has this many requests, by default 10 for each agent."
    )
    prefix_tokens: CountOrZero = Field(0, description="A prompt shares this many tokens with its group.")
    prefix_groups: Count = Field(1, description="Each prompt is in one of this many groups, at random.")

    def requests_in(self, workload: "Workload") -> int:
        return self.requests or REQUESTS_PER_CLIENT * workload.agents

    @field_validator("input_tokens", "output_tokens", mode="before")
    @classmethod
    def _read_lengths(cls, lengths: Any) -> Any:
        """Check lengths here, so that a mistake is not reported for both sides of the union."""
        bounds = list(lengths) if isinstance(lengths, list | tuple) else [lengths, lengths]
        are_whole = len(bounds) == 2 and all(type(bound) is int for bound in bounds)
        if not (are_whole and 1 <= bounds[0] <= bounds[1] <= MAX_BENCHMARK_TOKENS):
            raise ValueError(
                f"give a whole number from 1 to {MAX_BENCHMARK_TOKENS:,}, or two as [shortest, longest] "
                f"(got {lengths!r:.60})"
            )
        return lengths

    @model_validator(mode="after")
    def _prefix_fits(self) -> Self:
        shortest, _ = bounds_of(self.input_tokens)
        if self.prefix_tokens > shortest:
            raise ValueError(
                f"input_tokens include the prefix, so prefix_tokens cannot exceed the shortest, {shortest:,}"
            )
        if self.prefix_groups > 1 and not self.prefix_tokens:
            raise ValueError("prefix_groups has no effect without prefix_tokens")
        return self


class Slo(Spec):
    ttft_s: Positive = 4
    tpot_s: Positive = 0.05
    statistic: Literal["mean", "p99"] = "mean"


class Workload(Spec):
    preset: str | None = None
    trace: str | None = None
    observed: Observed | None = None
    benchmark: Benchmark | None = None
    agents: int = Field(1024, ge=1, le=MAX_AGENTS)
    rate: Positive | None = Field(
        None, description="This many trajectories start each second, as a Poisson stream."
    )
    requests_per_s: float | None = Field(
        None,
        ge=1e-4,
        le=1e6,
        description="Send this many requests a second, with as many agents as that takes.",
    )
    duration_s: float | None = Field(
        None,
        ge=1,
        le=MAX_DURATION_S,
        description="Keep up `agents` or `requests_per_s` for this long, starting in steady state.",
    )
    append_scale: float = Field(1, ge=0.01, le=1000)
    generation_scale: float = Field(1, ge=0.01, le=1000)
    tool_s: NonNegative = Field(0, description="The tool time before a turn is exponential, with this mean.")
    think_s: NonNegative = Field(0, description="A person adds an exponential time with this mean.")
    think_share: float = Field(1, ge=0, le=1, description="This share of the turns waits for a person.")
    max_think_s: NonNegative | None = None
    time_scale: Positive = Field(1, description="Play a trace's timestamps this many times faster.")
    trace_load: float = Field(
        1,
        ge=0.001,
        le=1000,
        description="Multiply a trace's load: its speed or, with no timestamps, its number of trajectories.",
    )
    resample: bool = Field(
        False, description="Play as many trajectories as the trace has, drawn from it at random by the seed."
    )
    classes: tuple["WorkloadClass", ...] = Field(
        (),
        max_length=MAX_CLASSES,
        description="These workloads share the cluster, in place of the one above.",
    )

    @property
    def parts(self) -> tuple["Workload", ...]:
        """These are the workload's classes, or the workload itself if it has none."""
        return self.classes or (self,)

    @property
    def traces(self) -> list[str]:
        """These are the paths of the traces that the workload and its classes play."""
        return [part.trace for part in self.parts if part.trace is not None]

    @property
    def has_source(self) -> bool:
        """The workload says what its requests are. Only a real cluster's classes need not."""
        if self.classes:
            return all(each.has_source for each in self.classes)
        return any(source is not None for source in (self.preset, self.trace, self.observed, self.benchmark))

    @property
    def is_population(self) -> bool:
        """A population's load is its number of agents. Any other workload's load is how fast it arrives."""
        return self.trace is None and not (self.rate or self.requests_per_s)

    @property
    def pause_s(self) -> float:
        """A generated turn waits this long on average before it is sent."""
        return self.tool_s + self.think_share * self.think_s

    @property
    def generated_trajectories(self) -> int:
        """A generated workload has one trajectory for each agent, or for each request of an open loop."""
        if self.benchmark and self.rate:
            return self.benchmark.requests_in(self)
        return self.agents

    @property
    def paced_requests(self) -> int:
        """A workload with `requests_per_s` sends this many requests in all. For any other this is 0."""
        return round((self.requests_per_s or 0) * (self.duration_s or 0))

    @property
    def longest_tokens(self) -> int | None:
        """The longest request has this many tokens. For a trace, that is unknown until it is read."""
        if self.classes:
            return max((each.longest_tokens or 0 for each in self.classes), default=0) or None
        if self.benchmark:
            _, longest_input = bounds_of(self.benchmark.input_tokens)
            _, longest_output = bounds_of(self.benchmark.output_tokens)
            return longest_input + longest_output
        if self.observed:
            return round(
                _highest_edge(self.observed.prompt_tokens) + _highest_edge(self.observed.output_tokens)
            )
        return int(catalog.entry("workloads", self.preset)["max_tokens"]) if self.preset else None

    def unpaced(self) -> Self:
        """Return the same requests, with nothing that says how many there are or how fast they come."""
        changes = {key: Workload.model_fields[key].default for key in PACE_KEYS}
        if self.benchmark:
            changes["benchmark"] = self.benchmark.model_copy(update={"requests": None})
        return self.model_copy(update=changes)

    def ending_by_duration(self) -> Self:
        """Return the workload with no number of requests wherever a duration has been put in its place."""
        if self.classes:
            return self.model_copy(
                update={"classes": tuple(each.ending_by_duration() for each in self.classes)}
            )
        if self.benchmark and self.duration_s:
            return self.model_copy(update={"benchmark": self.benchmark.model_copy(update={"requests": None})})
        return self

    def require_source(self) -> None:
        """Refuse a workload that is to be played, if one of its classes has no source of requests."""
        for index, each in enumerate(self.classes):
            if not each.has_source:
                raise InputError(
                    f"workload.classes.{index}: give either preset or trace, or else benchmark or observed, "
                    f"so that {each.name} can be simulated; only a real cluster's classes need none"
                )

    def _check_lack_of_source(self) -> None:
        raise ValueError(GIVE_A_SOURCE)

    @model_validator(mode="after")
    def _classes_stand_alone(self) -> Self:
        if not self.classes:
            return self
        for key, field in Workload.model_fields.items():
            if key != "classes" and getattr(self, key) != field.default:
                raise ValueError(f"{key} has no effect beside classes; give it in each class that needs it")
        names = [each.name for each in self.classes]
        for each in self.classes:
            if names.count(each.name) > 1:
                raise ValueError(f"two classes have the name {each.name}")
            if each.classes:
                raise ValueError(f"the class {each.name} cannot have classes of its own")
        return self

    @model_validator(mode="after")
    def _request_rate_sets_the_pace(self) -> Self:
        if not self.requests_per_s:
            return self
        for key in OTHER_LOAD_KEYS:
            if getattr(self, key) != Workload.model_fields[key].default:
                raise ValueError(f"requests_per_s sets the load, so {key} has no effect; remove one of them")
        if not self.duration_s:
            raise ValueError("requests_per_s needs duration_s, which says how long to send requests for")
        if not MIN_PACED_REQUESTS <= self.paced_requests <= MAX_PACED_REQUESTS:
            raise ValueError(
                f"requests_per_s and duration_s give {self.paced_requests:,} requests; "
                f"make that from {MIN_PACED_REQUESTS} to {MAX_PACED_REQUESTS:,}"
            )
        return self

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.classes:
            return self
        if not self.has_source:
            self._check_lack_of_source()
        elif [self.preset, self.trace, self.observed, self.benchmark].count(None) != 3:
            raise ValueError(GIVE_A_SOURCE)
        if self.duration_s and self.rate:
            raise ValueError("duration_s holds the number of agents steady, so it takes no rate")
        if self.preset is not None:
            catalog.entry("workloads", self.preset)
        if self.trace is None:
            if self.resample or self.trace_load != 1:
                raise ValueError("resample and trace_load act on a trace, and the workload plays none")
            return self
        if self.duration_s and not self.requests_per_s:
            raise ValueError("duration_s needs requests_per_s to play a trace; give that too, or remove it")
        for key in GENERATOR_KEYS:
            if getattr(self, key) != Workload.model_fields[key].default:
                raise ValueError(f"{key} shapes generated workloads only; remove it to play a trace")
        return self

    @model_validator(mode="after")
    def _benchmark_uses_every_key(self) -> Self:
        if self.benchmark is None:
            return self
        changed = {key for key, field in Workload.model_fields.items() if getattr(self, key) != field.default}
        for key in ("append_scale", "generation_scale", "time_scale"):
            if key in changed:
                raise ValueError(f"{key} has no effect on a benchmark; remove it")
        for key in ("agents", "tool_s", "think_s", "think_share", "max_think_s"):
            if (self.rate or self.requests_per_s) and key in changed:
                raise ValueError(f"a benchmark with a rate has no clients, so remove {key} or rate")
        requests = self.benchmark.requests
        if self.rate and not requests:
            raise ValueError("a benchmark with a rate needs benchmark.requests")
        if requests and self.duration_s:
            raise ValueError("duration_s and benchmark.requests each end the run, so give only one")
        if requests and not self.rate and requests < self.agents:
            raise ValueError(
                f"benchmark.requests is {requests:,}, which is less than one for each of the "
                f"{self.agents:,} agents; raise it, or lower agents"
            )
        return self


class WorkloadClass(Workload):
    """A class is one of several workloads on a cluster, with its own priority and SLO.

    A real cluster's requests come from its clients, so there a class may have no source.
    """

    name: Name
    priority: int = Field(0, ge=-1000, le=1000, description="The class with the higher priority goes first.")
    slo: Slo | None = Field(None, description="By default this is the SLO of the scenario or the cluster.")

    def without_source(self) -> "WorkloadClass":
        return WorkloadClass(name=self.name, priority=self.priority, slo=self.slo)

    def _check_lack_of_source(self) -> None:
        for key, field in Workload.model_fields.items():
            if getattr(self, key) != field.default:
                raise ValueError(
                    f"{key} has no effect on a class with no source; remove it, or give a preset"
                )


def _highest_edge(bins: tuple[Bin, ...]) -> float:
    return max(max(low, high) for low, high, _ in bins)
