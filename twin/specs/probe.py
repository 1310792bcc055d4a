"""What a run of the path probe measured."""

from typing import Any, Literal

from pydantic import Field

from twin.schema import NonNegative, Positive
from twin.specs.roles import Role
from twin.specs.sample import Message


class HostReport(Message):
    role: Role
    transport: Literal["rdma", "tcp"]
    past_page_cache: bool
    line_bytes_per_s: NonNegative = Field(description="Of its storage NICs, as declared")
    read_bytes: NonNegative
    busy_s: NonNegative = Field(description="With a read under way")
    cpu_cores: NonNegative


class LoadLatency(Message):
    """From a load's placement until its last block is verified on prefill."""

    loads: int
    mean_s: float
    p50_s: float
    p99_s: float


class ProbeReport(Message):
    version: Literal[1] = 1
    basis: Literal["measured"] = "measured"
    policy: str
    calibration: dict[str, Any] = Field(description="The cluster's, for a fit to start from")
    seconds: Positive
    block_bytes: int
    bytes_per_s: NonNegative = Field(description="Verified in prefill's host memory")
    path_bytes_per_s: dict[Role, NonNegative]
    latency: dict[Literal["prefill", "decode", "split"], LoadLatency]
    hosts: dict[str, HostReport]
    retried_blocks: int = Field(description="Taken by the other path, after theirs had failed")
    bad_checksums: int
    failed_loads: int
    notes: list[str] = []
