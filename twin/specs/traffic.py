"""A workload reduced to its means, for the formulas that need no more."""

from typing import NamedTuple


class MeanPrompt(NamedTuple):
    input_tokens: float
    hit_tokens: float


class MeanRequest(NamedTuple):
    input_tokens: float
    hit_tokens: float
    output_tokens: float
    pause_s: float = 0
    """The agent waits this long before it sends its next request."""
