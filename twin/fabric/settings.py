"""An isolation policy, as OpenSM's options, RoCE's commands and each library's environment variables."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import Field

from twin.errors import InputError
from twin.fabric.arbiter import lane_shares
from twin.schema import Spec
from twin.specs.isolation import LANE_COUNTS, Isolation, entries
from twin.specs.policy import Switches

SERVICE_LEVELS = range(16)
"""InfiniBand has these service levels."""
PRIORITIES = range(8)
"""RoCE has these priorities. A policy gives each the lane of the service level with the same number."""
CREDITS_PER_PACKET = 64
"""An arbitration weight counts credits of 64 bytes, and a packet is 4 KiB."""
ECN_BITS = 2
ECN_CAPABLE = 0b10

VERSION_NOTES = {
    "NCCL": "NCCL_GIN_IB_TC needs NCCL 2.30.7 or later",
    "Mooncake": "MC_IB_SL needs Mooncake 0.3.12 or later, and MC_IB_TC needs 0.3.8",
}
"""An older library ignores these variables without a word. The notes are keyed as the environment is."""

_INTERFACE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,14}")
_UNKNOWN_INTERFACE = '"${NETDEV:?}"'


class Lane(Spec):
    lane: int
    carries: Literal["KV", "collectives", "other"]
    guaranteed_share: float


class Qos(Spec):
    """The settings that give a fabric one isolation policy."""

    isolation: Isolation
    lanes: list[Lane]
    opensm: dict[str, str] = Field(description="Options for opensm.conf")
    roce: list[str] = Field(description="Commands to run on each RoCE host")
    environment: dict[str, dict[str, int]] = Field(description="Environment variables, by library")
    notes: list[str]
    version_notes: dict[str, str] = Field(
        VERSION_NOTES, description="The versions that some of the variables need, by library"
    )

    def texts(self) -> dict[str, str]:
        """Return each part as the text that its file or a shell takes."""
        options = [f"{name} {value}" for name, value in self.opensm.items()]
        exports = []
        for library, variables in self.environment.items():
            assignments = " ".join(f"{name}={value}" for name, value in variables.items())
            exports.append(f"export {assignments}  # {self.version_notes.get(library, library)}")
        return {"opensm": "\n".join(options), "roce": "\n".join(self.roce), "env": "\n".join(exports)}


def qos_of(policy: Isolation, netdev: str = "eth0") -> Qos:
    """Return the settings for the policy, with RoCE's commands for the interface `netdev`."""
    _require_interface_name(netdev)
    shares = lane_shares(policy)
    return Qos(
        isolation=policy.model_dump(include=set(Isolation.model_fields)),
        lanes=_lanes(policy, shares),
        opensm=_opensm_options(policy),
        roce=_roce_commands(policy, shares, netdev),
        environment=_environment(policy),
        notes=_notes(policy, shares),
    )


def roce_script(policy: Isolation, interfaces: Sequence[str]) -> str:
    """Return RoCE's commands for each interface. With none, a shell takes it from the variable NETDEV."""
    for interface in interfaces:
        _require_interface_name(interface)
    shares = lane_shares(policy)
    netdevs = interfaces or [_UNKNOWN_INTERFACE]
    return "\n".join(command for netdev in netdevs for command in _roce_commands(policy, shares, netdev))


def _require_interface_name(name: str) -> None:
    if not _INTERFACE_NAME.fullmatch(name):
        raise InputError(f"{name!r:.40} is not the name of an interface, such as ens1f0np0")


def _lanes(policy: Isolation, shares: list[float]) -> list[Lane]:
    traffic_by_lane = {policy.kv_vl: "KV", policy.lane_of(policy.collective_sl): "collectives"}
    return [
        Lane(lane=lane, carries=traffic_by_lane.get(lane, "other"), guaranteed_share=share)
        for lane, share in enumerate(shares)
    ]


def _opensm_options(policy: Isolation) -> dict[str, str]:
    lane_count_code = LANE_COUNTS.index(policy.max_vls) + 1  # InfiniBand numbers the lane counts from 1
    return {
        "qos": "TRUE",
        "max_op_vls": str(lane_count_code),
        "qos_max_vls": str(policy.max_vls),
        "qos_high_limit": str(policy.high_limit),
        "qos_vlarb_high": policy.vlarb_high,
        "qos_vlarb_low": policy.vlarb_low,
        "qos_sl2vl": _comma_list(policy.lane_of(level) for level in SERVICE_LEVELS),
    }


def _roce_commands(policy: Isolation, shares: list[float], netdev: str) -> list[str]:
    """Return `mlnx_qos` commands that give each lane in use a traffic class, with that lane's share."""
    lanes_in_use = sorted({policy.lane_of(priority) for priority in PRIORITIES})
    class_of_priority = [lanes_in_use.index(policy.lane_of(priority)) for priority in PRIORITIES]
    class_percents = _whole_percents([shares[lane] for lane in lanes_in_use])
    class_percents += [0] * (len(PRIORITIES) - len(lanes_in_use))
    class_algorithms = ["ets"] * len(PRIORITIES)
    lossless_priorities = (policy.kv_sl, policy.collective_sl)
    flow_control = [1 if priority in lossless_priorities else 0 for priority in PRIORITIES]

    command = f"mlnx_qos -i {netdev}"
    return [
        f"{command} --trust dscp",
        f"{command} --dscp2prio set,{policy.collective_dscp},{policy.collective_sl}",
        f"{command} --dscp2prio set,{policy.kv_dscp},{policy.kv_sl}",
        f"{command} --pfc {_comma_list(flow_control)}",
        f"{command} --prio_tc {_comma_list(class_of_priority)} --tsa {_comma_list(class_algorithms)} "
        f"--tcbw {_comma_list(class_percents)}",
    ]


def _whole_percents(shares: list[float]) -> list[int]:
    """Return percents that add up to 100, none of them 0. The largest absorbs the rounding."""
    total = sum(shares) or 1
    percents = [max(1, round(100 * share / total)) for share in shares]
    largest = percents.index(max(percents))
    percents[largest] += 100 - sum(percents)
    return percents


def _environment(policy: Isolation) -> dict[str, dict[str, int]]:
    collective_sl = policy.collective_sl
    collective_class = _traffic_class_byte(policy.collective_dscp)
    kv_class = _traffic_class_byte(policy.kv_dscp)
    return {
        "NCCL": {
            "NCCL_IB_SL": collective_sl,
            "NCCL_IB_TC": collective_class,
            "NCCL_GIN_IB_TC": collective_class,
        },
        "NVSHMEM, and DeepEP v1": {
            "NVSHMEM_IB_SL": collective_sl,
            "NVSHMEM_IB_TRAFFIC_CLASS": collective_class,
        },
        "DeepEP v2": {"EP_OVERRIDE_RDMA_SL": collective_sl},
        "UCX, and NIXL": {"UCX_IB_SL": policy.kv_sl, "UCX_IB_TRAFFIC_CLASS": kv_class},
        "Mooncake": {"MC_IB_SL": policy.kv_sl, "MC_IB_TC": kv_class},
    }


def _traffic_class_byte(dscp: int) -> int:
    """Return the whole byte that libraries take: the DSCP, followed by the ECN bits."""
    return (dscp << ECN_BITS) | ECN_CAPABLE


def _notes(policy: Isolation, shares: list[float]) -> list[str]:
    notes = []
    if isinstance(policy, Switches) and not policy.lanes:
        notes.append("The policy has lanes off, so the twin assumes that none of these settings is applied.")
    if any(shares[policy.lane_of(level)] == 0 for level in SERVICE_LEVELS):
        notes.append("A lane in use has no guaranteed share, so a busy high table can starve it.")
    if shares[policy.kv_vl] >= shares[policy.lane_of(policy.collective_sl)]:
        notes.append(
            "KV is guaranteed at least as much as collectives, "
            "so it will delay them more than the twin predicts."
        )
    weights = [weight for _, weight in entries(policy.vlarb_high) + entries(policy.vlarb_low)]
    if any(weight % CREDITS_PER_PACKET for weight in weights):
        notes.append("A weight is not a multiple of 64, so with 4 KiB packets the shares are approximate.")
    return notes


def _comma_list(values: Iterable[object]) -> str:
    return ",".join(str(value) for value in values)
