"""A cache curve. Its JSON form is public."""

from typing import Literal

from pydantic import Field

from twin.schema import Spec

KNEE_SHARE = 0.95
"""The knee is the smallest cache that has this share of an unlimited cache's hits."""
PEAK_WINDOW_S = 60

Mark = Literal["knee", "working_set", "hbm", "dram", "store", "asked"]


class CachePoint(Spec):
    """A cache of one size reads its hits, and writes every token that is computed, answers included."""

    capacity_gb: float
    hit_rate: float = Field(description="The share of all input tokens that the cache supplies")
    read_gb_per_request: float
    write_gb_per_request: float
    read_gb_per_s: float | None = Field(description="The mean, which is unknown if the request rate is")
    write_gb_per_s: float | None
    peak_read_gb_per_s: float | None = Field(description="The busiest minute's mean, if there are minutes")
    peak_write_gb_per_s: float | None
    marks: list[Mark] = Field(description="What else this size is. A tier's is the whole cluster's, today.")


class CacheCurve(Spec):
    basis: Literal["simulated"] = "simulated"
    kv_dtype: str
    kv_bytes_per_token: int
    requests: int = Field(description="The curve rests on this many requests.")
    input_tokens: int
    requests_per_s: float | None = Field(description="The mean rate, unless the workload has no times")
    unlimited_hit_rate: float
    working_set_gb: float = Field(description="The smallest cache that loses no hit")
    knee_gb: float | None = Field(description="The smallest cache with 95% of the hits, if there are any")
    distinct_gb: float | None = Field(description="All the KV that is stored, unless the load never ends")
    curve: list[CachePoint] = Field(description="The points, from the smallest cache to the largest")
    assumptions: list[str]

    def marked(self, mark: Mark) -> CachePoint | None:
        return next((point for point in self.curve if mark in point.marks), None)
