"""One agent may send only so fast.

A message costs seconds, by whichever limit it comes nearest to, and an agent may run `BURST_S` into debt.
Costs are counted in the raw text, so that a flood is refused without being parsed.
"""

import time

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

_in_debt_until: dict[int, float] = {}
"""Debts are kept by source, so that opening another socket gains an agent nothing."""
_MAX_DEBTORS = 50_000
"""Once this many sources have been charged, the debts that are paid are forgotten."""


def charge(source_id: int, text: str, objects: int) -> float:
    """Charge for a message and return 0, or return how many seconds its sender must wait."""
    now = time.monotonic()
    if len(_in_debt_until) > _MAX_DEBTORS:
        for paid in [source for source, until in _in_debt_until.items() if until < now]:
            del _in_debt_until[paid]
    debt_s = max(0, _in_debt_until.get(source_id, now) - now)
    if debt_s > BURST_S:
        return debt_s - BURST_S / 2  # the sender comes back with half of its burst to spend
    samples = max(1, text.count('"sequence"'))
    cost_s = max(samples / SAMPLES_PER_S, len(text) / BYTES_PER_S, objects / OBJECTS_PER_S)
    _in_debt_until[source_id] = now + debt_s + min(cost_s, BURST_S)
    return 0
