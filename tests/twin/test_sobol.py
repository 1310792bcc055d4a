import numpy as np
import pytest
from scipy.stats import qmc

from twin.workloads.sobol import sobol_points


@pytest.mark.parametrize("count", [1, 2, 3, 100, 1024, 70_000])
def test_the_points_are_scipys_sequence_after_sequence(count):
    ours = np.random.default_rng(count)
    theirs = np.random.default_rng(count)
    for _ in range(2):
        expected = qmc.Sobol(d=3, rng=theirs).random_base2(17)[:count]
        assert (sobol_points(count, ours) == expected).all()
