"""What agents report. None is unknown, never zero, and every rate is a mean over the sample's interval."""

import zlib
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from twin.schema import Name, NonNegative
from twin.specs.roles import Role
from twin.specs.topology import NicName, NicRole

MAX_NICS, MAX_NODES, MAX_INSTANCES = 128, 2048, 4096
DECODE_READS = "decode-reads"
"""The collector by which a gateway says whether the second path delivers."""
ENGINES = "engines"
"""The collector by which a gateway says why instances are out of service, or fail its requests."""
READ_ENDS = "read-ends"
"""The collector by which a gateway says whether the connector tells it when reads end."""
WaitReason = Literal["decode_hbm", "reads", "prefill", "dead_engines"]
"""What a request in the dispatcher's queue waits for: room in a decode engine, earlier requests' reads
(by `read_ahead_s`), a prefill engine within beta, or any live instance on one side."""
Tier = Literal["hbm", "dram", "decode", "storage", "unknown"]
BufferState = Literal["free", "in_use", "retained"]
InstanceState = Literal["starting", "ready", "stale", "retired"]
Ratio = Annotated[float, Field(ge=0, le=1)]
Text = Annotated[str, StringConstraints(max_length=300, pattern=r"^[^\x00]*$")]
Total = Annotated[int, Field(ge=0, lt=2**67)]


class Message(BaseModel):
    """Unknown keys are ignored, so that either end of the socket can be upgraded first."""

    model_config = ConfigDict(extra="ignore", allow_inf_nan=False, defer_build=True)


Bins = Annotated[
    list[tuple[NonNegative, NonNegative | None, NonNegative]], Field(max_length=128, fail_fast=True)
]
"""Each is (low, high, count). The last may have no upper edge."""
Phase = Literal["schedule", "read_wait", "read", "prefill_wait", "prefill"]


class Histogram(Message):
    """In seconds."""

    bins: Bins
    sum_s: NonNegative


class Phases(Message):
    """Where some requests' TTFT went."""

    requests: NonNegative
    sums_s: dict[Phase, NonNegative]


class ReadActivity(Message):
    """One node's or one engine's storage reads, as whoever issues them sees them."""

    bytes_per_s: NonNegative
    busy: Ratio = Field(description="The share of the time in which one was under way")


class NicSample(Message):
    name: NicName
    role: NicRole = "other"
    proposed: bool = Field(False, description="Its role is the agent's guess")
    part_of: NicName | None = Field(None, description="The bond or RDMA port whose rates include its own")
    up: bool | None = None
    speed_bytes_per_s: NonNegative | None = None
    rx_bytes: Total | None = None
    tx_bytes: Total | None = None
    rx_bytes_per_s: NonNegative | None = None
    tx_bytes_per_s: NonNegative | None = None
    errors_per_s: NonNegative | None = None


class GpuSample(Message):
    name: Text
    hbm_used_bytes: NonNegative | None = None
    hbm_total_bytes: NonNegative | None = None
    busy: Ratio | None = None
    sm_clock_mhz: NonNegative | None = None
    nvlink_domain: Text | None = None
    pci_address: Text | None = None


class CollectorHealth(Message):
    """A collector that finds nothing to read is `absent`, which is no fault."""

    state: Literal["ok", "absent", "failed"]
    detail: Text = ""


class NodeSample(Message):
    name: Name
    role: Role | None = None
    nics: list[NicSample] = Field([], max_length=MAX_NICS, fail_fast=True)
    gpus: list[GpuSample] = Field([], max_length=128, fail_fast=True)
    read_queue_bytes: NonNegative | None = None
    kept_bytes_per_s: NonNegative | None = Field(None, description="Fed to prefill from memory, with no read")
    reads_in_flight: NonNegative | None = None
    collectors: dict[Name, CollectorHealth] = Field({}, max_length=32)


class ConnectorSample(Message):
    """What one engine's DualPath connector reports."""

    reading: ReadActivity | None = Field(None, description="Its reads from the store, on either side")
    read_queue_bytes: NonNegative | None = None
    kept_bytes_per_s: NonNegative | None = Field(None, description="Fed to prefill from retained KV")
    buffer_bytes: dict[BufferState, NonNegative] = {}
    store_failures_per_s: NonNegative | None = Field(None, description="Failed reads and writes")


class EngineSample(Message):
    """One data-parallel rank. Its histograms cover its own leg of a request."""

    rank: int = Field(0, ge=0, le=100_000)
    waiting: NonNegative | None = None
    loading: NonNegative | None = Field(None, description="Of those waiting, how many wait for KV to arrive")
    running: NonNegative | None = None
    kv_usage: Ratio | None = None
    kv_capacity_tokens: Total | None = None
    requests_per_s: NonNegative | None = None
    prompt_tokens_per_s: NonNegative | None = None
    generated_tokens_per_s: NonNegative | None = None
    hit_tokens_per_s: dict[Tier, NonNegative] | None = None
    preemptions_per_s: NonNegative | None = None
    failed_transfers_per_s: NonNegative | None = None
    first_token: Histogram | None = None
    tpot: Histogram | None = None
    storage_read: Histogram | None = None
    prompt_lengths: Bins | None = None
    output_lengths: Bins | None = None
    connector: ConnectorSample | None = None


class InstanceSample(Message):
    name: Name
    role: Role | None = None
    state: InstanceState = "ready"
    detail: Text = ""
    restarted: bool = False
    engines: list[EngineSample] = Field([], max_length=1024, fail_fast=True)


class Sample(Message):
    boot_id: Name
    sequence: int = Field(ge=1, lt=2**53)
    taken_at: float = Field(ge=-1e11, le=1e11, description="By the agent's clock, in seconds since the epoch")
    interval_s: float = Field(ge=0.1, le=120)
    nodes: list[NodeSample] = Field([], max_length=MAX_NODES, fail_fast=True)
    instances: list[InstanceSample] = Field([], max_length=MAX_INSTANCES, fail_fast=True)
    ttft: Histogram | None = Field(None, description="End to end, as a router sees it")
    tpot: Histogram | None = Field(None, description="As a router sees it")
    phases: Phases | None = None
    asked_bytes_per_s: dict[Role, NonNegative] = Field(
        {}, description="Reads that a gateway asked of each side"
    )
    queued: dict[WaitReason, NonNegative] | None = Field(
        None, description="Requests in a gateway's own queue, which no engine has seen yet"
    )
    reads: dict[Name, ReadActivity] = Field({}, max_length=MAX_NODES, description="By node")
    collectors: dict[Name, CollectorHealth] = Field(
        {}, max_length=64, description="Those that belong to no node"
    )
    final: bool = Field(False, description="Its source ends here on purpose, and is not to be missed")

    def pack(self) -> bytes:
        """As deflated JSON, the form that an agent's spool and the database both keep."""
        return zlib.compress(self.model_dump_json(exclude_none=True).encode(), level=1)

    @classmethod
    def unpack(cls, packed: bytes | memoryview) -> Self:
        return cls.model_validate_json(zlib.decompress(packed))
