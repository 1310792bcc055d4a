"""One agent may send only so fast.

A message costs seconds, by whichever limit it comes nearest to, and an agent may run `BURST_S` into debt.
Costs are counted in the raw text, so that a flood is refused without being parsed.
"""

import time
from math import inf

from cachetools import TTLCache

SAMPLES_PER_S = 50
MIB_PER_S = 2
BYTES_PER_S = MIB_PER_S * 2**20
OBJECTS_PER_S = 50_000
BURST_S = 4
MAX_OBJECTS = BURST_S * OBJECTS_PER_S
TOO_FAST = (
    f"too fast: an agent may send {SAMPLES_PER_S} messages or samples, {MIB_PER_S} MiB "
    f"and {OBJECTS_PER_S:,} JSON objects a second"
)

# A debt is at most the burst and one more message, which costs no more than a burst.
_in_debt_until: TTLCache[int, float] = TTLCache(maxsize=inf, ttl=2 * BURST_S)
"""Debts are kept by source, so that opening another socket gains an agent nothing."""


def charge(source_id: int, text: str, objects: int) -> float:
    """Charge for a message and return 0, or return how many seconds its sender must wait."""
    now = time.monotonic()
    debt_s = max(0, _in_debt_until.get(source_id, now) - now)
    if debt_s > BURST_S:
        return debt_s - BURST_S / 2  # the sender comes back with half of its burst to spend
    samples = max(1, text.count('"sequence"'))
    cost_s = max(samples / SAMPLES_PER_S, len(text) / BYTES_PER_S, objects / OBJECTS_PER_S)
    _in_debt_until[source_id] = now + debt_s + min(cost_s, BURST_S)
    return 0
