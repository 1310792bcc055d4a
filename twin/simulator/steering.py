"""Stands in for the control plane's tick in an offline run, by the same rule and the same readings."""

from twin.simulator.twin import Twin
from twin.telemetry.bandwidth import Bandwidth

TICK_S = 1.0


class Steering:
    def __init__(self, twin: Twin) -> None:
        self._twin = twin
        self._hosts = {host: (0.0, 0.0, Bandwidth()) for host in twin.prefill.hosts + twin.decode.hosts}
        twin.clock.at(TICK_S, self._tick, None)

    def _tick(self, _: None) -> None:
        twin, now, rates = self._twin, self._twin.clock.now, {}
        plan, efficiency = twin.dispatcher.plan, twin.cluster.calibration.storage_efficiency
        for host, (read_bytes, busy_s, learned) in self._hosts.items():
            totals = host.storage_rx.carried_bytes(now), host.storage_rx.busy_s(now)
            received = (totals[0] - read_bytes) / len(host.nodes) / TICK_S
            learned = learned.after(received, (totals[1] - busy_s) / TICK_S, TICK_S)
            self._hosts[host] = *totals, learned
            for node in host.nodes:
                line = 0 if host.down else node.storage_bytes_per_s
                rates[node.name] = learned.usable(line, efficiency, plan.read_bytes_per_s.get(node.name))
        if rates != plan.read_bytes_per_s:
            twin.follow(plan.model_copy(update={"read_bytes_per_s": rates}))
        if twin.agents:
            twin.clock.at(now + TICK_S, self._tick, None)
