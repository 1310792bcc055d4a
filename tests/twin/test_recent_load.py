"""A surge of arrivals is told from chance, from a slower cluster, and from more engines being reported."""

import numpy as np
import pytest

from twin.telemetry.recent_load import RecentLoad, SecondOfLoad


def surges(arrivals, service_s=2, capacity=np.inf, engines=lambda at: 8, seed=0):
    """Serve the arrivals of each second, and return the surges that are seen."""
    random = np.random.default_rng(seed)
    load = RecentLoad()
    in_progress = 0
    found = []
    for at, count in enumerate(arrivals):
        in_progress += count
        served = min(random.binomial(in_progress, 1 / service_s), capacity if at >= 100 else np.inf)
        in_progress -= int(served)
        load.add(SecondOfLoad(at, served, in_progress, engines(at), hit_rate=None))
        found.append(load.surge())
    return [surge for surge in found if surge]


def poisson(rate, seconds, seed=0):
    return list(np.random.default_rng(seed).poisson(rate, seconds))


@pytest.mark.parametrize("rate", [0.5, 5, 50, 500])
def test_an_hour_of_steady_traffic_has_no_surge(rate):
    assert not surges(poisson(rate, 3600))


@pytest.mark.parametrize("rate", [5, 50, 500])
def test_a_burst_of_ten_seconds_of_traffic_is_seen_and_dated(rate):
    arrivals = poisson(rate, 200)
    arrivals[100] += 10 * rate
    assert {surge.since for surge in surges(arrivals, service_s=5)} == {100}


def test_a_queue_that_grows_because_the_cluster_slows_is_no_surge():
    assert not surges(poisson(50, 200), capacity=5)


def test_traffic_that_is_new_only_to_the_reports_is_no_surge():
    arrivals = poisson(50, 100) + poisson(200, 100)
    assert surges(arrivals)
    assert not surges(arrivals, engines=lambda at: 8 if at < 100 else 32)


def test_an_idle_cluster_has_no_load_to_jump_from():
    assert not surges([0] * 100 + [500])
