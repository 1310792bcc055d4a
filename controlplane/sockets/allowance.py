"""How fast one agent may send. Each message costs seconds, by the limit that it comes nearest to."""

import time

SAMPLES_PER_S, BYTES_PER_S, OBJECTS_PER_S = 50, 2 * 2**20, 50_000
BURST_S = 4
MAX_OBJECTS = BURST_S * OBJECTS_PER_S
LIMITS = (
    f"too fast: an agent may send {SAMPLES_PER_S} messages or samples, {BYTES_PER_S // 2**20} MiB "
    f"and {OBJECTS_PER_S:,} JSON objects a second"
)

_paid_until: dict[int, float] = {}
"""By source, so that opening another socket buys nothing."""


def spend(source_id: int, text: str) -> float:
    """Zero if the message is allowed, else the seconds until one is."""
    now = time.monotonic()
    until = max(now, _paid_until.get(source_id, 0))
    if until > now + BURST_S:
        return until - now - BURST_S / 2
    samples = max(1, text.count('"sequence"'))
    cost_s = max(samples / SAMPLES_PER_S, len(text) / BYTES_PER_S, text.count("{") / OBJECTS_PER_S)
    _paid_until[source_id] = until + min(cost_s, BURST_S)
    return 0
