"""Trajectories that reproduce a live cluster's histograms, which show requests but no trajectories."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from twin.specs.workload import Bin, Observed, Workload
from twin.workloads.trajectory import TurnTable

MIN_TURNS = 128
MAX_TURNS = 384
MAX_TOKENS = 1e8
"""Lengths are cut to this, so that they fit a `TurnTable` however much the workload scales them."""


def observed_turns(
    workload: Workload, observed: Observed, prompt_quantile: float, rng: np.random.Generator
) -> TurnTable:
    """Draw one trajectory. Its cached prefix keeps one length, which `prompt_quantile` chooses."""
    turns = rng.integers(MIN_TURNS, MAX_TURNS)
    hit_rate = observed.hit_rate
    prompt_tokens = _lengths_at(observed.prompt_tokens, prompt_quantile)
    hits = np.full(turns, hit_rate * prompt_tokens)

    # With no hits, the new tokens are the histogram's prompt itself. With many hits, they vary widely.
    sigma = hit_rate
    mean_new_tokens = workload.append_scale * (1 - hit_rate) * prompt_tokens
    new_tokens = mean_new_tokens * rng.lognormal(-(sigma**2) / 2, sigma, turns)
    longest_prompt = workload.append_scale * max(high for _, high, _ in observed.prompt_tokens)
    inputs = np.minimum(hits + new_tokens, longest_prompt)
    inputs = np.maximum(inputs, hits + 1)

    outputs = workload.generation_scale * _lengths_at(observed.output_tokens, rng.random(turns))
    return TurnTable(_whole_tokens(inputs), _whole_tokens(outputs.clip(1)), _whole_tokens(hits))


def _lengths_at(bins: tuple[Bin, ...], quantiles: ArrayLike) -> NDArray[np.float64]:
    """Return the histogram's lengths at the quantiles, taking each bin to be filled evenly."""
    lows, highs, weights = np.array(bins).T
    share_below_high = weights.cumsum() / weights.sum()
    share_below_low = np.concatenate([[0], share_below_high[:-1]])
    edge_shares = np.column_stack([share_below_low, share_below_high]).ravel()
    edge_lengths = np.column_stack([lows, highs]).ravel()
    return np.asarray(np.interp(np.asarray(quantiles, float), edge_shares, edge_lengths))


def _whole_tokens(lengths: NDArray[np.float64]) -> NDArray[np.float64]:
    return lengths.clip(0, MAX_TOKENS).round()
