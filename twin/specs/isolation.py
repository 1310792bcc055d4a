"""How the fabric keeps KV out of the way of collectives. The defaults are the DualPath paper's."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from twin.schema import Spec

LANE_COUNTS = (1, 2, 4, 8, 15)
"""What an InfiniBand port can run with."""
MOST_ENTRIES = 64


def entries(table: str) -> list[tuple[int, int]]:
    """Each is a lane and its weight. A lane may repeat."""
    return [(int(lane), int(weight)) for lane, weight in re.findall(r"(\d+):(\d+)", table)]


def _checked(table: str) -> str:
    if not re.fullmatch(r" *[0-9]{1,9}:[0-9]{1,9}( *, *[0-9]{1,9}:[0-9]{1,9})* *", table):
        raise ValueError("write it as LANE:WEIGHT pairs, as in 0:192,1:64")
    if len(pairs := entries(table)) > MOST_ENTRIES:
        raise ValueError(f"a table has at most {MOST_ENTRIES} entries")
    if (heaviest := max(weight for _, weight in pairs)) > 255:
        raise ValueError(f"a weight is at most 255, and OpenSM would cut {heaviest} to {heaviest % 256}")
    return ",".join(f"{lane}:{weight}" for lane, weight in pairs)


Table = Annotated[str, Field(max_length=1000), AfterValidator(_checked)]


class Isolation(Spec):
    max_vls: int = Field(4, description="Virtual lanes on each port: 2, 4, 8 or 15")
    high_limit: int = Field(
        240, ge=0, le=255, description="Times 4 KiB from the high table, then a low turn; 255 is no limit"
    )
    vlarb_high: Table = Field("0:192,1:192,2:0,3:192", description="LANE:WEIGHT pairs, in 64-byte credits")
    vlarb_low: Table = Field("0:192,1:192,2:64,3:192", description="The same, for the low table")
    kv_vl: int = Field(2, ge=1, le=14, description="The lane that carries KV")
    kv_sl: int = Field(2, ge=1, le=7, description="KV's service level, and its priority on RoCE")
    collective_sl: int = Field(3, ge=0, le=7, description="The same for collectives")
    kv_dscp: int = Field(18, ge=0, le=63, description="KV's mark on RoCE")
    collective_dscp: int = Field(26, ge=0, le=63, description="The same for collectives")

    def lane_of(self, service_level: int) -> int:
        """Its own number where that lane is free, and else lane 0."""
        if service_level == self.kv_sl:
            return self.kv_vl
        return service_level if service_level < self.max_vls and service_level != self.kv_vl else 0

    @model_validator(mode="after")
    def _both_can_send(self) -> Self:
        if self.max_vls not in LANE_COUNTS[1:]:
            raise ValueError(f"max_vls is {self.max_vls}; a port can divide into 2, 4, 8 or 15 lanes")
        pairs = entries(self.vlarb_high) + entries(self.vlarb_low)
        if (last := max(self.kv_vl, *(lane for lane, _ in pairs))) >= self.max_vls:
            raise ValueError(f"lane {last} is named, but with max_vls {self.max_vls} there is no such lane")
        if self.kv_sl == self.collective_sl or self.kv_dscp == self.collective_dscp:
            raise ValueError("KV and collectives each need a service level and a DSCP of their own")
        used = {self.lane_of(level) for level in range(16)}
        if mute := used - {lane for lane, weight in pairs if weight}:
            raise ValueError(f"lane {min(mute)} has no weight in either table, so it could never send")
        return self
