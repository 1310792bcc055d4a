"""The size of a model's weights on a GPU, and the time to read and multiply them, in each precision."""

from typing import NamedTuple

from twin.errors import InputError
from twin.models.attention import BF16_BYTES, FLOPS_PER_MAC
from twin.models.model import Model
from twin.models.precision import Precision
from twin.specs.calibration import Calibration
from twin.specs.hardware import Gpu

BYTES_PER_PARAMETER: dict[Precision, float] = {
    "bf16": BF16_BYTES,
    "fp8": 1 + 4 / 128**2,  # an FP32 scale for each block of 128 x 128
    "mxfp8": 1 + 1 / 32,  # a one-byte scale for each 32 values
    "mxfp4": 1 / 2 + 1 / 32,
    "nvfp4": 1 / 2 + 1 / 16,  # a one-byte scale for each 16 values
}
_FOUR_BIT: tuple[Precision, ...] = ("mxfp4", "nvfp4")


class WeightFormat(NamedTuple):
    bytes_per_parameter: float
    read_s: float
    """The time to read one parameter from HBM."""
    multiply_s: float
    """The time to apply one parameter to one token."""


def weight_format(model: Model, precision: Precision, gpu: Gpu, calibration: Calibration) -> WeightFormat:
    kernel_efficiency = _kernel_efficiency(model, precision, gpu, calibration)
    peak_tflops = gpu.tflops.get(precision, gpu.tflops["bf16"])
    flops_per_s = peak_tflops * 1e12 * calibration.compute_efficiency * kernel_efficiency
    bytes_per_s = gpu.hbm_gb_per_s * 1e9 * calibration.memory_efficiency * kernel_efficiency
    size = BYTES_PER_PARAMETER[precision]
    return WeightFormat(size, read_s=size / bytes_per_s, multiply_s=FLOPS_PER_MAC / flops_per_s)


def _kernel_efficiency(model: Model, precision: Precision, gpu: Gpu, calibration: Calibration) -> float:
    """Return the speed of this format's GEMM, as a share of that of a format which the GPU has natively."""
    if precision not in gpu.tflops:
        # The weights are widened to BF16 as they are read.
        return calibration.widening_efficiency
    # FP8 checkpoints come with block scales for an MoE model, and with one scale a tensor for a dense one.
    block_scaled = precision == "fp8" and model.experts is not None
    if block_scaled and "mxfp8" in gpu.tflops:
        # The hardware applies only MX scales, so the kernel has to apply these.
        return calibration.block_scale_efficiency
    return 1.0


def dense_precision(model: Model, precision: Precision) -> Precision:
    """Return the precision outside the experts. A four-bit MoE checkpoint quantises only its experts."""
    if model.experts and precision in _FOUR_BIT:
        return "fp8" if model.precision == "fp8" else "bf16"
    return precision


def require_support(model: Model, precision: Precision, gpu: Gpu) -> None:
    """Refuse a precision that the GPU lacks, unless the checkpoint is published in it."""
    if precision not in gpu.tflops and precision != model.precision:
        raise InputError(f"{gpu.preset or 'this GPU'} has no {precision}; use one of {', '.join(gpu.tflops)}")
