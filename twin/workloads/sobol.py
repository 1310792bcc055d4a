"""Scrambled Sobol' points in three dimensions, the same that `scipy.stats.qmc.Sobol` gives.

Importing `scipy.stats` takes 0.7 s and 60 MB, which is more than most simulations need.
"""

import numpy as np
from numpy.typing import NDArray

DIMENSIONS = 3
BITS = 30
_PLACE_VALUES = 2 ** np.arange(BITS)[::-1]


def sobol_points(count: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return the first points of a new sequence, one a row, scrambled by a random matrix and a shift."""
    (own_rng,) = rng.spawn(1)
    shift = own_rng.integers(2, size=(DIMENSIONS, BITS), dtype=np.uint32) @ _PLACE_VALUES[::-1]
    random_bits = own_rng.integers(2, size=(DIMENSIONS, BITS, BITS), dtype=np.uint32)
    matrices = np.tril(random_bits, -1) + np.eye(BITS, dtype=int)
    direction_bits = _direction_numbers()[:, np.newaxis, :] // _PLACE_VALUES[:, np.newaxis] % 2
    directions = _PLACE_VALUES @ (matrices @ direction_bits % 2)

    # In Gray code order, the points so far are followed by their mirror image, moved by one more direction.
    points = shift[np.newaxis]
    for bit in range((count - 1).bit_length()):
        points = np.concatenate([points, points[::-1] ^ directions[:, bit]])
    return np.asarray(points[:count] / 2**BITS)


def _direction_numbers() -> NDArray[np.int64]:
    """Return each dimension's numbers. The polynomials of the last two are x + 1 and x^2 + x + 1."""
    second = [1]
    while len(second) < BITS:
        second.append(2 * second[-1] ^ second[-1])
    third = [1, 3]
    while len(third) < BITS:
        third.append(2 * third[-1] ^ 4 * third[-2] ^ third[-2])
    return np.array([[1] * BITS, second, third], dtype=np.int64) * _PLACE_VALUES
