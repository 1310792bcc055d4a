"""Least squares over positive parameters."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

Values = dict[str, float]


class Solution(NamedTuple):
    values: Values
    doubt: Values
    """The share of each parameter's prior spread that the data leaves."""


def solve(
    log_errors: Callable[[Values], Sequence[float]],
    prior: Values,
    pull: float,
    step: float = 0.01,
    rounds: int = 25,
    highest_share: float = 0.95,
    noise: float = 0,
) -> Solution:
    """Errors past 10% count linearly. `pull` holds a parameter at its prior where the data says little.

    A step that moves an error by less than `noise` is no evidence.
    """
    names, centre = list(prior), np.log(list(prior.values()))
    shares = [name.endswith(("efficiency", "overlap")) for name in names]
    highest = np.where(shares, np.log(highest_share) - centre, 6)

    def values(offsets: np.ndarray) -> Values:
        return dict(zip(names, np.exp(centre + offsets).tolist(), strict=True))

    def residuals(shifted: np.ndarray) -> np.ndarray:
        return np.concatenate([log_errors(values(shifted - 10)), pull * (shifted - 10)])

    # Shifted away from zero, because scipy's step is relative.
    first = 10 + np.minimum(0, highest - 1e-6)
    found = least_squares(
        residuals,
        first,
        bounds=(4, 10 + highest),
        loss="soft_l1",
        f_scale=0.1,
        diff_step=[step / 10] * len(first),
        x_scale=0.05,
        ftol=1e-3,
        max_nfev=rounds,
    )
    slopes = np.asarray(found.jac)[: -len(names)]
    slopes = np.where(abs(slopes) * step > noise, slopes, 0) / pull
    doubt = np.sqrt(np.diag(np.linalg.inv(slopes.T @ slopes + np.eye(len(names)))))
    return Solution(
        {name: float(f"{value:.3g}") for name, value in values(found.x - 10).items()},
        dict(zip(names, doubt.tolist(), strict=True)),
    )
