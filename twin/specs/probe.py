"""The report of a run of the path probe."""

from typing import Any, Literal

from pydantic import Field

from twin.schema import Message, NonNegative, Positive
from twin.specs.roles import Role


class HostReport(Message):
    role: Role
    transport: Literal["rdma", "tcp"]
    past_page_cache: bool
    line_bytes_per_s: NonNegative = Field(description="The host's storage NICs have this declared rate.")
    read_bytes: NonNegative
    busy_s: NonNegative = Field(description="A read was under way for this long.")
    cpu_cores: NonNegative


class LoadLatency(Message):
    """A load lasts from its placement until its last block is verified on prefill."""

    loads: int
    mean_s: float
    p50_s: float
    p99_s: float


class ProbeReport(Message):
    version: Literal[1] = 1
    basis: Literal["measured"] = "measured"
    policy: str
    calibration: dict[str, Any] = Field(
        description="This is the cluster's calibration, for a fit to start from."
    )
    seconds: Positive
    block_bytes: int
    bytes_per_s: NonNegative = Field(description="KV was verified in prefill's host memory at this rate.")
    path_bytes_per_s: dict[Role, NonNegative]
    latency: dict[Literal["prefill", "decode", "split"], LoadLatency]
    hosts: dict[str, HostReport]
    retried_blocks: int = Field(description="These blocks took the other path after their own had failed.")
    bad_checksums: int
    failed_loads: int
    notes: list[str] = []

    @property
    def has_failures(self) -> bool:
        return bool(self.retried_blocks or self.failed_loads)
