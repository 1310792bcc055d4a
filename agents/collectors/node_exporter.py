"""Network ports from node_exporter's series, whose InfiniBand counters are already in bytes."""

from collections import defaultdict

from agents.collectors.infiniband import ACTIVE_STATES, WORD_BYTES
from agents.collectors.port import PINNED, Port, sum_known
from agents.collectors.series import Scrape

_RDMA = {
    "node_infiniband_port_data_received_bytes_total": "rx",
    "node_infiniband_port_data_transmitted_bytes_total": "tx",
    "node_infiniband_rate_bytes_per_second": "speed",
    "node_infiniband_state_id": "state",
    "node_infiniband_link_downed_total": "downed",
    "node_infiniband_link_error_recovery_total": "recovered",
    "node_infiniband_port_errors_received_total": "errors",
}
_ETHERNET = {
    "node_network_receive_bytes_total": "rx",
    "node_network_transmit_bytes_total": "tx",
    "node_network_speed_bytes": "speed",
    "node_network_carrier": "carrier",
}
NAMES = frozenset(_RDMA | _ETHERNET)


def ports_in(scrape: Scrape) -> list[Port]:
    found = defaultdict[str, dict[str, int]](dict)
    for name, key in (_RDMA | _ETHERNET).items():
        for labels, value in scrape.rows(name):
            if not (name in _RDMA and value == PINNED * WORD_BYTES):
                found[labels.get("device", "") + (f"/{labels.get('port')}" if name in _RDMA else "")][key] = (
                    int(value)
                )
    return [_port(name, fields, scrape.at) for name, fields in sorted(found.items())]


def _port(name: str, fields: dict[str, int], at: float) -> Port:
    """The series do not say which interfaces are physical, so none is proposed for a role."""
    up = fields["state"] in ACTIVE_STATES if "state" in fields else None
    return Port(
        name=name,
        link="infiniband" if "/" in name else "ethernet",
        at=at,
        up=bool(fields["carrier"]) if "carrier" in fields else up,
        speed_bytes_per_s=fields.get("speed") or None,
        rx_bytes=fields.get("rx"),
        tx_bytes=fields.get("tx"),
        errors=sum_known(*map(fields.get, ("downed", "recovered", "errors"))),
        physical="/" in name,
    )
