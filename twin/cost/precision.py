"""How a model's weights are stored on a GPU, and how fast it multiplies them."""

from typing import NamedTuple

from twin.errors import InputError
from twin.models.model import Model
from twin.models.precision import Precision
from twin.specs.calibration import Calibration
from twin.specs.hardware import Gpu

_BYTES = {
    "bf16": 2,
    "fp8": 1 + 4 / 128**2,
    "mxfp8": 1 + 1 / 32,
    "mxfp4": 1 / 2 + 1 / 32,
    "nvfp4": 1 / 2 + 1 / 16,
}


class Format(NamedTuple):
    bytes_per_parameter: float
    read_s: float
    """To read one parameter from HBM."""
    multiply_s: float
    """To apply one parameter to one token."""


def weight_format(model: Model, precision: Precision, gpu: Gpu, calibration: Calibration) -> Format:
    """FP8 is taken to be block-scaled in an MoE model and per-tensor in a dense one, as checkpoints come."""
    kernel = 1.0
    if precision not in gpu.tflops:  # widened to BF16 as it is read
        kernel = calibration.widening_efficiency
    elif (
        precision == "fp8" and model.experts and "mxfp8" in gpu.tflops
    ):  # the hardware applies only MX scales
        kernel = calibration.block_scale_efficiency
    flops_per_s = (
        gpu.tflops.get(precision, gpu.tflops["bf16"]) * 1e12 * calibration.compute_efficiency * kernel
    )
    bytes_per_s = gpu.hbm_gb_per_s * 1e9 * calibration.memory_efficiency * kernel
    return Format(_BYTES[precision], _BYTES[precision] / bytes_per_s, 2 / flops_per_s)


def dense_precision(model: Model, precision: Precision) -> Precision:
    """Four-bit MoE checkpoints quantise their experts alone, and keep the rest as it was published."""
    if model.experts and precision.endswith("fp4"):
        return "fp8" if model.precision == "fp8" else "bf16"
    return precision


def require_support(model: Model, precision: Precision, gpu: Gpu) -> None:
    if precision not in gpu.tflops and precision != model.precision:
        raise InputError(f"{gpu.preset or 'this GPU'} has no {precision}; use one of {', '.join(gpu.tflops)}")
