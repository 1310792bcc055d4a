"""Two people's changes to a policy are merged."""

import pytest

from controlplane.policies.merging import merge
from twin.specs.policy import Policy

STOCK = {"preset": "stock"}
ADAPTIVE = {"preset": "adaptive"}


@pytest.mark.parametrize(
    ("base", "mine", "theirs", "merged", "clashes"),
    [
        ({}, {"alpha_s": 7}, {"beta_s": 8}, {"alpha_s": 7, "beta_s": 8}, []),
        ({}, {"alpha_s": 7}, {"alpha_s": 7}, {"alpha_s": 7}, []),
        ({}, {"alpha_s": 7}, {"alpha_s": 8}, {"alpha_s": 7}, ["alpha_s"]),
        ({"alpha_s": 7}, {}, {"alpha_s": 7, "quota_s": None}, {"quota_s": None}, []),
        ({}, ADAPTIVE, {"alpha_s": 7}, ADAPTIVE | {"alpha_s": 7}, []),
        ({}, {"placement": "random"}, STOCK, STOCK | {"placement": "random"}, ["placement"]),
        ({}, ADAPTIVE, STOCK | {"retries": 5}, ADAPTIVE | {"retries": 5}, ["preset"]),
    ],
)
def test_each_switch_takes_the_value_of_whoever_changed_it(base, mine, theirs, merged, clashes):
    found = merge(Policy(**base), Policy(**mine), Policy(**theirs))
    assert found == (Policy(**merged).model_dump(), clashes)
