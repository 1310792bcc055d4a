"""A source with late data sends some samples for the live view, and others for history."""

import time

from django.db import transaction

from controlplane.access.actors import COMMAND_LINE
from controlplane.telemetry.services import node_detail
from controlplane.telemetry.state import fold_new_samples
from tests.controlplane.conftest import Agent


def test_history_and_the_live_view_each_take_only_their_own_samples(cluster, operator):
    now = int(time.time())
    live = Agent(cluster, "prefill-0", kind="prometheus", boot_id="live")
    past = Agent(cluster, "prefill-0", kind="prometheus", boot_id="past")
    prompt = Agent(cluster, "prefill-1")
    prompt.report(now, received=1, interval_s=120)
    live.report(now, received=7e9, interval_s=15, only_for="live")
    past.report(now - 90, received=2e9, interval_s=15, only_for="history")
    # The source has restarted with another step, which covers ten seconds again.
    past.report(now - 80, received=3e9, interval_s=20, only_for="history")
    with transaction.atomic():
        state = fold_new_samples(cluster, now)

    status = operator.get("clusters/c/status")
    assert status["read_bytes_per_s"]["prefill"] == 7e9 + 1
    assert [node["stale"] for node in status["nodes"]] == [False, False]
    points = operator.get(f"clusters/c/telemetry?since={now - 105}")["points"]
    assert [point["read_bytes_per_s"]["prefill"] for point in points] == [2e9 + 1] * 15 + [3e9 + 1] * 10
    assert state.history_until(now) == state.history_end(now) == now - 80
    unsettled = operator.get(f"clusters/c/status?since={now - 15}&until={now}")
    assert unsettled["read_bytes_per_s"]["prefill"] == 1

    [nic] = node_detail(COMMAND_LINE, "c", "prefill-0").sample.nics
    assert nic.rx_bytes_per_s == 7e9
    found = operator.get("clusters/c/inventory")["nodes"]
    assert [node["nics"][0]["rx_bytes_per_s"] for node in found] == [7e9, 1]
