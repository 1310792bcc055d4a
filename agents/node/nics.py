"""Follows one host's ports from reading to reading, to give their rates and roles. Every byte counts once.

A port is part of another, its parent, if it is a bond's member or an RDMA port's kernel interface.
"""

import logging
import re
from functools import cache
from typing import NamedTuple

from agents.collectors.port import Port
from agents.node.nic_roles import NicRule, propose_roles
from twin.specs.sample import MAX_NICS, NicSample
from twin.specs.topology import NIC_NAME_PATTERN, NicRole

log = logging.getLogger(__name__)
UNKNOWN_ROLE = (
    "Nothing tells this host's storage ports from its compute ports, so no role is proposed. "
    "Name the storage ports, as in --nic mlx5_8=storage."
)
UNKNOWN_SPEED = (
    "EFA's speed is unknown, because an older driver reports 100 Gb/s whatever the link. "
    "Give each port's speed, as in --nic 'rdmap*=compute@400'."
)


class _PortRates(NamedTuple):
    rx_bytes_per_s: float | None = None
    tx_bytes_per_s: float | None = None
    errors_per_s: float | None = None


class NicTracker:
    def __init__(self, rules: list[NicRule]) -> None:
        self._rules = rules
        self._ports: dict[str, Port] = {}
        self._rates: dict[str, _PortRates] = {}
        self._proposals: dict[str, NicRole] = {}
        self._cannot_propose = False

    def has_rule(self, name: str) -> bool:
        return any(rule.matches(name) for rule in self._rules)

    def read(self, ports: list[Port], gpu_paths: list[str]) -> list[NicSample]:
        """Return a sample of each port. Those that have a role come first, so the limit drops them last."""
        ports = [port for port in ports if re.fullmatch(NIC_NAME_PATTERN, port.name)]
        is_first_reading = not self._ports
        self._rates = {port.name: self._rates_since_last_reading(port) for port in ports}
        self._ports = {port.name: port for port in ports}
        parents = _parents_of(ports)
        # A proposal stands once made, so that a port that goes down is seen as a fault.
        standing = {name: role for name, role in self._proposals.items() if name in self._ports}
        top_level = [port for port in ports if port.name not in parents]
        proposals = self._propose(top_level, gpu_paths, parents)
        self._cannot_propose = proposals is None
        self._proposals = (proposals or {}) | standing
        nics = [self._sample(port, parents) for port in ports]
        if not is_first_reading:  # A command that takes only one reading prints the notes beside it.
            for note in {nic.note for nic in nics if nic.note}:
                _warn_once(note)
        nics.sort(key=lambda nic: nic.role == "other")
        return nics[:MAX_NICS]

    def _propose(
        self, ports: list[Port], gpu_paths: list[str], parents: dict[str, str]
    ) -> dict[str, NicRole] | None:
        """Propose roles. Where the ports are alike, rules may set aside those that are not for compute."""
        proposals = propose_roles(ports, gpu_paths)
        if proposals is not None:
            return proposals
        rules = [self._rule_for(port.name, parents) for port in ports]
        rest = [port for port, rule in zip(ports, rules, strict=True) if not rule or rule.role == "compute"]
        return propose_roles(rest, gpu_paths)

    def _rates_since_last_reading(self, port: Port) -> _PortRates:
        old = self._ports.get(port.name)
        if old is None:
            return _PortRates()
        seconds = port.at - old.at
        if seconds <= 0:
            return self._rates[port.name]  # The collector has no newer reading.
        return _PortRates(
            rx_bytes_per_s=_rate(old.rx_bytes, port.rx_bytes, seconds),
            tx_bytes_per_s=_rate(old.tx_bytes, port.tx_bytes, seconds),
            errors_per_s=_rate(old.errors, port.errors, seconds),
        )

    def _sample(self, port: Port, parents: dict[str, str]) -> NicSample:
        parent = parents.get(port.name)
        rule = None if parent else self._rule_for(port.name, parents)
        proposal = "other" if parent else self._proposal_for(port.name)
        given_speed = rule.speed_bytes_per_s if rule else None
        rates = self._wire_rates(port)
        return NicSample(
            name=port.name,
            role=rule.role if rule else proposal,
            proposed=rule is None and proposal != "other",
            part_of=parent,
            up=port.up,
            speed_bytes_per_s=given_speed or port.speed_bytes_per_s,
            rx_bytes=port.rx_bytes,
            tx_bytes=port.tx_bytes,
            rx_bytes_per_s=rates.rx_bytes_per_s,
            tx_bytes_per_s=rates.tx_bytes_per_s,
            errors_per_s=rates.errors_per_s,
            note=self._note(port, rule),
        )

    def _note(self, port: Port, rule: NicRule | None) -> str | None:
        """Say what the user must give, because the port's speed or role cannot be known."""
        if rule and (rule.speed_bytes_per_s or rule.role == "other"):
            return None
        if port.speed_is_placeholder:
            return UNKNOWN_SPEED
        has_role = rule is not None or port.name in self._proposals
        return UNKNOWN_ROLE if self._cannot_propose and port.is_rdma and port.up and not has_role else None

    def _wire_rates(self, port: Port) -> _PortRates:
        """Return the rates on the port's wire. A RoCE port's wire also carries its interface's bytes."""
        own = self._rates[port.name]
        if port.link != "roce" or port.interface not in self._ports:
            return own
        interface = self._rates[port.interface]
        if self._ports[port.interface].counts_rdma:
            return interface._replace(errors_per_s=own.errors_per_s)
        return own._replace(
            rx_bytes_per_s=_add_rates(own.rx_bytes_per_s, interface.rx_bytes_per_s),
            tx_bytes_per_s=_add_rates(own.tx_bytes_per_s, interface.tx_bytes_per_s),
        )

    def _rule_for(self, name: str, parents: dict[str, str]) -> NicRule | None:
        """Return the first rule that names the port, or failing that one of its parts."""
        parts = [part for part, parent in parents.items() if parent == name]
        for candidate in [name, *parts]:
            for rule in self._rules:
                if rule.matches(candidate):
                    return rule
        return None

    def _proposal_for(self, name: str) -> NicRole:
        """Return the port's proposed role. A role that any rule gives is never proposed."""
        role = self._proposals.get(name, "other")
        return "other" if any(rule.role == role for rule in self._rules) else role


@cache
def _warn_once(note: str) -> None:
    log.warning("%s", note)


def _parents_of(ports: list[Port]) -> dict[str, str]:
    """Return the name of each part's parent, by the part's name."""
    parents = {}
    for port in ports:
        for member in port.members:
            parents[member] = port.name
        if port.interface:
            parents[port.interface] = port.name
    return parents


def _rate(old: int | None, new: int | None, seconds: float) -> float | None:
    """Return a counter's rate, which is unknown if the counter fell."""
    if old is None or new is None or new < old:
        return None
    return (new - old) / seconds


def _add_rates(rdma: float | None, interface: float | None) -> float | None:
    return None if rdma is None else rdma + (interface or 0)
