"""The number formats in which a model's weights can be stored."""

from typing import Literal

Precision = Literal["bf16", "fp8", "mxfp8", "mxfp4", "nvfp4"]
