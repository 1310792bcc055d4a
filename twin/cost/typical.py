"""The one request that costs as much as the mean of many. Long contexts count for more than their share."""

import numpy as np
from numpy.typing import NDArray

from twin.specs.traffic import MeanPrompt, MeanRequest


def typical_prompt(input_tokens: NDArray[np.float64], hit_tokens: NDArray[np.float64]) -> MeanPrompt:
    """Return a prompt with the mean's new tokens, each of which attends to as much as the mean one did."""
    new = (input_tokens - hit_tokens).clip(1)
    attended_tokens = np.average(hit_tokens + new / 2, weights=new)
    typical_hit_tokens = max(0, float(attended_tokens - new.mean() / 2))
    return MeanPrompt(typical_hit_tokens + float(new.mean()), typical_hit_tokens)


def typical_answer(input_tokens: NDArray[np.float64], output_tokens: NDArray[np.float64]) -> MeanRequest:
    """Return a request with the mean's output, each token of which has the context that the mean one had."""
    outputs = output_tokens.clip(1)
    context_tokens = np.average(input_tokens + outputs / 2, weights=outputs)
    return MeanRequest(float(context_tokens - outputs.mean() / 2), 0, float(outputs.mean()))
