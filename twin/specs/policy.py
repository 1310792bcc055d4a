"""A policy is a preset over switches, so that each can be ablated."""

from typing import Literal

from pydantic import Field

from twin.errors import validated
from twin.schema import Count, CountOrZero, Positive, Preset
from twin.specs.isolation import Isolation

Loading = Literal["layerwise", "blocking", "background"]


class Switches(Isolation):
    """The defaults are the paper's system."""

    second_path: bool = Field(True, description="Decode nodes may read for prefill")
    placement: Literal["balanced", "round-robin", "affinity"] = Field(
        "balanced", description="How a prefill engine is chosen"
    )
    loading: Loading = Field("layerwise", description="How KV enters and leaves a prefill GPU")
    local_cache: bool = Field(False, description="Prefill keeps prefixes in its HBM and DRAM")
    read_by: Literal["queue", "finish-time"] = Field("queue", description="What picks the side that reads")
    split_reads: bool = Field(False, description="Both sides may share one read; needs finish-time")
    keep_in: Literal["none", "hbm", "dram", "hbm+dram"] = Field(
        "none", description="Spare memory of decode's in which a trajectory's KV waits for its next turn"
    )
    keep_s: Positive = Field(30, description="How long KV is kept")
    overtakes: int = Field(
        3, ge=0, le=1000, description="Turns with kept KV that may pass the first request in a decode queue"
    )
    read_ahead_s: Positive | None = Field(
        None, description="Decode admits no more while its requests have this much still to read"
    )
    steer: bool = Field(False, description="Plans follow measured bandwidth, and avoid silent or slow nodes")
    retries: int = Field(2, ge=0, le=16, description="Of a request that a fault has cut off")
    free_io: bool = Field(False, description="KV moves in no time; for simulation only")
    alpha_s: Positive = Field(3, description="A prefill node's read queue is short up to this")
    beta_s: Positive = Field(5, description="A prefill engine takes requests up to this much work")
    quota_s: Positive | None = Field(0.3, description="Attention time in one prefill pass")
    batch_tokens: Count = Field(16384, description="New tokens for one engine in one prefill pass")
    output_reserve_tokens: CountOrZero = Field(512, description="HBM set aside for an answer")
    lanes: bool = Field(True, description="Collectives have priority over KV on the compute NICs")
    copy_with: Literal["rdma", "cuda"] = Field("rdma", description="What submits a Layer Block")


class Policy(Preset, Switches):
    kind = "policies"
    preset: str = "dualpath"

    def switches(self) -> Switches:
        return Switches(**self.model_dump(exclude={"preset"}))

    def with_preset(self, preset: str) -> "Policy":
        """The fabric's settings stay, since they describe what is on the hosts."""
        return validated(Policy, self.model_dump(include=set(Isolation.model_fields)) | {"preset": preset})
