"""GPUs and nodes, as their spec sheets describe them. Link rates are one way."""

from typing import Literal

from pydantic import Field, field_validator

from twin.models.precision import FloatPrecision, Precision
from twin.schema import Count, NonNegative, Positive, Preset

MAX_NODE_GPUS = 72


def gbps(rate: float) -> float:
    """Convert gigabits a second to bytes a second."""
    return rate * 1e9 / 8


class Gpu(Preset):
    kind = "gpus"
    tflops: dict[FloatPrecision, Positive] = Field(
        description="The GPU has this dense peak in each floating-point format that it computes in."
    )
    int8_tops: Positive | None = Field(None, description="The GPU has this dense peak in INT8.")
    hbm_gib: Positive
    hbm_gb_per_s: Positive
    nvlink_gb_per_s: Positive

    @field_validator("tflops")
    @classmethod
    def _has_bf16(cls, tflops: dict[FloatPrecision, float]) -> dict[FloatPrecision, float]:
        if "bf16" not in tflops:
            raise ValueError("give bf16 too, in which attention is computed")
        return tflops

    @property
    def peaks(self) -> dict[Precision, float]:
        """The dense peak of every format that the GPU computes in, in 10^12 operations a second."""
        peaks: dict[Precision, float] = dict(self.tflops.items())
        if self.int8_tops:
            peaks["int8"] = self.int8_tops
        return peaks


class Hardware(Preset):
    """This is the hardware of one node."""

    kind = "nodes"
    gpu: Gpu
    gpus: int = Field(8, ge=1, le=MAX_NODE_GPUS)
    nvlink_domain_gpus: Count = 8
    sharp: bool = Field(True, description="The NVLink switches can do a reduction themselves.")
    fabric: Literal["infiniband", "efa"] = "infiniband"
    compute_nic_gbps: Positive = Field(400, description="Each GPU has a compute NIC of this speed.")
    storage_nics: int = Field(1, ge=1, le=16)
    storage_nic_gbps: Positive = 400
    dram_gb_per_s: Positive = 500
    pcie_gb_per_s: Positive = Field(
        50, description="A stock engine copies KV between DRAM and each GPU at this rate, each way."
    )
    buffer_gb: Positive = Field(
        80, description="This much DRAM holds KV on its way to a GPU. Stock engines have no such buffer."
    )
    dram_cache_gb: NonNegative = Field(
        512, description="This much DRAM is a prefix cache, which a node's engines offload to."
    )

    @property
    def storage_bytes_per_s(self) -> float:
        return self.storage_nics * gbps(self.storage_nic_gbps)
