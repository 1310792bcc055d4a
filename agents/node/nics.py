"""One host's ports, from reading to reading: their rates and their roles, with every byte counted once."""

import re

from agents.collectors.port import Port
from agents.node.nic_roles import NicRule, propose
from twin.specs.sample import MAX_NICS, NicSample
from twin.specs.topology import NIC_NAME_PATTERN, NicRole

Rates = tuple[float | None, float | None, float | None]
"""Received, sent, and errors."""


class Nics:
    def __init__(self, rules: list[NicRule]) -> None:
        self._rules = rules
        self._last: dict[str, tuple[Port, Rates]] = {}
        self._proposed: dict[str, NicRole] = {}

    def rule_for(self, name: str) -> NicRule | None:
        return next((rule for rule in self._rules if rule.matches(name)), None)

    def read(self, ports: list[Port], gpu_paths: list[str]) -> list[NicSample]:
        ports = [port for port in ports if re.fullmatch(NIC_NAME_PATTERN, port.name)]
        self._last = {port.name: (port, self._rates(port)) for port in ports}
        wholes = {part: port.name for port in ports for part in (*port.members, port.interface) if part}
        # A proposal stands once made, so that a port that goes down is seen as a fault.
        proposals = propose([port for port in ports if port.name not in wholes], gpu_paths)
        self._proposed = proposals | {
            name: role for name, role in self._proposed.items() if name in self._last
        }
        nics = [self._sample(port, wholes) for port in ports]
        return sorted(nics, key=lambda nic: nic.role == "other")[:MAX_NICS]

    def _rates(self, port: Port) -> Rates:
        """Unknown in the first interval, and in one in which the counter fell."""
        old, rates = self._last.get(port.name, (port, (None, None, None)))
        if port.at <= old.at:
            return rates

        def rate(new: int | None, before: int | None) -> float | None:
            return (
                None if new is None or before is None or new < before else (new - before) / (port.at - old.at)
            )

        return (
            rate(port.rx_bytes, old.rx_bytes),
            rate(port.tx_bytes, old.tx_bytes),
            rate(port.errors, old.errors),
        )

    def _sample(self, port: Port, wholes: dict[str, str]) -> NicSample:
        rx, tx, errors = self._last[port.name][1]
        if port.link == "roce" and port.interface in self._last:  # the wire carries its interface's bytes too
            interface, (more_rx, more_tx, _) = self._last[port.interface]
            rx, tx = (more_rx, more_tx) if interface.counts_rdma else (_plus(rx, more_rx), _plus(tx, more_tx))
        whole = wholes.get(port.name)
        rule = None if whole else self._rule_for_whole(port.name, wholes)
        proposal = self._proposed.get(port.name, "other")
        if whole or any(each.role == proposal for each in self._rules):
            proposal = "other"
        return NicSample(
            name=port.name,
            role=rule.role if rule else proposal,
            proposed=not rule and proposal != "other",
            part_of=whole,
            up=port.up,
            speed_bytes_per_s=(rule and rule.speed_bytes_per_s) or port.speed_bytes_per_s,
            rx_bytes=port.rx_bytes,
            tx_bytes=port.tx_bytes,
            rx_bytes_per_s=rx,
            tx_bytes_per_s=tx,
            errors_per_s=errors,
        )

    def _rule_for_whole(self, name: str, wholes: dict[str, str]) -> NicRule | None:
        """A rule that names a bond's member, or an RDMA port's interface, applies to the bond or the port."""
        parts = [part for part, whole in wholes.items() if whole == name]
        return next(filter(None, map(self.rule_for, [name, *parts])), None)


def _plus(rdma: float | None, other: float | None) -> float | None:
    return None if rdma is None else rdma + (other or 0)
