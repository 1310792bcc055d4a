"""An isolation policy, as OpenSM options, RoCE commands and each library's environment."""

import re
from typing import Literal

from twin.errors import InputError
from twin.fabric.arbiter import lane_shares
from twin.schema import Spec
from twin.specs.isolation import LANE_COUNTS, Isolation, entries
from twin.specs.policy import Switches

ECN_CAPABLE = 2
PRIORITIES = range(8)


class Lane(Spec):
    lane: int
    carries: Literal["KV", "collectives", "other"]
    guaranteed_share: float


class Qos(Spec):
    isolation: Isolation
    lanes: list[Lane]
    opensm: dict[str, str]
    roce: list[str]
    environment: dict[str, dict[str, int]]
    """By library."""
    notes: list[str]

    def texts(self) -> dict[str, str]:
        """Each part as its file or its shell takes it."""
        exports = (
            f"export {' '.join(f'{name}={value}' for name, value in variables.items())}  # {library}"
            for library, variables in self.environment.items()
        )
        options = (f"{name} {value}" for name, value in self.opensm.items())
        return {"opensm": "\n".join(options), "roce": "\n".join(self.roce), "env": "\n".join(exports)}


def qos_of(policy: Isolation, netdev: str = "eth0") -> Qos:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,14}", netdev):
        raise InputError(f"{netdev!r:.40} is not the name of an interface, such as eth0")
    shares = lane_shares(policy)
    carried = {policy.kv_vl: "KV", policy.lane_of(policy.collective_sl): "collectives"}
    return Qos(
        isolation=policy.model_dump(include=set(Isolation.model_fields)),
        lanes=[
            Lane(lane=lane, carries=carried.get(lane, "other"), guaranteed_share=share)
            for lane, share in enumerate(shares)
        ],
        opensm={
            "qos": "TRUE",
            "max_op_vls": str(LANE_COUNTS.index(policy.max_vls) + 1),
            "qos_max_vls": str(policy.max_vls),
            "qos_high_limit": str(policy.high_limit),
            "qos_vlarb_high": policy.vlarb_high,
            "qos_vlarb_low": policy.vlarb_low,
            "qos_sl2vl": ",".join(str(policy.lane_of(level)) for level in range(16)),
        },
        roce=_roce(policy, shares, netdev),
        environment=_environment(policy),
        notes=_notes(policy, shares),
    )


def _roce(policy: Isolation, shares: list[float], netdev: str) -> list[str]:
    """A traffic class for each lane in use, with its share in whole percents, none of them 0."""
    lanes = sorted({policy.lane_of(priority) for priority in PRIORITIES})
    total = sum(shares[lane] for lane in lanes) or 1
    percents = [max(1, round(100 * shares[lane] / total)) for lane in lanes]
    percents[percents.index(max(percents))] += 100 - sum(percents)
    lists = {
        "pfc": [int(priority in (policy.kv_sl, policy.collective_sl)) for priority in PRIORITIES],
        "prio_tc": [lanes.index(policy.lane_of(priority)) for priority in PRIORITIES],
        "tcbw": percents + [0] * (len(PRIORITIES) - len(lanes)),
    }
    pfc, prio_tc, tcbw = (f"--{name} {','.join(map(str, values))}" for name, values in lists.items())
    options = [
        "--trust dscp",
        f"--dscp2prio set,{policy.collective_dscp},{policy.collective_sl}",
        f"--dscp2prio set,{policy.kv_dscp},{policy.kv_sl}",
        pfc,
        f"{prio_tc} --tsa {','.join(['ets'] * len(PRIORITIES))} {tcbw}",
    ]
    return [f"mlnx_qos -i {netdev} {each}" for each in options]


def _environment(policy: Isolation) -> dict[str, dict[str, int]]:
    """Libraries take the whole traffic-class byte, not the DSCP."""
    first, kv = policy.collective_sl, policy.kv_sl
    first_class, kv_class = (4 * dscp + ECN_CAPABLE for dscp in (policy.collective_dscp, policy.kv_dscp))
    return {
        "NCCL": {"NCCL_IB_SL": first, "NCCL_IB_TC": first_class, "NCCL_GIN_IB_TC": first_class},
        "NVSHMEM, and DeepEP v1": {"NVSHMEM_IB_SL": first, "NVSHMEM_IB_TRAFFIC_CLASS": first_class},
        "DeepEP v2": {"EP_OVERRIDE_RDMA_SL": first},
        "UCX, and NIXL": {"UCX_IB_SL": kv, "UCX_IB_TRAFFIC_CLASS": kv_class},
        "Mooncake": {"MC_IB_SL": kv, "MC_IB_TC": kv_class},
    }


def _notes(policy: Isolation, shares: list[float]) -> list[str]:
    weights = [weight for _, weight in entries(policy.vlarb_high) + entries(policy.vlarb_low)]
    off = isinstance(policy, Switches) and not policy.lanes
    notes = {
        "The policy has lanes off, so the twin assumes that none of this is applied.": off,
        "A lane is guaranteed nothing, so a busy high table can starve it.": any(
            not shares[policy.lane_of(level)] for level in range(16)
        ),
        "KV is guaranteed as much as collectives, so it will delay them more than the twin predicts.": (
            shares[policy.kv_vl] >= shares[policy.lane_of(policy.collective_sl)]
        ),
        "A weight is no multiple of 64, so with 4 KiB packets the shares are rough.": any(
            weight % 64 for weight in weights
        ),
    }
    return [note for note, applies in notes.items() if applies]
