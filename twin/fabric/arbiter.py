"""The share of a link that InfiniBand's arbiter guarantees each virtual lane."""

from functools import lru_cache

from twin.specs.isolation import Isolation, entries

UNLIMITED_HIGH_LIMIT = 255
"""With this `high_limit`, the low table sends only while the high table has nothing waiting."""


def lane_shares(isolation: Isolation) -> list[float]:
    """Return each lane's share of a link on which every lane has 4 KiB packets waiting."""
    high_shares = _shares_within_table(isolation.vlarb_high, isolation.max_vls)
    low_shares = _shares_within_table(isolation.vlarb_low, isolation.max_vls)
    if not any(high_shares):
        low_table_share = 1.0
    elif not any(low_shares) or isolation.high_limit == UNLIMITED_HIGH_LIMIT:
        low_table_share = 0.0
    else:
        # The low table sends one packet after each turn of the high table, which is at least one packet.
        high_packets = max(1, isolation.high_limit)
        low_table_share = 1 / (1 + high_packets)
    return [
        (1 - low_table_share) * high_share + low_table_share * low_share
        for high_share, low_share in zip(high_shares, low_shares, strict=True)
    ]


@lru_cache(maxsize=256)
def _shares_within_table(table: str, lanes: int) -> list[float]:
    """Return each lane's share of one arbitration table's turns. A lane may have several entries."""
    weights = [0] * lanes
    for lane, weight in entries(table):
        weights[lane] += weight
    total_weight = sum(weights)
    if total_weight == 0:
        return [0.0] * lanes
    return [weight / total_weight for weight in weights]
