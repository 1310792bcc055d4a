"""Reads network ports from node_exporter's series, whose InfiniBand counters are already in bytes."""

from collections import defaultdict

from agents.collectors.efa import PLACEHOLDER_BYTES_PER_S, is_efa
from agents.collectors.infiniband import ACTIVE_STATES, WORD_BYTES
from agents.collectors.port import SATURATED_COUNTER, Port, sum_known
from agents.collectors.series import Scrape

_RDMA_FIELDS = {
    "node_infiniband_port_data_received_bytes_total": "rx",
    "node_infiniband_port_data_transmitted_bytes_total": "tx",
    "node_infiniband_rate_bytes_per_second": "speed",
    "node_infiniband_state_id": "state",
    "node_infiniband_link_downed_total": "downed",
    "node_infiniband_link_error_recovery_total": "recovered",
    "node_infiniband_port_errors_received_total": "errors",
}
_ETHERNET_FIELDS = {
    "node_network_receive_bytes_total": "rx",
    "node_network_transmit_bytes_total": "tx",
    "node_network_speed_bytes": "speed",
    "node_network_carrier": "carrier",
}
_RDMA_INFO = "node_infiniband_info"
NAMES = frozenset({*_RDMA_FIELDS, *_ETHERNET_FIELDS, _RDMA_INFO})


def ports_in(scrape: Scrape) -> list[Port]:
    return sorted([*_rdma_ports(scrape), *_interfaces(scrape)], key=lambda port: port.name)


def _rdma_ports(scrape: Scrape) -> list[Port]:
    ports = defaultdict[str, dict[str, int]](dict)
    for metric, field in _RDMA_FIELDS.items():
        for labels, value in scrape.rows(metric):
            if value != SATURATED_COUNTER * WORD_BYTES:
                name = f"{labels.get('device', '')}/{labels.get('port')}"
                ports[name][field] = int(value)
    models = {labels.get("device", ""): labels.get("hca_type", "") for labels, _ in scrape.rows(_RDMA_INFO)}
    return [_rdma_port(name, fields, models, scrape.at) for name, fields in ports.items()]


def _rdma_port(name: str, fields: dict[str, int], models: dict[str, str], at: float) -> Port:
    device, _, _ = name.partition("/")
    speed = fields.get("speed") or None
    is_placeholder = speed == PLACEHOLDER_BYTES_PER_S and is_efa(device)
    return Port(
        name=name,
        link="infiniband",
        at=at,
        up=fields["state"] in ACTIVE_STATES if "state" in fields else None,
        speed_bytes_per_s=None if is_placeholder else speed,
        speed_is_placeholder=is_placeholder,
        model=models.get(device, ""),
        rx_bytes=fields.get("rx"),
        tx_bytes=fields.get("tx"),
        errors=sum_known(fields.get(field) for field in ("downed", "recovered", "errors")),
    )


def _interfaces(scrape: Scrape) -> list[Port]:
    """Return the kernel's interfaces. The series do not say which are physical, so none is marked so."""
    interfaces = defaultdict[str, dict[str, int]](dict)
    for metric, field in _ETHERNET_FIELDS.items():
        for labels, value in scrape.rows(metric):
            interfaces[labels.get("device", "")][field] = int(value)
    return [
        Port(
            name=name,
            link="ethernet",
            at=scrape.at,
            up=bool(fields["carrier"]) if "carrier" in fields else None,
            speed_bytes_per_s=fields.get("speed") or None,
            rx_bytes=fields.get("rx"),
            tx_bytes=fields.get("tx"),
            physical=False,
        )
        for name, fields in interfaces.items()
    ]
