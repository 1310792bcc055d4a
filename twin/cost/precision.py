"""The size of a model's weights on a GPU, and the time to read and multiply them, in each precision."""

from collections.abc import Iterable
from typing import NamedTuple

from twin.errors import InputError
from twin.models.attention.base import FLOPS_PER_MAC
from twin.models.model import Model
from twin.models.precision import BYTES_PER_PARAMETER, Precision, StoredWeights, with_unquantised
from twin.specs.calibration import Calibration
from twin.specs.hardware import Gpu

MICROSCALED: tuple[Precision, ...] = ("mxfp8", "mxfp4", "nvfp4")
"""These formats always have a scale for each small block of values."""


class WeightFormat(NamedTuple):
    """The means over one part of a model, whose matrices may be stored in several precisions."""

    bytes_per_parameter: float
    read_s: float
    """The time to read one parameter from HBM."""
    multiply_s: float
    """The time to apply one parameter to one token."""
    activation_bytes: float
    """The size of one element of a token, in the format in which it is multiplied."""
    rescaled_share: float
    """The share of the part whose tokens a kernel must first quantise, with a scale for each block."""
    widened_share: float
    """The share of the part that the GPU must widen before it multiplies."""


def weight_format(part: Iterable[StoredWeights], gpu: Gpu, calibration: Calibration) -> WeightFormat:
    """Return the format of one part of a `Quantisation` on this GPU."""
    size = 0.0
    read_s = 0.0
    multiply_s = 0.0
    activation_bytes = 0.0
    rescaled_share = 0.0
    widened_share = 0.0
    for weights in with_unquantised(part):
        arithmetic = weights.activations if weights.activations in gpu.peaks else "bf16"
        flops_per_s = (
            calibration.sustained_flops_per_s(gpu.peaks[arithmetic]) * calibration.compute_efficiency
        )
        bytes_per_s = gpu.hbm_gb_per_s * 1e9 * calibration.memory_efficiency
        if weights.precision != arithmetic:
            # The weights are widened as they are read.
            flops_per_s *= calibration.widening_efficiency
            bytes_per_s *= calibration.widening_efficiency
            widened_share += weights.share
        elif weights.block_scaled and "mxfp8" in gpu.tflops:
            # The hardware applies only MX scales, so the kernel has to apply these.
            flops_per_s *= calibration.block_scale_efficiency
            bytes_per_s *= calibration.block_read_efficiency
        if arithmetic in MICROSCALED or (weights.block_scaled and arithmetic == "fp8"):
            rescaled_share += weights.share
        size += weights.share * weights.bytes_per_parameter
        read_s += weights.share * weights.bytes_per_parameter / bytes_per_s
        multiply_s += weights.share * FLOPS_PER_MAC / flops_per_s
        activation_bytes += weights.share * BYTES_PER_PARAMETER[arithmetic]
    return WeightFormat(size, read_s, multiply_s, activation_bytes, rescaled_share, widened_share)


def usable_precisions(model: Model, gpu: Gpu) -> list[Precision]:
    """Return the GPU's own formats, and those that it widens: INT4, and the checkpoint's precision."""
    precisions: list[Precision] = [*gpu.peaks, "int4", model.precision]
    return list(dict.fromkeys(precisions))


def require_support(model: Model, precision: Precision, gpu: Gpu) -> None:
    usable = usable_precisions(model, gpu)
    if precision not in usable:
        raise InputError(f"{gpu.preset or 'this GPU'} has no {precision}; use one of {', '.join(usable)}")
