"""Virtual lanes keep KV out of the way of collectives. The defaults are the DualPath paper's."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from twin.schema import Spec

LANE_COUNTS = (1, 2, 4, 8, 15)
"""An InfiniBand port can run with any of these numbers of virtual lanes."""
MOST_ENTRIES = 64
HIGHEST_WEIGHT = 255
SERVICE_LEVELS = 16


def entries(table: str) -> list[tuple[int, int]]:
    """Return an arbitration table as pairs of a lane and its weight. A lane may repeat."""
    return [(int(lane), int(weight)) for lane, weight in re.findall(r"(\d+):(\d+)", table)]


def _checked(table: str) -> str:
    if not re.fullmatch(r" *[0-9]{1,9}:[0-9]{1,9}( *, *[0-9]{1,9}:[0-9]{1,9})* *", table):
        raise ValueError("write it as LANE:WEIGHT pairs, as in 0:192,1:64")
    pairs = entries(table)
    if len(pairs) > MOST_ENTRIES:
        raise ValueError(f"a table has at most {MOST_ENTRIES} entries")
    heaviest = max(weight for _, weight in pairs)
    if heaviest > HIGHEST_WEIGHT:
        low_byte = heaviest & HIGHEST_WEIGHT
        raise ValueError(
            f"a weight is at most {HIGHEST_WEIGHT}, and OpenSM would cut {heaviest} to {low_byte}"
        )
    return ",".join(f"{lane}:{weight}" for lane, weight in pairs)


Table = Annotated[str, Field(max_length=1000), AfterValidator(_checked)]


class Isolation(Spec):
    max_vls: int = Field(4, description="Each port has this many virtual lanes: 2, 4, 8 or 15.")
    high_limit: int = Field(
        240,
        ge=0,
        le=255,
        description="The high-priority table sends this many times 4 KiB before the low one gets a turn. "
        "255 means no limit.",
    )
    vlarb_high: Table = Field(
        "0:192,1:192,2:0,3:192",
        description="The high-priority table is LANE:WEIGHT pairs, in 64-byte credits.",
    )
    vlarb_low: Table = Field(
        "0:192,1:192,2:64,3:192", description="The low-priority table has the same form."
    )
    kv_vl: int = Field(2, ge=1, le=14, description="This virtual lane carries KV.")
    kv_sl: int = Field(2, ge=1, le=7, description="KV has this service level, and this priority on RoCE.")
    collective_sl: int = Field(
        3, ge=0, le=7, description="Collectives have this service level, and this priority on RoCE."
    )
    kv_dscp: int = Field(18, ge=0, le=63, description="KV has this DSCP mark on RoCE.")
    collective_dscp: int = Field(26, ge=0, le=63, description="Collectives have this DSCP mark on RoCE.")

    def lane_of(self, service_level: int) -> int:
        """Return a service level's lane: the lane of the same number if that is free, and otherwise 0."""
        if service_level == self.kv_sl:
            return self.kv_vl
        return service_level if service_level < self.max_vls and service_level != self.kv_vl else 0

    @model_validator(mode="after")
    def _both_can_send(self) -> Self:
        if self.max_vls not in LANE_COUNTS[1:]:
            raise ValueError(f"max_vls is {self.max_vls}; a port can divide into 2, 4, 8 or 15 lanes")
        pairs = entries(self.vlarb_high) + entries(self.vlarb_low)
        last = max(self.kv_vl, *(lane for lane, _ in pairs))
        if last >= self.max_vls:
            raise ValueError(f"lane {last} is named, but with max_vls {self.max_vls} there is no such lane")
        if self.kv_sl == self.collective_sl or self.kv_dscp == self.collective_dscp:
            raise ValueError("KV and collectives each need a service level and a DSCP of their own")
        used = {self.lane_of(level) for level in range(SERVICE_LEVELS)}
        if starved := used - {lane for lane, weight in pairs if weight}:
            raise ValueError(f"lane {min(starved)} has no weight in either table, so it could never send")
        return self
