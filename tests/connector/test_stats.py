"""How often a failure is logged, and for how long a mismatch is reported."""

from types import SimpleNamespace

import pytest

from twinpath_connector import stats
from twinpath_connector.errors import Failure, FailureKind


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(stats, "time", clock)
    return clock


def test_each_kind_of_failure_is_logged_at_most_every_ten_seconds(clock, caplog):
    counts = stats.Stats()
    for second, kind in (9, "peer"), (11, "peer"), (12, "expired"), (18, "peer"), (19, "peer"):
        clock.now = second
        counts.count_failure(Failure(FailureKind(kind), str(second)))
    assert [message.split()[-1] for message in caplog.messages] == ["9", "12", "19"]
    assert counts.totals.failures["peer"] == 4


def test_a_mismatch_is_reported_until_it_has_stopped_for_ten_seconds(clock):
    counts = stats.Stats()
    counts.count_failure(Failure(FailureKind.PEER, "The peer has gone."))
    assert counts.recent_mismatch is None
    counts.count_failure(Failure(FailureKind.MISMATCH, "The peer has another key."))
    clock.now = 9
    assert counts.recent_mismatch == "The peer has another key."
    clock.now = 10
    assert counts.recent_mismatch is None
