"""The samples that agents report. None is unknown, never zero, and a rate is a mean over the interval."""

import zlib
from typing import Annotated, Literal, Self

from pydantic import Field

from twin.schema import Message, Name, NonNegative, Text
from twin.specs.pods import PodReport
from twin.specs.roles import Role
from twin.specs.topology import NicName, NicRole
from twin.specs.workload import MAX_CLASSES

MAX_NICS = 128
MAX_NODES = 2048
MAX_INSTANCES = 4096
MAX_PLACED_LOADS = 16384
DECODE_READS = "decode-reads"
"""Under this collector's name, a gateway says whether the second path delivers."""
ENGINES = "engines"
"""Under this collector's name, a gateway says why instances are out of service, or fail its requests."""
PODS = "pods"
"""Under this collector's name, an agent or a gateway says whether it can watch its pods, and read them."""
ROUTER = "router"
"""Under this collector's name, an agent says whether the router answers."""
READ_ENDS = "read-ends"
"""Under this collector's name, a gateway says whether the connector tells it when reads end."""
WaitReason = Literal["decode_hbm", "reads", "prefill", "colocated", "dead_engines", "router"]
"""A request in the dispatcher's queue waits for room in a decode engine, for earlier requests' reads
(by `read_ahead_s`), for a prefill or a colocated engine within beta, or for any live instance in one pool.
A request in the queue of another router, such as Dynamo's, has the reason `router`."""
Tier = Literal["hbm", "dram", "decode", "p2p", "storage", "unknown"]
"""The tier `decode` is KV that the DualPath connector retained. `p2p` is any other KV that a peer sent."""
BufferState = Literal["free", "in_use", "retained"]
InstanceState = Literal["starting", "ready", "stale", "retired"]
Ratio = Annotated[float, Field(ge=0, le=1)]
Total = Annotated[int, Field(ge=0, lt=2**67)]


Bins = Annotated[
    list[tuple[NonNegative, NonNegative | None, NonNegative]], Field(max_length=128, fail_fast=True)
]
"""Each bin is (low, high, count). The last may have no upper edge."""
Phase = Literal["schedule", "read_wait", "read", "prefill_wait", "prefill"]


class Histogram(Message):
    """The bins' edges are in seconds."""

    bins: Bins
    sum_s: NonNegative


class Phases(Message):
    """Some requests' TTFT is summed here, phase by phase."""

    requests: NonNegative
    sums_s: dict[Phase, NonNegative]


class ReadActivity(Message):
    """Whoever issues a node's or an engine's storage reads measures them so."""

    bytes_per_s: NonNegative
    busy: Ratio = Field(description="A read was under way for this share of the time.")


class NicSample(Message):
    name: NicName
    role: NicRole = "other"
    proposed: bool = Field(False, description="The role is the agent's guess.")
    part_of: NicName | None = Field(
        None, description="The rates of this bond or RDMA port include this NIC's."
    )
    up: bool | None = None
    speed_bytes_per_s: NonNegative | None = None
    rx_bytes: Total | None = None
    tx_bytes: Total | None = None
    rx_bytes_per_s: NonNegative | None = None
    tx_bytes_per_s: NonNegative | None = None
    errors_per_s: NonNegative | None = None
    note: Text | None = Field(None, description="The agent says why it does not know the role or the speed.")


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
    kept_bytes_per_s: NonNegative | None = Field(
        None, description="The node sends prefill retained KV at this rate, with no read."
    )
    reads_in_flight: NonNegative | None = None
    collectors: dict[Name, CollectorHealth] = Field({}, max_length=32)


class ConnectorSample(Message):
    """One engine's DualPath connector reports these figures."""

    reading: ReadActivity | None = Field(None, description="The connector made these reads from the store.")
    read_queue_bytes: NonNegative | None = None
    kept_bytes_per_s: NonNegative | None = Field(
        None, description="The connector sends prefill retained KV at this rate."
    )
    buffer_bytes: dict[BufferState, NonNegative] = {}
    store_failures_per_s: NonNegative | None = Field(
        None, description="Reads and writes of the store fail at this rate."
    )


class EngineSample(Message):
    """An engine is one data-parallel rank. Its histograms cover its own part of a request."""

    rank: int = Field(0, ge=0, le=100_000)
    waiting: NonNegative | None = None
    loading: NonNegative | None = Field(
        None, description="This many of the waiting requests wait for KV to arrive."
    )
    running: NonNegative | None = None
    kv_usage: Ratio | None = None
    kv_capacity_tokens: Total | None = None
    requests_per_s: NonNegative | None = None
    prompt_tokens_per_s: NonNegative | None = None
    generated_tokens_per_s: NonNegative | None = None
    hit_tokens_per_s: dict[Tier, NonNegative] | None = None
    looked_up_tokens_per_s: NonNegative | None = Field(
        None, description="The hits are a share of these tokens. If null, they are a share of prompt tokens."
    )
    preemptions_per_s: NonNegative | None = None
    failed_transfers_per_s: NonNegative | None = None
    first_token: Histogram | None = None
    first_token_includes_prefill: bool | None = Field(
        None, description="Even as a decode engine, this one times a request from before its prefill."
    )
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


class ClassSample(Message):
    """A router saw this of one workload class's requests."""

    requests_per_s: NonNegative | None = None
    prompt_tokens_per_s: NonNegative | None = None
    output_tokens_per_s: NonNegative | None = None
    ttft: Histogram | None = None
    tpot: Histogram | None = None


class PlacedLoad(Message):
    """One gateway has these unfinished requests on one engine."""

    instance: Name
    rank: int = Field(ge=0, le=100_000)
    requests: Total
    tokens: Total
    prompt_tokens: Total = Field(0, description="A colocated engine has yet to prefill this many of them.")


def deflate(json: bytes) -> bytes:
    # With its usual window and tables, zlib takes as long to start as to compress a node's sample.
    compressor = zlib.compressobj(level=1, wbits=13, memLevel=5)
    return compressor.compress(json) + compressor.flush()


class Sample(Message):
    boot_id: Name
    sequence: int = Field(ge=1, lt=2**53)
    taken_at: float = Field(
        ge=-1e11, le=1e11, description="This is in seconds since the epoch, by the agent's clock."
    )
    interval_s: float = Field(ge=0.1, le=120)
    nodes: list[NodeSample] = Field([], max_length=MAX_NODES, fail_fast=True)
    instances: list[InstanceSample] = Field([], max_length=MAX_INSTANCES, fail_fast=True)
    ttft: Histogram | None = Field(None, description="This is the TTFT from end to end, as a router sees it.")
    tpot: Histogram | None = Field(None, description="This is the TPOT as a router sees it.")
    phases: Phases | None = None
    classes: dict[Name, ClassSample] = Field({}, max_length=MAX_CLASSES)
    asked_bytes_per_s: dict[Role, NonNegative] = Field(
        {}, description="A gateway asked each pool to read at this rate."
    )
    queued: dict[WaitReason, NonNegative] | None = Field(
        None, description="These requests are in a gateway's own queue, and no engine has seen them."
    )
    placed: list[PlacedLoad] | None = Field(
        None, max_length=MAX_PLACED_LOADS, description="A gateway lists the engines that have its requests."
    )
    dead_instances: dict[Name, Text] | None = Field(
        None,
        max_length=MAX_INSTANCES,
        description="A gateway has taken these instances out of service, each with words that say why.",
    )
    departed_nodes: list[Name] = Field(
        [],
        max_length=MAX_NODES,
        description="These nodes have left the list of those that the agent watches.",
    )
    pods: PodReport | None = Field(
        None, description="An agent that watches pods gives them when they change, and every few seconds."
    )
    reads: dict[Name, ReadActivity] = Field(
        {}, max_length=MAX_NODES, description="The reads are listed by node."
    )
    collectors: dict[Name, CollectorHealth] = Field(
        {}, max_length=64, description="These collectors belong to no node."
    )
    only_for: Literal["live", "history"] | None = Field(
        None,
        description="A source whose data comes late sends the newest that it has for the live view, "
        "and each interval for history once that is complete. If null, the sample is for both.",
    )
    final: bool = Field(False, description="The source ends here on purpose, so its silence is no fault.")

    def pack(self) -> bytes:
        """Return the sample as deflated JSON, the form that an agent's spool and the database both keep."""
        return deflate(self.model_dump_json(exclude_none=True).encode())

    @classmethod
    def unpack(cls, packed: bytes | memoryview) -> Self:
        return cls.model_validate_json(zlib.decompress(packed))
