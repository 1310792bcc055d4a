"""What a quantiser did to a checkpoint, in terms that all quantisers share."""

from collections.abc import Sequence
from typing import NamedTuple

from twin.models.attention.base import BF16_BYTES, FP32_BYTES, Matrix
from twin.models.config_keys import Config
from twin.models.precision import Precision
from twin.models.quantisation.modules import Module
from twin.models.quantisation.patterns import Selector

VALUE_BYTES: dict[Precision, float] = {
    "bf16": 2,
    "fp8": 1,
    "mxfp8": 1,
    "int8": 1,
    "mxfp4": 1 / 2,
    "nvfp4": 1 / 2,
    "int4": 1 / 2,
}
INTEGER_PRECISIONS: dict[int, Precision] = {4: "int4", 8: "int8"}


class Scheme(NamedTuple):
    """The way in which one matrix is stored."""

    precision: Precision
    activations: Precision
    scale_bytes: float = 0
    """The size of a group's scale and zero point. One scale for a whole matrix is too little to count."""
    group_size: int | None = None
    """So many values share a scale. By default a whole row does."""
    block_scaled: bool = False

    def bytes_per_parameter(self, matrix: Matrix) -> float:
        return VALUE_BYTES[self.precision] + self.scale_bytes / (self.group_size or matrix.inputs)

    def weight_only(self) -> "Scheme":
        return self._replace(activations="bf16")


FP8_PER_TENSOR = Scheme("fp8", "fp8")
FP8_PER_ROW = Scheme("fp8", "fp8", FP32_BYTES)
MXFP8 = Scheme("mxfp8", "mxfp8", scale_bytes=1, group_size=32)
MXFP4 = Scheme("mxfp4", "mxfp4", scale_bytes=1, group_size=32)
NVFP4 = Scheme("nvfp4", "nvfp4", scale_bytes=1, group_size=16)


def fp8_in_blocks(config: Config, key: str) -> Scheme:
    """Return FP8 with a scale for each block, whose rows and columns the key gives."""
    block = config.numbers(key)
    if len(block) != 2 or min(block) < 1:
        raise config.wrong(key, "a block's rows and columns")
    rows, columns = block
    if (rows, columns) == (1, MXFP8.group_size):
        return MXFP8
    return Scheme("fp8", "fp8", FP32_BYTES, rows * columns, block_scaled=True)


def integers(precision: Precision, group_size: int | None, zero_points: bool) -> Scheme:
    """Return weight-only integers. A group has a 16-bit scale, and a zero point is as small as a value."""
    zero_point_bytes = VALUE_BYTES[precision] if zero_points else 0
    return Scheme(precision, "bf16", BF16_BYTES + zero_point_bytes, group_size)


def read_integer_precision(config: Config, key: str) -> Precision:
    if config[key] not in INTEGER_PRECISIONS:
        raise config.wrong(key, "4 or 8, the widths that are understood")
    return INTEGER_PRECISIONS[config[key]]


def read_group_size(config: Config, key: str, default: int | None) -> int | None:
    """Return a group's size, or None for a whole row, which quantisers write as -1."""
    if key not in config:
        return default
    return None if config.get(key) == -1 else config[key]


class Rule(NamedTuple):
    selects: Selector
    scheme: Scheme | None
    """None leaves the selected modules as they were."""
    must_match: str | None = None
    """If the rule selects nothing, the user is warned, and this is what the warning calls the rule."""


class Recipe(NamedTuple):
    rules: Sequence[Rule]
    """The first rule that selects a module decides. A module that none selects is left as it was."""
    names_its_layers: bool = True
    """This is False for a config that lacks the list of layers which its quantiser normally writes."""

    def scheme_of(self, module: Module) -> Scheme | None:
        return next((rule.scheme for rule in self.rules if rule.selects(module)), None)
